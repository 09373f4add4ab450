"""Removes casts between float16 and float32, and moves them across nodes that may as well run in float16."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Literal

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op, is_used, name_of
from onnxscope.engine.ops.operators import Trait, names_with
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, operand
from onnxscope.engine.passes.to_float16 import typed_alike
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import OptionValue
from onnxscope.engine.text.wording import counted, listed

Strategy = Literal["none", "insert-and-reduce", "flood-fill"]
Level = Literal[0, 1, 2]

# These only pick and move values, so it makes no difference whether rounding comes before or after them.
_EXACT = names_with(Trait.COPIES_VALUES) | {"Abs", "Neg", "Relu"}
_LOSSY = frozenset({"Add", "Dropout", "Gelu", "LayerNormalization", "Tanh"})
_TYPES = {"float16": ir.DataType.FLOAT16, "float32": ir.DataType.FLOAT}

_Region = dict[ir.Node, None]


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
    named = _operator_names(allow)
    allowed = named.union(*(_EXACT, _LOSSY)[:level])
    propagation = _Propagation(editor, allowed, level)
    before, rounds, done = propagation.cast_names(), 0, None
    while done != len(editor.rewrites):
        rounds, done = rounds + 1, len(editor.rewrites)
        for graph in reversed(list(editor.model.graphs())):
            propagation.reduce(graph)
            propagation.move(graph, strategy)
    if editor.rewrites:
        after = propagation.cast_names()
        lists = {
            "Casts inserted": [name for name in after if name not in before],
            "Casts removed": [name for name in before if name not in after],
            "Nodes retyped": propagation.retyped,
        }
        editor.notes += [
            f"{counted(rounds, 'round')}.",
            *(f"{k}: {listed(v, len(v)) or 'none'}." for k, v in lists.items()),
        ]
        editor.notes += ["Level 2 loses precision."] * (level == 2)


class _Propagation:
    def __init__(self, editor: Editor, allowed: set[str], level: int) -> None:
        self._editor, self._allowed, self._level = editor, allowed, level
        self._data: dict[ir.Node, tuple[list[int], list[int]]] = {}  # this round's allowed nodes, in order
        self._order: dict[ir.Node, int] = {}
        self.retyped: list[str] = []

    def cast_names(self) -> dict[str, None]:
        return {name_of(node): None for node in self._editor.nodes("Cast") if self._direction(node)}

    def reduce(self, graph: ir.Graph) -> None:
        editor, siblings = self._editor, dict[tuple[ir.Value, str], ir.Node]()
        for cast in [node for node in graph if is_op(node, "Cast")]:
            if cast.graph is None or (direction := self._direction(cast)) is None:
                continue
            source, twin = operand(cast), siblings.setdefault((operand(cast), direction), cast)
            if direction == "same":
                editor.substitute(cast, [source], f"its input is {editor.dtype(source)} already")
            elif direction == "down" and (first := source.producer()) and self._direction(first) == "up":
                editor.substitute(cast, [operand(first)], "float16 to float32 and back changes nothing")
            elif twin is not cast and twin.graph is not None:
                editor.substitute(cast, twin.outputs, f"'{twin.name}' makes the same cast")

    def move(self, graph: ir.Graph, strategy: str) -> None:
        casts = [node for node in graph if self._direction(node) in ("up", "down")]
        if strategy == "none" or not casts:
            return
        self._order = {node: index for index, node in enumerate(graph)}
        self._data = {node: data for node in graph if (data := self._data_of(node))}
        for cast in casts:
            if cast.graph is None:
                continue
            forward = self._direction(cast) == "up"
            seeds = cast.outputs[0].consumers() if forward else filter(None, [operand(cast).producer()])
            if strategy == "insert-and-reduce":
                region = self._flood(
                    seeds, lambda *_: True, lambda node: [*self._consumers(node), *self._producers(node)]
                )
            elif forward:
                region = self._flood(seeds, self._reads_only_narrow, self._consumers)
            else:
                region = self._flood(seeds, self._is_only_narrowed, self._producers)
            if region:
                with self._editor.attempt(cast):
                    self._retype(dict.fromkeys(sorted(region, key=self._order.__getitem__)))

    def _direction(self, node: ir.Node | None) -> str | None:
        if node is None or not is_op(node, "Cast"):
            return None
        source, target = _TYPES.get(self._editor.dtype(node.inputs[0]) or ""), node.attributes.get_int("to")
        if source is None or target not in _TYPES.values():
            return None
        return "same" if source == target else "up" if source == ir.DataType.FLOAT16 else "down"

    def _data_of(self, node: ir.Node) -> tuple[list[int], list[int]] | None:
        if node.op_type not in self._allowed or "float32" not in map(self._editor.dtype, node.inputs):
            return None
        with self._editor.attempt(node):
            if self._level == 1 and node.op_type not in _EXACT:
                raise Decline(f"level 1 is bit-exact, which {node.op_type} in float16 is not")
            return typed_alike(self._editor, node)
        return None

    def _inputs(self, node: ir.Node) -> list[ir.Value]:
        return [operand(node, at) for at in self._data[node][0]]

    def _outputs(self, node: ir.Node) -> list[ir.Value]:
        return [node.outputs[at] for at in self._data[node][1]]

    def _consumers(self, node: ir.Node) -> list[ir.Node]:
        return [each for value in self._outputs(node) for each in value.consumers()]

    def _producers(self, node: ir.Node) -> list[ir.Node]:
        return [each for value in self._inputs(node) if (each := value.producer())]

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
            if node not in region and node in self._data and node.graph is not None and joins(node, region):
                region[node] = None
                pending.extend(onward(node))
        return region

    def _is_narrow(self, value: ir.Value, region: _Region) -> bool:
        """Whether float16 holds the value exactly."""
        if (constant := constant_of(value)) is None:
            return value.producer() in region or self._direction(value.producer()) == "up"
        with np.errstate(all="ignore"):
            half = constant.astype(np.float16)
        return (
            bool(np.all(np.isinf(half) == np.isinf(constant))) if self._level == 2 else np.array_equal(half, constant)
        )

    def _wide_readers(self, value: ir.Value, region: _Region) -> list[ir.Node]:
        uses = value.uses()
        return [n for n, at in uses if self._direction(n) != "down" and not (n in region and at in self._data[n][0])]

    def _reads_only_narrow(self, node: ir.Node, region: _Region) -> bool:
        variables = [value for value in self._inputs(node) if constant_of(value) is None]
        shared = any(n not in self._data and self._direction(n) != "down" for x in variables for n in x.consumers())
        return all(self._is_narrow(value, region) for value in self._inputs(node)) and (self._level == 2 or not shared)

    def _is_only_narrowed(self, node: ir.Node, region: _Region) -> bool:
        wide = any(value.is_graph_output() or self._wide_readers(value, region) for value in self._outputs(node))
        return self._level == 2 or not wide

    def _check(self, region: _Region) -> None:
        inputs = {value: None for node in region for value in self._inputs(node) if value.producer() not in region}
        outputs = [value for node in region for value in self._outputs(node)]
        wide_outputs = [value for value in outputs if value.is_graph_output() or self._wide_readers(value, region)]
        if self._level < 2 and wide_outputs and not all(self._is_narrow(value, region) for value in inputs):
            raise Decline("the nodes beside it would round float32 values that stay float32")
        variables = [value for value in inputs if constant_of(value) is None]
        widened = [value for value in variables if self._direction(value.producer()) == "up"]
        freed = sum(not value.is_graph_output() and not self._wide_readers(value, region) for value in widened)
        freed += sum(self._direction(node) == "down" for value in outputs for node in value.consumers())
        if self._level < 2 and (added := len(variables) - len(widened) + len(wide_outputs)) > freed:
            raise Decline(f"moving it would add {counted(added, 'cast')} and remove {freed}")

    def _retype(self, region: _Region) -> None:
        self._check(region)
        editor, narrow = self._editor, dict[ir.Value, ir.Value]()
        patch = editor.patch(next(iter(region)))
        results: dict[ir.Value, ir.Value] = {}
        for node in region:
            patch.anchor = node
            for value in (each for each in self._inputs(node) if each not in narrow):
                if (constant := constant_of(value)) is not None:
                    with np.errstate(all="ignore"):
                        narrow[value] = patch.weight(constant.astype(np.float16), f"{value.name}.float16")
                elif (cast := value.producer()) and self._direction(cast) == "up":
                    narrow[value] = operand(cast)
                else:
                    narrow[value] = patch.describe(
                        patch.add("Cast", value, to=_TYPES["float16"]), "float16", editor.shape(value)
                    )
            inputs = [narrow[x] if x and at in self._data[node][0] else x for at, x in enumerate(node.inputs)]
            moved = patch.node(node.op_type, inputs, node.attributes, outputs=len(node.outputs), like=node)
            for old, new in zip(node.outputs, moved.outputs, strict=True):
                if old not in self._outputs(node):
                    results |= {old: new} if is_used(old) else {}
                    continue
                narrow[old] = patch.describe(new, "float16", editor.shape(old))
                results |= {each.outputs[0]: new for each in old.consumers() if self._direction(each) == "down"}
                if old.is_graph_output() or self._wide_readers(old, region):
                    results[old] = patch.add("Cast", new, to=_TYPES["float32"])
        self.retyped += map(name_of, region)
        exact = all(node.op_type in _EXACT for node in region) and self._level < 2
        patch.commit(results, f"the casts move across {counted(len(region), 'node')}" + ", bit for bit" * exact)
