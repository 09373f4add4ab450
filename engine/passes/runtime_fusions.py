"""The patterns that runtimes fuse, and which a rewrite must therefore leave whole.

ONNX Runtime matches each of them node by node. With one node missing, it runs all the others one at a time, which
costs more than that node did. The tests here are by structure alone, so that they hold where nothing is proven.
"""

import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, input_of, made_by

# ONNX Runtime reads the axes in GPT-2's shape arithmetic from attributes, which later opsets lack.
_LAST_GPT2_OPSET = 12
# What follows the causal mask and any padding mask: the weighted values, and the output projection.
_AFTER_GPT2_MASK = ("Softmax", "MatMul", "Transpose", "Reshape", "Reshape", "Gemm", "Reshape")


class FusableAttention:
    """The nodes of GPT-2's attention, which ONNX Runtime matches with all their shape arithmetic."""

    def __init__(self, editor: Editor) -> None:
        self._nodes: set[ir.Node] = set()
        if editor.opset <= _LAST_GPT2_OPSET:
            for where in filter(_is_gpt2_mask, editor.nodes("Where")):
                self._nodes |= _gpt2_attention_around(where)

    def require_outside(self, node: ir.Node) -> None:
        if node in self._nodes:
            raise Decline("it is part of GPT-2's attention, which runtimes fuse only if it is whole")


def require_unfused_scale(node: ir.Node) -> None:
    """Declines a multiplication by a constant that ends a decomposed GELU or normalization."""
    if not is_op(node, "Mul"):
        return
    halves = any(_is_half(value) for value in node.inputs)
    if halves and any(map(_is_gated, node.inputs)):
        raise Decline("it is the 0.5 of a GELU, which runtimes fuse only if it is whole")
    if any(map(_is_normalized, node.inputs)):
        raise Decline("it is the scale of a normalization, which runtimes fuse only if it is whole")


def require_unfused_unsqueeze(node: ir.Node) -> None:
    """Declines the second Unsqueeze of BERT's mask, (1 − Cast(Unsqueeze(Unsqueeze(mask)))) × −10000."""
    readers = list(node.outputs[0].consumers())
    readers += [after for cast in readers if is_op(cast, "Cast") for after in cast.outputs[0].consumers()]
    if any(is_op(reader, "Sub") and constant_of(reader.inputs[0]) is not None for reader in readers):
        raise Decline("it shapes an attention mask, by which runtimes find the attention to fuse")


def _is_gpt2_mask(where: ir.Node) -> bool:
    """Whether it is Where(Cast(Slice(Slice(constant, by sizes))), Div(…), −10000)."""
    fill = constant_of(where.inputs[2])
    if fill is None or fill.size != 1 or fill.item() != -10000 or not made_by(where.inputs[1], "Div"):
        return False
    columns = _operands(where.inputs[0], "Cast")
    rows = _operands(columns[0], "Slice") if columns else ()
    whole = _operands(rows[0], "Slice") if rows else ()
    return len(whole) > 1 and constant_of(whole[0]) is not None and made_by(whole[1], "Unsqueeze") is not None


def _gpt2_attention_around(where: ir.Node) -> set[ir.Node]:
    """The nodes from the projection to Q, K and V up to the output projection. Empty if the latter is missing."""
    last = _reader(where, "Add") or where
    for op_type in _AFTER_GPT2_MASK:
        following = _reader(last, op_type)
        if following is None:
            return set()
        last = following
    nodes: set[ir.Node] = set()
    waiting = [last]
    while waiting:
        node = waiting.pop()
        nodes.add(node)
        if is_op(node, "Shape"):
            continue
        # Only the target of the Reshape before the first projection belongs to the attention, and not its data.
        is_first = is_op(node, "Reshape") and _reader(node, "Gemm") and not made_by(node.inputs[0], "Reshape")
        producers = (value.producer() for value in (node.inputs[1:] if is_first else node.inputs) if value)
        waiting += [each for each in producers if each is not None and each not in nodes]
    return nodes


def _reader(node: ir.Node, op_type: str) -> ir.Node | None:
    return next((each for each in node.outputs[0].consumers() if is_op(each, op_type)), None)


def _is_half(value: ir.Value | None) -> bool:
    constant = constant_of(value)
    return constant is not None and constant.size == 1 and constant.item() == 0.5


def _operands(value: ir.Value | None, *op_types: str) -> tuple[ir.Value | None, ...]:
    """Returns the inputs of the value's producer, if that is one of these operators."""
    node = made_by(value, *op_types)
    return () if node is None else tuple(node.inputs)


def _is_gated(value: ir.Value | None) -> bool:
    """Whether it is x × (1 + Erf(…)) or x × (1 + Tanh(…))."""
    terms = (term for factor in _operands(value, "Mul") for term in _operands(factor, "Add"))
    return any(made_by(term, "Erf", "Tanh") for term in terms)


def _is_normalized(value: ir.Value | None) -> bool:
    """Whether it is x / root or x × (1 / root), in any type, where the root is that of a variance."""
    if (cast := made_by(value, "Cast")) is not None:
        value = input_of(cast, 0)
    quotients = [value, *_operands(value, "Mul")]
    roots = (root for quotient in quotients for root in _operands(quotient, "Div", "Reciprocal")[-1:])
    sums = (total for root in roots for total in _operands(root, "Sqrt"))
    return any(made_by(term, "ReduceMean") for total in sums for term in _operands(total, "Add"))
