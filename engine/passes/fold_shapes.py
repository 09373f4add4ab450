"""Constant folding of shape arithmetic, with dynamic dimensions as symbols."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op, numpy_dtype
from onnxscope.engine.ops.flatten import call_of
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.disputed import require_undisputed
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.fold_constants import fold_constant_nodes
from onnxscope.engine.passes.matching import Decline, operand
from onnxscope.engine.passes.runtime_fusions import FusableAttention
from onnxscope.engine.records.errors import InternalError, OnnxscopeError

# The operators that exporters rearrange lists of sizes with. Only the first input holds sizes, except in Concat.
_MOVES = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_MAX_ELEMENTS = 64


@dataclass(frozen=True)
class _Symbol:
    """An element that only a run can tell: a dimension, by its name or by its value and axis, or any other."""

    identity: object
    of_an_input: bool = False
    is_dimension: bool = True  # and so fits an int32


@graph_pass("fold-shapes", "standard", "Fold shape arithmetic, keeping dimensions dynamic", reveals_shapes=True)
def fold_shapes(editor: Editor) -> None:
    """Gather, Slice or Concat of Shape(x) → a constant, or an earlier value that holds the same sizes.

    Each small integer tensor is evaluated to an array of numbers and symbols. For x of shape [batch, length, 4]:

        Gather(Shape(x), 2)                            → 4
        Reshape(x, Concat(batch, length, [2], [2]))    → Reshape(x, [0, 0, 2, 2])
    """
    fold_shape_arithmetic(editor)
    if editor.rewrites:
        fold_constant_nodes(editor)


def fold_shape_arithmetic(editor: Editor, only: Container[ir.Node] | None = None) -> None:
    """Folds all shape arithmetic, or `only` those nodes."""
    fusable = FusableAttention(editor)
    known: dict[ir.Value, Array] = {}
    first_with: dict[object, ir.Node] = {}
    for node in editor.nodes("Shape", "Cast", *_MOVES):
        if only is not None and node not in only:
            continue
        with editor.attempt(node):
            fusable.require_outside(node)
            if is_op(node, "Reshape") and operand(node, 1) in known:
                _fix_target(editor, node, known[operand(node, 1)])
            elif (elements := _evaluate(editor, node, known)) is not None:
                dtype = editor.dtype(node.outputs[0])
                key = (node.graph, dtype, elements.shape, *elements.flat)
                earlier = first_with.get(key)
                if earlier is not None and earlier.graph is not None:
                    editor.substitute(node, earlier.outputs, f"it holds the same sizes as '{earlier.name}'")
                elif any(isinstance(each, _Symbol) for each in elements.flat):
                    known[node.outputs[0]] = elements
                    first_with[key] = node
                else:
                    result = elements.astype(dtype or np.int64)
                    editor.substitute(node, [result], "the dimensions that it picks never change")


def _dimensions(editor: Editor, value: ir.Value) -> list[int | _Symbol] | None:
    if (shape := editor.shape(value)) is None:
        return None
    return [
        dim if isinstance(dim, int) else _Symbol(dim or (value.name, axis), of_an_input=dim is not None)
        for axis, dim in enumerate(shape)
    ]


def _evaluate(editor: Editor, node: ir.Node, known: dict[ir.Value, Array]) -> Array | None:
    """Returns the node's result as numbers and symbols, if it only picks and moves known elements."""
    if node.op_type == "Shape":
        dims = _dimensions(editor, operand(node))
        wanted = slice(node.attributes.get_int("start", 0), node.attributes.get_int("end"))
        return None if dims is None else np.array(dims[wanted], object)
    if node.op_type == "Cast":
        to_integer = numpy_dtype(node.attributes.get_int("to", 0)) in (np.int32, np.int64)
        elements = known.get(operand(node))
        if to_integer and elements is not None and all(map(_fits_int32, elements.flat)):
            return elements
        return None
    if editor.dtype(node.outputs[0]) not in ("int32", "int64"):
        return None
    require_undisputed(editor, node)
    moved = len(node.inputs) if node.op_type == "Concat" else 1
    scope = {
        value.name or "": _elements(editor, value, known) if index < moved else constant_of(value)
        for index, value in enumerate(node.inputs)
        if value is not None
    }
    if any(each is None for each in scope.values()) or all(constant_of(x) is not None for x in node.inputs if x):
        return None
    try:
        return np.asarray(Interpreter().evaluate(call_of(node, editor.model), scope)[0], object)
    except InternalError:
        raise
    except OnnxscopeError:
        return None


def _fits_int32(element: int | _Symbol) -> bool:
    return element.is_dimension if isinstance(element, _Symbol) else abs(element) < 2**31


def _elements(editor: Editor, value: ir.Value, known: dict[ir.Value, Array]) -> Array | None:
    """Returns a small tensor as numbers and symbols, with a new symbol for each unknown element."""
    if value in known:
        return known[value]
    shape = editor.shape(value)
    sizes = [dim for dim in shape or () if isinstance(dim, int)]
    if shape is None or len(sizes) != len(shape) or np.prod(sizes) > _MAX_ELEMENTS:
        return None
    if (constant := constant_of(value)) is not None:
        return constant.astype(object)
    symbols = [_Symbol((value, index), is_dimension=False) for index in range(int(np.prod(sizes)))]
    return np.array(symbols, object).reshape(sizes)


def _fix_target(editor: Editor, node: ir.Node, target: Array) -> None:
    """Reshape(x, symbols) → Reshape(x, constant), with 0 for each dimension that stays in place and -1 for one more."""
    dims = _dimensions(editor, operand(node)) or []
    sizes = target.tolist()
    if node.attributes.get_int("allowzero", 0) and 0 in sizes:
        raise Decline("its target has a size of zero")
    for axis, dim in enumerate(dims[: len(sizes)]):
        if isinstance(dim, _Symbol) and sizes[axis] == dim:
            sizes[axis] = 0
    moved = [size for size in sizes if isinstance(size, _Symbol)]
    if moved:
        if len(moved) + sizes.count(-1) > 1:
            raise Decline("more than one size of its target is dynamic and moves")
        # With no elements there is nothing to work -1 out from.
        if any(size == 0 and _may_be_empty(dims, axis) for axis, size in enumerate(sizes)):
            raise Decline("a size that it copies is not the batch, and may be zero")
    fixed = np.array([-1 if isinstance(size, _Symbol) else size for size in sizes], np.int64)
    editor.replace([node], "Reshape", [operand(node), fixed], {}, f"its target is always {fixed.tolist()}")


def _may_be_empty(dims: list[int | _Symbol], axis: int) -> bool:
    """Whether the dimension may be 0. The batch of an input is taken never to be."""
    if axis >= len(dims):
        return True
    dim = dims[axis]
    if isinstance(dim, _Symbol):
        return not (axis == 0 and dim.of_an_input)
    return dim <= 0
