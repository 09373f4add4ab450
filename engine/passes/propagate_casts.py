"""Cast propagation for mixed precision: removes casts between float16 and float32, and moves them across nodes."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import Annotated, Literal

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op, is_used, name_of
from onnxscope.engine.ops.operators import Trait, names_with
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.float16 import (
    DataSlots,
    add_down_cast,
    add_half_weight,
    add_up_cast,
    data_slots,
    overflows,
    rounded,
)
from onnxscope.engine.passes.growth import freed_bytes
from onnxscope.engine.passes.matching import Decline, operand
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import OptionValue
from onnxscope.engine.text.wording import counted, listed

Strategy = Literal["none", "insert-and-reduce", "flood-fill"]
Level = Literal[0, 1, 2]

# These only pick and move values, so it makes no difference whether rounding comes before or after them.
_EXACT = names_with(Trait.COPIES_VALUES) | {"Abs", "Neg", "Relu"}
_LOSSY = frozenset({"Add", "Dropout", "Gelu", "LayerNormalization", "Tanh"})

_Region = dict[ir.Node, None]  # an ordered set


class _Direction(Enum):
    UP = auto()
    DOWN = auto()
    SAME = auto()


# By a cast's input type and target.
_DIRECTIONS: dict[tuple[str | None, int | None], _Direction] = {
    ("float16", ir.DataType.FLOAT): _Direction.UP,
    ("float32", ir.DataType.FLOAT16): _Direction.DOWN,
    ("float16", ir.DataType.FLOAT16): _Direction.SAME,
    ("float32", ir.DataType.FLOAT): _Direction.SAME,
}


def _operator_names(allow: tuple[str, ...]) -> set[str]:
    """Spaces separate operators too, since no operator's name has one."""
    return {word for name in allow for word in name.split()}


def _check_operators(allow: tuple[str, ...]) -> None:
    for name in sorted(_operator_names(allow)):
        if not onnx.defs.has(name):
            raise UsageError(f"propagate-casts.allow names '{name}', which is no standard operator.")


def _is_lossy(options: Mapping[str, OptionValue]) -> bool:
    """Level 1 is bit-exact. Level 0 takes the user's list on trust."""
    return options["level"] == 2 or (options["level"] == 0 and bool(options["allow"]))


@graph_pass(
    "propagate-casts",
    "standard",
    "Remove and move casts between float16 and float32",
    removes_kernels=True,
    lossy=_is_lossy,
)
def propagate_casts(
    editor: Editor,
    *,
    strategy: Annotated[Strategy, Option("How casts move across the allowed nodes.")] = "flood-fill",
    level: Annotated[Level, Option("Allows only the listed operators (0), exact ones (1) or lossy ones (2).")] = 1,
    allow: Annotated[tuple[str, ...], Option("More operators to move casts across.", check=_check_operators)] = (),
) -> None:
    """down(f(up(x))) → f(x), where up casts float16 to float32, down casts back, and f is an allowed node.

    Each round first reduces casts, and then moves them, until nothing changes:

        reduce   down(up(x)) → x, a cast to the same type → x, and sibling casts → one
        move     f(up(x)) → up(f(x)), and down(f(x)) → f(down(x)), for a whole region of nodes at once
    """
    allowed = _operator_names(allow)
    if level >= 1:
        allowed |= _EXACT
    if level >= 2:
        allowed |= _LOSSY
    propagation = _Propagation(editor, allowed, level)
    casts_before = propagation.cast_names()
    rounds = 0
    done = None
    while done != len(editor.rewrites):
        rounds += 1
        done = len(editor.rewrites)
        for graph in reversed(list(editor.model.graphs())):
            propagation.reduce(graph)
            propagation.move(graph, strategy)
    if not editor.rewrites:
        return

    casts_after = propagation.cast_names()
    editor.notes += [
        f"{counted(rounds, 'round')}.",
        _note("Casts inserted", [name for name in casts_after if name not in casts_before]),
        _note("Casts removed", [name for name in casts_before if name not in casts_after]),
        _note("Nodes retyped", propagation.retyped),
    ]
    if level == 2:
        editor.notes.append("Level 2 loses precision.")


def _note(title: str, names: list[str]) -> str:
    return f"{title}: {listed(names, len(names)) or 'none'}."


class _Propagation:
    """Reduces and moves the casts of one model."""

    def __init__(self, editor: Editor, allowed: set[str], level: int) -> None:
        self._editor = editor
        self._allowed = allowed
        self._level = level
        self._slots: dict[ir.Node, DataSlots] = {}  # of the allowed nodes of the graph in hand
        self._half_weights: dict[ir.Value, ir.Value] = {}  # shared by all regions and subgraphs
        self.retyped: list[str] = []

    def cast_names(self) -> dict[str, None]:
        return {name_of(node): None for node in self._editor.nodes("Cast") if self._direction(node)}

    def reduce(self, graph: ir.Graph) -> None:
        """Removes the casts that change nothing, cancel another, or repeat another."""
        editor = self._editor
        first_casts: dict[tuple[ir.Value, _Direction], ir.Node] = {}
        for cast in [node for node in graph if is_op(node, "Cast")]:
            direction = self._direction(cast)
            if cast.graph is None or direction is None:
                continue
            source = operand(cast)
            producer = source.producer()
            sibling = first_casts.setdefault((source, direction), cast)
            if direction is _Direction.SAME:
                editor.substitute(cast, [source], f"its input is {editor.dtype(source)} already")
            elif direction is _Direction.DOWN and producer is not None and self._is_up_cast(producer):
                editor.substitute(cast, [operand(producer)], "float16 to float32 and back changes nothing")
            elif sibling is not cast and sibling.graph is not None:
                editor.substitute(cast, sibling.outputs, f"'{sibling.name}' makes the same cast")

    def move(self, graph: ir.Graph, strategy: Strategy) -> None:
        """Retypes the region beside each cast, which moves the cast to that region's far side."""
        casts = [node for node in graph if self._is_up_cast(node) or self._is_down_cast(node)]
        if strategy == "none" or not casts:
            return
        order = {node: index for index, node in enumerate(graph)}
        self._slots = {node: slots for node in graph if (slots := self._slots_if_allowed(node))}
        for cast in casts:
            if cast.graph is None:
                continue
            if region := self._region_beside(cast, strategy):
                with self._editor.attempt(cast):
                    self._retype(dict.fromkeys(sorted(region, key=order.__getitem__)))

    def _direction(self, node: ir.Node | None) -> _Direction | None:
        """Says which way a cast between float16 and float32 goes. None for any other node."""
        if node is None or not is_op(node, "Cast"):
            return None
        return _DIRECTIONS.get((self._editor.dtype(node.inputs[0]), node.attributes.get_int("to")))

    def _is_up_cast(self, node: ir.Node | None) -> bool:
        return self._direction(node) is _Direction.UP

    def _is_down_cast(self, node: ir.Node | None) -> bool:
        return self._direction(node) is _Direction.DOWN

    def _slots_if_allowed(self, node: ir.Node) -> DataSlots | None:
        if node.op_type not in self._allowed or "float32" not in map(self._editor.dtype, node.inputs):
            return None
        with self._editor.attempt(node):
            if self._level == 1 and node.op_type not in _EXACT:
                raise Decline(f"level 1 is bit-exact, which {node.op_type} in float16 is not")
            return data_slots(self._editor, node)
        return None

    def _inputs(self, node: ir.Node) -> list[ir.Value]:
        return [operand(node, at) for at in self._slots[node].inputs]

    def _outputs(self, node: ir.Node) -> list[ir.Value]:
        return [node.outputs[at] for at in self._slots[node].outputs]

    def _consumers(self, node: ir.Node) -> list[ir.Node]:
        return [each for value in self._outputs(node) for each in value.consumers()]

    def _producers(self, node: ir.Node) -> list[ir.Node]:
        return [each for value in self._inputs(node) if (each := value.producer())]

    def _neighbours(self, node: ir.Node) -> list[ir.Node]:
        return self._consumers(node) + self._producers(node)

    def _region_beside(self, cast: ir.Node, strategy: Strategy) -> _Region:
        """Finds the allowed nodes on the float32 side of a cast that the strategy moves it across."""
        if self._is_up_cast(cast):
            seeds = list(cast.outputs[0].consumers())
        else:
            producer = operand(cast).producer()
            seeds = [producer] if producer else []
        if strategy == "insert-and-reduce":
            return self._flood(seeds, joins=lambda node, region: True, onward=self._neighbours)
        if self._is_up_cast(cast):
            return self._flood(seeds, joins=self._joins_forward, onward=self._consumers)
        return self._flood(seeds, joins=self._joins_backward, onward=self._producers)

    def _flood(
        self,
        seeds: Iterable[ir.Node],
        joins: Callable[[ir.Node, _Region], bool],
        onward: Callable[[ir.Node], list[ir.Node]],
    ) -> _Region:
        region: _Region = {}
        pending = deque(seeds)
        while pending:
            node = pending.popleft()
            if node not in region and node in self._slots and node.graph is not None and joins(node, region):
                region[node] = None
                pending.extend(onward(node))
        return region

    def _joins_forward(self, node: ir.Node, region: _Region) -> bool:
        """Whether the node reads only values that fit float16, and below level 2 none that stay in float32."""
        inputs = self._inputs(node)
        if not all(self._fits_float16(value, region) for value in inputs):
            return False
        if self._level == 2:
            return True
        readers = [each for value in inputs if constant_of(value) is None for each in value.consumers()]
        return all(each in self._slots or self._is_down_cast(each) for each in readers)

    def _joins_backward(self, node: ir.Node, region: _Region) -> bool:
        """Whether the node's results are all rounded to float16 anyway. Level 2 does not ask."""
        return self._level == 2 or not any(self._is_read_as_float32(value, region) for value in self._outputs(node))

    def _fits_float16(self, value: ir.Value, region: _Region) -> bool:
        """Whether float16 holds the value exactly. At level 2, a constant only needs to be in range."""
        if (constant := constant_of(value)) is None:
            return value.producer() in region or self._is_up_cast(value.producer())
        if self._level == 2:
            return not overflows(constant)
        return np.array_equal(rounded(constant), constant)

    def _is_read_as_float32(self, value: ir.Value, region: _Region) -> bool:
        """Whether the value is still needed in float32 once the region is float16."""
        if value.is_graph_output():
            return True
        for node, at in value.uses():
            is_retyped = node in region and at in self._slots[node].inputs
            if not is_retyped and not self._is_down_cast(node):
                return True
        return False

    def _check(self, region: _Region) -> None:
        """Declines a move that would change a float32 result, or would add more casts than it removes."""
        inputs = {value for node in region for value in self._inputs(node) if value.producer() not in region}
        outputs = [value for node in region for value in self._outputs(node)]
        float32_outputs = [value for value in outputs if self._is_read_as_float32(value, region)]
        if float32_outputs and not all(self._fits_float16(value, region) for value in inputs):
            raise Decline("the nodes beside it would round float32 values that stay float32")

        variables = [value for value in inputs if constant_of(value) is None]
        from_up_casts = [value for value in variables if self._is_up_cast(value.producer())]
        dead_up_casts = [value for value in from_up_casts if not self._is_read_as_float32(value, region)]
        dead_down_casts = [node for value in outputs for node in value.consumers() if self._is_down_cast(node)]
        added = len(variables) - len(from_up_casts) + len(float32_outputs)
        removed = len(dead_up_casts) + len(dead_down_casts)
        if added > removed:
            raise Decline(f"moving it would add {counted(added, 'cast')} and remove {removed}")

        # A weight that other nodes read too stays beside its float16 copy.
        copies = sum(array.nbytes // 2 for array in map(constant_of, inputs) if array is not None)
        indices = {value for node in region for value in node.inputs if value and value not in inputs}
        self._editor.budget.spend(copies - freed_bytes(region, kept=indices))

    def _retype(self, region: _Region) -> None:
        """Replaces the region's nodes, which come in the graph's order, with float16 ones."""
        if self._level < 2:
            self._check(region)
        patch = self._editor.patch(next(iter(region)))
        halves: dict[ir.Value, ir.Value] = {}  # the float16 form of each float32 value
        replacements: dict[ir.Value, ir.Value] = {}
        for node in region:
            patch.anchor = node
            inputs = list(node.inputs)
            for at in self._slots[node].inputs:
                value = operand(node, at)
                if value not in halves:
                    halves[value] = self._to_half(patch, value)
                inputs[at] = halves[value]
            moved = patch.node(node.op_type, inputs, node.attributes, outputs=len(node.outputs), like=node)
            for old, new in zip(node.outputs, moved.outputs, strict=True):
                if old in self._outputs(node):
                    halves[old] = patch.describe(new, "float16", self._editor.shape(old))
                    replacements |= self._rewire_consumers(patch, old, new, region)
                elif is_used(old):
                    replacements[old] = new

        self.retyped += map(name_of, region)
        reason = f"the casts move across {counted(len(region), 'node')}"
        if self._level < 2 and all(node.op_type in _EXACT for node in region):
            reason += ", bit for bit"
        patch.commit(replacements, reason)

    def _to_half(self, patch: Patch, value: ir.Value) -> ir.Value:
        """Returns the float16 form of a value that enters the region."""
        if (constant := constant_of(value)) is not None:
            if value not in self._half_weights:
                self._half_weights[value] = add_half_weight(patch, value, constant)
            return self._half_weights[value]
        producer = value.producer()
        if producer is not None and self._is_up_cast(producer):
            return operand(producer)
        return add_down_cast(self._editor, patch, value)

    def _rewire_consumers(
        self, patch: Patch, old: ir.Value, half: ir.Value, region: _Region
    ) -> dict[ir.Value, ir.Value]:
        """Returns the replacements for a retyped result: its down-casts go, and float32 readers get an up-cast."""
        replacements = {each.outputs[0]: half for each in old.consumers() if self._is_down_cast(each)}
        if self._is_read_as_float32(old, region):
            replacements[old] = add_up_cast(patch, half)
        return replacements
