"""Computes in 32 bits what a model computes in 64, for which accelerators have few kernels."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, attribute_values, constant_of, is_op, name_of, subgraphs_of
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.shape_arithmetic import shape_arithmetic
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline, made_by, operand
from onnxscope.engine.records.steps import OptionValue

_NARROWER = {"int64": "int32", "float64": "float32"}
# Their results have their operands' type, or are truth values or indices. ONNX Runtime has them for int32.
_INTEGER_OPS = (
    "Abs", "Add", "ArgMax", "ArgMin", "Clip", "Concat", "CumSum", "Div", "Equal", "Expand", "Flatten", "Gather",
    "GatherElements", "GatherND", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "MatMul", "Max",
    "Min", "Mod", "Mul", "Neg", "Pad", "Range", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape",
    "ScatterElements", "ScatterND", "Sign", "Slice", "Split", "Squeeze", "Sub", "Tile", "TopK", "Transpose",
    "Unsqueeze", "Where",
)  # fmt: skip
# Their results' types do not follow from an operand's.
_TYPED_BY_ATTRIBUTE = ("Cast", "CastLike", "Constant", "ConstantOfShape", "BitCast", "Shape", "Size")


def _loses_precision(options: Mapping[str, OptionValue]) -> bool:
    return options["types"] != "int64"


@graph_pass(
    "narrow-types",
    "standard",
    "Compute in int32 and float32 in place of int64 and float64",
    default=False,
    reveals_shapes=True,
    lossy=_loses_precision,
)
def narrow_types(
    editor: Editor,
    *,
    types: Annotated[Literal["int64", "float64", "both"], Option("The types to narrow.")] = "int64",
) -> None:
    """Op(x) → Cast(Op(Cast(x, 32 bits)), 64 bits), without the casts between two such nodes.

    Shape arithmetic stays int64, as do the model's inputs and outputs.
    """
    on_shapes = shape_arithmetic(flatten(editor.model), editor.facts)
    for wide in _NARROWER if types == "both" else (types,):
        for node in editor.nodes():
            with editor.attempt(node):
                if is_op(node, "Cast"):
                    _skip_widening(editor, node, wide)
                elif name_of(node) not in on_shapes and _has_narrow_form(node, wide):
                    _narrow(editor, node, wide)
    if editor.rewrites and types != "float64":
        editor.notes.append("Integers beyond ±2,147,483,647 now overflow, which only inputs that have them can show.")


def _has_narrow_form(node: ir.Node, wide: str) -> bool:
    if node.domain or any(subgraphs_of(node)) or "dtype" in node.attributes:
        return False
    return node.op_type in _INTEGER_OPS if wide == "int64" else node.op_type not in _TYPED_BY_ATTRIBUTE


def _narrow(editor: Editor, node: ir.Node, wide: str) -> None:
    narrow = _NARROWER[wide]
    schema = onnx.defs.get_schema(node.op_type, editor.opset)
    # Indices and sizes have other type parameters than the data, and stay as they are.
    parameters = {"T"} if wide == "int64" else {each.type_param_str for each in schema.type_constraints}

    def is_wide(value: ir.Value | None, formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> bool:
        return formals[min(index, len(formals) - 1)].type_str in parameters and editor.dtype(value) == wide

    wide_inputs = {at: x for at, x in enumerate(node.inputs) if x is not None and is_wide(x, schema.inputs, at)}
    if not wide_inputs:
        return
    wide_outputs = {value for at, value in enumerate(node.outputs) if is_wide(value, schema.outputs, at)}
    if any(value.name and editor.dtype(value) is None for value in (*node.outputs, *filter(None, node.inputs))):
        raise Decline("not all of its types are known")
    constants = {at: _narrowed(array, narrow) for at, x in wide_inputs.items() if (array := constant_of(x)) is not None}

    patch = editor.patch(node)
    inputs: list[ir.Value | Array | None] = list(node.inputs)
    for at, value in wide_inputs.items():
        inputs[at] = constants[at] if at in constants else _narrow_form(editor, patch, value, narrow)
    added = patch.node(node.op_type, inputs, attribute_values(node), outputs=len(node.outputs), like=node)
    results = {}
    for old, new in zip(node.outputs, added.outputs, strict=True):
        if old in wide_outputs:
            patch.describe(new, narrow, editor.shape(old))
            results[old] = patch.add("Cast", new, to=_onnx_type(wide))
        elif old.name:
            results[old] = new
    patch.commit(results, f"it computes in {narrow} in place of {wide}")


def _narrowed(array: Array, narrow: str) -> Array:
    with np.errstate(over="ignore"):
        result = array.astype(narrow)
    fits = np.array_equal(result, array) if array.dtype.kind == "i" else (np.isinf(result) == np.isinf(array)).all()
    if not fits:
        raise Decline(f"it has a constant beyond the range of {narrow}")
    return result


def _narrow_form(editor: Editor, patch: Patch, value: ir.Value, narrow: str) -> ir.Value:
    """The value in the narrow type, made from what it was cast from where there is such a thing."""
    cast = made_by(value, "Cast")
    source = value if cast is None else operand(cast)
    if editor.dtype(source) == narrow:
        return source
    for other in source.consumers():
        is_same_cast = is_op(other, "Cast") and attribute_values(other)["to"] == _onnx_type(narrow)
        if is_same_cast and _comes_before(other, patch.anchor):
            return other.outputs[0]
    return patch.describe(patch.add("Cast", source, to=_onnx_type(narrow)), narrow, editor.shape(value))


def _comes_before(node: ir.Node, later: ir.Node) -> bool:
    if node.graph is None or node.graph is not later.graph:
        return False
    return next(each for each in node.graph if each in (node, later)) is node


def _skip_widening(editor: Editor, node: ir.Node, wide: str) -> None:
    """Cast(Cast(x, 64 bits), T) → Cast(x, T) for an x of 32 bits, whose values the wide type holds exactly."""
    widening = made_by(operand(node), "Cast")
    if widening is None or editor.dtype(operand(node)) != wide or editor.dtype(operand(widening)) != _NARROWER[wide]:
        return
    source = operand(widening)
    reason = f"the cast to {wide} before it changes no value"
    if attribute_values(node)["to"] == _onnx_type(_NARROWER[wide]):
        editor.substitute(node, [source], reason)
    else:
        editor.replace([node], "Cast", [source], attribute_values(node), reason)


def _onnx_type(dtype: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))
