"""Finds the nodes that compute positions, angles and sizes, which float16 is too coarse for.

float16 holds whole numbers exactly only up to 2,048, and none above 65,504. Two searches find what that would spoil:

    forward   from integers, shapes and Range, through arithmetic, until the values are no longer large
    backward  from Sin, Floor, a cast to integers, a Resize's scales and the like, through the arithmetic before them
"""

from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, constant_of, is_op, subgraphs_of
from onnxscope.engine.ops.fused.elementwise import Instruction
from onnxscope.engine.ops.operators import Trait, kind_of, operator_of
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.float16 import EXACT_INPUTS
from onnxscope.engine.records.operators import Kind

_FROM_INTEGERS = "it computes with sizes or positions, which float16 holds exactly only up to 2,048"
_TOWARDS_EXACT_INPUT = "it computes an angle, a size or a position for {op}, which float16 is too coarse for"

# float16 holds every value of the narrower types.
_WIDE_INTEGERS = frozenset({"int16", "int32", "int64", "uint16", "uint32", "uint64"})
_ARITHMETIC_KINDS = frozenset({Kind.ELEMENTWISE, Kind.LAYOUT, Kind.INDEXING, Kind.REDUCTION, Kind.SEQUENCE})
_OTHER_ARITHMETIC = frozenset({"Cast", "CastLike", "Clip", "ConstantOfShape", "Einsum", "Range", "Relu"})
# They make whole numbers, or large ones, of whatever they read.
_COUNTING = frozenset({"CumSum", "ReduceSum"})
# After these, a small error in a large number no longer matters.
_DAMPING = frozenset({"Cos", "Log", "Reciprocal", "Sin", "Sqrt", "Tan"})
# A small relative error in what these read can change their result altogether.
_SENSITIVE = frozenset({"Ceil", "Cos", "Floor", "Mod", "Round", "Sin", "Tan"})
# A matmul with sums this short only pairs positions or coordinates with frequencies.
_MAX_OUTER_PRODUCT_DEPTH = 4
# Attention masks are filled with this, or with less.
_MASK_FILL = -1e4


def exact_nodes(editor: Editor) -> dict[ir.Node, str]:
    """Returns the nodes that must stay float32 to keep positions, angles and sizes exact, each with the reason."""
    search = _Search(editor)
    search.forward()
    search.backward()
    return search.found


class _Search:
    def __init__(self, editor: Editor) -> None:
        self.found: dict[ir.Node, str] = {}
        self._editor = editor
        self._nodes = list(editor.nodes())
        # Where control flow hands a value on under another name.
        self._targets: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._sources: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for node in self._nodes:
            for source, target in _handovers(node):
                self._targets[source].append(target)
                self._sources[target].append(source)

    def forward(self) -> None:
        """Follows the floats that come from integers, also where arithmetic mixes them with activations."""
        unmixed = self._unmixed_values()
        pending = [node.outputs[0] for node in self._nodes if self._makes_positions(node, unmixed)]
        seen = set(pending)
        while pending:
            value = pending.pop()
            onward = list(self._targets[value])
            for node in value.consumers():
                if self._reads_exactly(node, value in unmixed):
                    self.found[node] = _FROM_INTEGERS
                    if self._passes_positions_on(node, unmixed):
                        onward += filter(self._may_be_float, node.outputs)
            pending += [each for each in onward if each not in seen]
            seen.update(onward)

        # What follows them with no activation mixed in is little work, and would gain nothing from float16.
        for node in self._nodes:
            follows = any(value.producer() in self.found for value in self._floats(node))
            if follows and unmixed.issuperset(node.outputs):
                self.found[node] = _FROM_INTEGERS

    def backward(self) -> None:
        """Follows the arithmetic that leads to an input which must be exact."""
        pending = []
        for node in self._nodes:
            reason = _TOWARDS_EXACT_INPUT.format(op=node.op_type)
            if self._is_sensitive(node):
                self.found.setdefault(node, reason)
                pending += [(value, reason) for value in self._floats(node)]
            elif not node.domain:
                exact = EXACT_INPUTS.get(node.op_type, ())
                pending += [(value, reason) for at, value in enumerate(node.inputs) if value and at in exact]

        seen: set[ir.Value] = set()
        while pending:
            value, reason = pending.pop()
            if value in seen or not self._may_be_float(value):
                continue
            seen.add(value)
            earlier = list(self._sources[value])
            producer = value.producer()
            if producer is not None and (self._is_arithmetic(producer) or producer in self.found):
                self.found.setdefault(producer, reason)
                earlier += self._floats(producer)
            pending += [(each, reason) for each in earlier]

    def _unmixed_values(self) -> set[ir.Value]:
        """Returns the values that arithmetic makes of integers and constants alone. Embeddings are not among them."""
        unmixed: set[ir.Value] = set()
        for node in self._nodes:
            if not self._is_arithmetic(node) or self._is_embedding(node) or self._is_cast_from(node, "int8", "uint8"):
                continue
            if all(value in unmixed or constant_of(value) is not None for value in self._floats(node)):
                unmixed.update(node.outputs)
        return unmixed

    def _makes_positions(self, node: ir.Node, unmixed: set[ir.Value]) -> bool:
        if not node.outputs or not self._may_be_float(node.outputs[0]):
            return False
        if is_op(node, *_COUNTING) and node.outputs[0] in unmixed:
            self.found[node] = _FROM_INTEGERS
            return True
        return is_op(node, "Range") or self._is_cast_from(node, *_WIDE_INTEGERS)

    def _reads_exactly(self, node: ir.Node, is_unmixed: bool) -> bool:
        """Whether a reader of positions stays float32. A heavy layer does so only for the positions themselves."""
        if kind_of(node) in (Kind.SHAPE, Kind.CONTROL_FLOW):
            return False
        is_light = kind_of(node) in (Kind.ACTIVATION, Kind.NORMALIZATION)
        return is_unmixed or is_light or self._is_arithmetic(node)

    def _passes_positions_on(self, node: ir.Node, unmixed: set[ir.Value]) -> bool:
        if not self._is_arithmetic(node) and kind_of(node) is not Kind.MATMUL:
            return False
        if _operators_in(node) & _DAMPING:
            return False
        return not (node.outputs[0] in unmixed and _fills_a_mask(node))

    def _is_sensitive(self, node: ir.Node) -> bool:
        if is_op(node, "Cast", "CastLike"):
            return self._editor.dtype(node.outputs[0]) in _WIDE_INTEGERS
        return bool(_operators_in(node) & _SENSITIVE)

    def _is_arithmetic(self, node: ir.Node) -> bool:
        """Whether the node moves values or computes with them one by one, as opposed to being a layer of a network."""
        if is_op(node, "MatMul"):
            depths = (*self._sizes(node.inputs[0])[-1:], *self._sizes(node.inputs[1])[-2:-1])
            return any(isinstance(depth, int) and depth <= _MAX_OUTER_PRODUCT_DEPTH for depth in depths)
        return kind_of(node) in _ARITHMETIC_KINDS or is_op(node, *_OTHER_ARITHMETIC)

    def _is_embedding(self, node: ir.Node) -> bool:
        return operator_of(node).has(Trait.GATHERS) and constant_of(node.inputs[0]) is not None

    def _is_cast_from(self, node: ir.Node, *dtypes: str) -> bool:
        is_cast = bool(_operators_in(node) & {"Cast", "CastLike"})
        sources = node.inputs if node.domain else node.inputs[:1]
        return is_cast and any(self._editor.dtype(value) in dtypes for value in sources)

    def _sizes(self, value: ir.Value | None) -> tuple[object, ...]:
        return self._editor.shape(value) or ()

    def _floats(self, node: ir.Node) -> list[ir.Value]:
        """Returns the inputs whose values the node reads, if they are floats or may be."""
        inputs = node.inputs[:1] if is_op(node, "CastLike") else node.inputs
        return [value for value in inputs if value and self._may_be_float(value)]

    def _may_be_float(self, value: ir.Value) -> bool:
        return self._editor.dtype(value) in (None, "float32", "float64")


def _operators_in(node: ir.Node) -> set[str]:
    """Returns the node's standard operator, or those of a fused chain."""
    if node.domain == ENGINE_DOMAIN and node.op_type == "Elementwise":
        return {Instruction.parse(step).op for step in node.attributes["steps"].value}
    return set() if node.domain else {node.op_type}


def _fills_a_mask(node: ir.Node) -> bool:
    constants = (constant_of(value) for value in node.inputs)
    floats = (each for each in constants if each is not None and each.dtype.kind == "f")
    return any(each.size == 1 and each.item() <= _MASK_FILL for each in floats)


def _handovers(node: ir.Node) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Yields each value that control flow hands into, around or out of a subgraph, with the value that it becomes."""
    for body in subgraphs_of(node):
        # Counted from the end, since Loop's body has a condition first, and Scan once had lengths first.
        yield from zip(reversed(body.outputs), reversed(node.outputs), strict=False)
        for outer, inner in zip(reversed(node.inputs), reversed(body.inputs), strict=False):
            if outer is not None:
                yield outer, inner
        if is_op(node, "Loop"):
            yield from zip(body.outputs, body.inputs[1:], strict=False)
        elif is_op(node, "Scan"):
            states = len(body.inputs) - (node.attributes.get_int("num_scan_inputs") or 0)
            yield from zip(body.outputs, body.inputs[:states], strict=False)
