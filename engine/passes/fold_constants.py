"""Constant folding: replaces nodes whose results are known in advance with those results."""

import math
from collections.abc import Container
from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.value_types import TensorType
from onnxscope.engine.graph.values import Array, constant_of, is_op, is_used, name_of
from onnxscope.engine.ops.casts import convert
from onnxscope.engine.ops.flatten import call_of
from onnxscope.engine.ops.interpreter import Interpreter, implementation_of, is_random
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.disputed import require_undisputed
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.growth import MAX_GROWTH_BYTES, freed_bytes, node_bytes
from onnxscope.engine.passes.matching import Decline, graph_of, required_constant
from onnxscope.engine.records.errors import InternalError, OnnxscopeError
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.text.wording import format_shape

# Up to this many elements, a constant is a scalar or a list of sizes rather than a weight.
_MAX_PARAMETER_SIZE = 8


@graph_pass("fold-constants", "standard", "Fold constant nodes, and take constant branches", reveals_shapes=True)
def fold_constants(
    editor: Editor,
    *,
    max_growth_bytes: Annotated[
        int, Option("How much all passes together may grow the file, in bytes.")
    ] = MAX_GROWTH_BYTES,
) -> None:
    """f(constants) → its result. Fixed shapes and known types count as constants."""
    editor.budget.limit = max_growth_bytes
    fold_constant_nodes(editor)


def fold_constant_nodes(editor: Editor, only: Container[ir.Node] | None = None) -> None:
    """Folds whatever can be folded within the editor's budget for growth, or `only` those nodes."""
    for node in editor.nodes():
        if only is not None and node not in only:
            continue
        with editor.attempt(node):
            if kind_of(node) is Kind.SHAPE and constant_of(node.inputs[0]) is None:
                _fold_shape(editor, node)
            elif is_op(node, "If"):
                _take_branch(editor, node)
            elif is_op(node, "CastLike") and constant_of(node.inputs[1]) is None:
                _fold_cast_like(editor, node)
            elif not is_op(node, "Constant"):
                _fold(editor, node)


def _take_branch(editor: Editor, node: ir.Node) -> None:
    """If(constant) → the nodes of the branch that it takes."""
    condition = constant_of(node.inputs[0])
    if condition is None or condition.size != 1:
        return
    branch = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
    patch = editor.patch(node)
    graph = graph_of(node)
    results = list(branch.outputs)
    nodes = list(branch)
    weights = list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    graph.insert_before(node, nodes)
    pairs = {old: new for old, new in zip(node.outputs, results, strict=True) if is_used(old)}
    patch.commit(pairs, f"its condition is always {'true' if condition.item() else 'false'}")


def _fold_cast_like(editor: Editor, node: ir.Node) -> None:
    """CastLike(scalar constant, x) → the constant in x's type."""
    value = constant_of(node.inputs[0])
    dtype = editor.dtype(node.inputs[1])
    if value is not None and value.size == 1 and dtype not in (None, "string") and "saturate" not in node.attributes:
        with np.errstate(all="ignore"):
            editor.substitute(node, [convert(value, np.dtype(dtype))], f"it casts a constant to {dtype}")


def _fold_shape(editor: Editor, node: ir.Node) -> None:
    """Shape(x) or Size(x) → a constant, if the dimensions that it reads are fixed."""
    if (shape := editor.shape(node.inputs[0])) is None:
        return
    wanted = shape[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    sizes = [dim for dim in wanted if isinstance(dim, int)]
    if len(sizes) == len(wanted):
        result = np.array(sizes if node.op_type == "Shape" else math.prod(sizes), np.int64)
        editor.substitute(node, [result], f"its input's shape is always {format_shape(shape)}")


def _fold(editor: Editor, node: ir.Node) -> None:
    inputs: dict[ir.Value, Array] = {}
    for value in filter(None, node.inputs):
        if (array := constant_of(value)) is None:
            return
        inputs[value] = array
    call = call_of(node, editor.model)
    if call.bodies or node.op_identifier() in editor.model.functions:
        return
    require_undisputed(editor, node)
    if is_random(call):
        raise Decline("it draws new random numbers on each run")
    if call.op == "DequantizeLinear":
        raise Decline("folding it would undo the quantization")
    if _widens_weight(editor, node):
        raise Decline("folding it would store a narrow weight in a wider type")
    if implementation_of(call) is None:
        raise Decline("the engine cannot compute it")

    expected = sum(_expected_bytes(editor, value) for value in node.outputs if is_used(value))
    editor.budget.require(expected - freed_bytes([node]) - node_bytes(node))
    try:
        results = Interpreter().evaluate(call, {name_of(value): array for value, array in inputs.items()})
    except InternalError:
        raise
    except OnnxscopeError as error:
        raise Decline(f"computing it failed: {error}") from error
    kept = [result for value, result in zip(node.outputs, results, strict=False) if is_used(value)]
    if not all(isinstance(result, np.ndarray) for result in kept):
        raise Decline("its result is not a tensor")
    editor.substitute(node, results, "all its inputs are constants")


def _expected_bytes(editor: Editor, value: ir.Value) -> int:
    """Returns a lower bound on the value's size, so that a huge result is declined before it is computed."""
    shape = editor.shape(value)
    if shape is None:
        return 0
    return math.prod(dim if isinstance(dim, int) else 0 for dim in shape) * (_bits(editor, value) or 8) // 8


def _widens_weight(editor: Editor, node: ir.Node) -> bool:
    """Whether the node casts a weight that was stored in under 32 bits, to save room, to a wider type."""
    if not is_op(node, "Cast", "CastLike"):
        return False
    weight = required_constant(node.inputs[0], "its input")
    stored = _bits(editor, node.inputs[0])
    if weight.size <= _MAX_PARAMETER_SIZE or weight.dtype == bool or stored is None:
        return False
    return stored < 32 and stored < (_bits(editor, node.outputs[0]) or 0)


def _bits(editor: Editor, value: ir.Value | None) -> int | None:
    """Returns the size of a tensor's elements, if that is known and fixed."""
    dtype = editor.dtype(value)
    return None if dtype in (None, "string", "object") else TensorType.of(dtype).element.bitwidth
