"""Works out shape arithmetic with dimensions as symbols, and removes it where that leaves only constants."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op, numpy_dtype
from onnxscope.engine.ops.flatten import call_of
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.fold_constants import fold_constants
from onnxscope.engine.passes.matching import Decline, operand
from onnxscope.engine.records.errors import InternalError, OnnxscopeError

# Their first input is moved about by the others; Concat moves all.
# Those that exporters use on lists of sizes, of all that have Trait.COPIES_VALUES.
_MOVES = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_LONGEST = 64


@dataclass(frozen=True)
class _Size:
    """An element that only a run can tell: a dimension by its name, or by its value and axis, or anything else."""

    identity: object
    of_an_input: bool = False
    is_dimension: bool = True  # and so fits an int32


@graph_pass("fold-shapes", "standard", "Fold shape arithmetic, keeping dimensions dynamic", reveals_shapes=True)
def fold_shapes(editor: Editor) -> None:
    known: dict[ir.Value, Array] = {}
    first_with: dict[object, ir.Node] = {}
    for node in editor.nodes("Shape", "Cast", *_MOVES):
        with editor.attempt(node):
            if is_op(node, "Reshape") and operand(node, 1) in known:
                _fix_target(editor, node, known[operand(node, 1)])
            elif (elements := _evaluate(editor, node, known)) is not None:
                dtype = editor.dtype(node.outputs[0])
                twin = first_with.get(key := (node.graph, dtype, elements.shape, *elements.flat))
                if twin is not None and twin.graph is not None:
                    editor.substitute(node, twin.outputs, f"it holds the same sizes as '{twin.name}'")
                elif any(isinstance(each, _Size) for each in elements.flat):
                    known[node.outputs[0]], first_with[key] = elements, node
                else:
                    result = elements.astype(dtype or np.int64)
                    editor.substitute(node, [result], "the dimensions that it picks never change")
    if editor.rewrites:
        fold_constants.run(editor)


def _dimensions(editor: Editor, value: ir.Value) -> list[int | _Size] | None:
    if (shape := editor.shape(value)) is None:
        return None
    return [
        dim if isinstance(dim, int) else _Size(dim or (value.name, axis), of_an_input=dim is not None)
        for axis, dim in enumerate(shape)
    ]


def _evaluate(editor: Editor, node: ir.Node, known: dict[ir.Value, Array]) -> Array | None:
    if node.op_type == "Shape":
        dims = _dimensions(editor, operand(node))
        wanted = slice(node.attributes.get_int("start", 0), node.attributes.get_int("end"))
        return None if dims is None else np.array(dims[wanted], object)
    if node.op_type == "Cast":
        whole = numpy_dtype(node.attributes.get_int("to", 0)) in (np.int32, np.int64)
        elements = known.get(operand(node))
        fits = elements is not None and all(
            e.is_dimension if isinstance(e, _Size) else abs(e) < 2**31 for e in elements.flat
        )
        return elements if whole and fits else None
    if editor.dtype(node.outputs[0]) not in ("int32", "int64"):
        return None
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


def _elements(editor: Editor, value: ir.Value, known: dict[ir.Value, Array]) -> Array | None:
    if value in known:
        return known[value]
    shape = editor.shape(value)
    sizes = [dim for dim in shape or () if isinstance(dim, int)]
    if shape is None or len(sizes) != len(shape) or np.prod(sizes) > _LONGEST:
        return None
    if (constant := constant_of(value)) is not None:
        return constant.astype(object)
    return np.array(
        [_Size((value, index), is_dimension=False) for index in range(int(np.prod(sizes)))], object
    ).reshape(sizes)


def _fix_target(editor: Editor, node: ir.Node, target: Array) -> None:
    """A dimension that stays in its place can be written as 0, and one other as -1."""
    dims = _dimensions(editor, operand(node)) or []
    if node.attributes.get_int("allowzero", 0) and 0 in target.tolist():
        raise Decline("its target has a size of zero")
    sizes = [
        0 if isinstance(s, _Size) and dims[axis : axis + 1] == [s] else s for axis, s in enumerate(target.tolist())
    ]
    if unknown := sum(isinstance(size, _Size) for size in sizes):
        if unknown + sizes.count(-1) > 1:
            raise Decline("more than one size of its target is dynamic and moves")
        # With no elements there is nothing to work -1 out from.
        for axis in (axis for axis, size in enumerate(sizes) if size == 0):
            dim = dims[axis] if axis < len(dims) else 0
            if not (axis == 0 and dim.of_an_input if isinstance(dim, _Size) else dim > 0):
                raise Decline("a size that it copies is not the batch, and may be zero")
    fixed = np.array([-1 if isinstance(size, _Size) else size for size in sizes], np.int64)
    editor.replace([node], "Reshape", [operand(node), fixed], {}, f"its target is always {fixed.tolist()}")
