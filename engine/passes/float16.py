"""What the mixed-precision passes share: which of a node's values can change to float16."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.value_types import element_type
from onnxscope.engine.graph.values import Array, constant_of, is_used, subgraphs_of
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline

_Formal = onnx.defs.OpSchema.FormalParameter

# By operator, the inputs that hold coordinates, scales, counts or ratios. They never change to float16.
EXACT_INPUTS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (0,),
    "DeformConv": (2,),
    "Dropout": (1,),
    "GridSample": (1,),
    "MaxRoiPool": (1,),
    "NonMaxSuppression": (0,),
    "OneHot": (0, 1),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "RoiAlign": (1,),
    "Upsample": (1,),
}


class DataSlots(NamedTuple):
    """The positions of the inputs and outputs that change type together. Shapes and indices are not among them."""

    inputs: list[int]
    outputs: list[int]


def data_slots(editor: Editor, node: ir.Node) -> DataSlots:
    """Finds the values that change to float16 together. Declines if float16 won't do.

    All float32 data changes at once, even where the standard gives each input a type of its own, as it does for
    Attention's keys and values. Runtimes implement such operators only for one type throughout.
    """
    if node.domain or list(subgraphs_of(node)) or not onnx.defs.has(node.op_type, editor.opset):
        raise Decline("only standard nodes without subgraphs change type")
    if _lacks_float16_on_runtimes(node):
        raise Decline(f"ONNX Runtime cannot run this {node.op_type} in float16")
    schema = onnx.defs.get_schema(node.op_type, editor.opset)
    takes = _formals(schema.inputs, len(node.inputs))
    gives = _formals(schema.outputs, len(node.outputs))
    refusal = Decline(f"{node.op_type} does not take float16 here")

    exact = EXACT_INPUTS.get(node.op_type, ())
    floats = [at for at, value in enumerate(node.inputs) if editor.dtype(value) == "float32" and at not in exact]
    if not floats or any("tensor(float16)" not in takes[at].types for at in floats):
        raise refusal
    type_variables = {takes[at].type_str for at in floats}
    inputs = [at for at, formal in enumerate(takes) if formal.type_str in type_variables and node.inputs[at]]
    outputs = [at for at, formal in enumerate(gives) if formal.type_str in type_variables]
    if tied := [takes[at].name for at in inputs if at in exact]:
        raise Decline(f"its input '{tied[0]}' must be exact, and must have the type of its data")

    # Another value that is float32, or may be, could be bound to these in a way that the schema does not state.
    others = [value for at, value in enumerate(node.outputs) if at not in outputs and is_used(value)]
    for at, value in enumerate(node.inputs):
        if value is not None and at not in (*inputs, *exact) and any("float" in name for name in takes[at].types):
            others.append(value)
    if any(_may_be_float32(editor, value) for value in others):
        raise refusal
    return DataSlots(inputs, outputs)


def _lacks_float16_on_runtimes(node: ir.Node) -> bool:
    """Whether the node fails on ONNX Runtime in float16, though its schema allows the type."""
    if node.op_type in ("ScatterElements", "ScatterND"):
        return node.attributes.get_string("reduction", "none") != "none"
    # The standard defines it with a float32 epsilon.
    return node.op_type == "MeanVarianceNormalization"


def _may_be_float32(editor: Editor, value: ir.Value) -> bool:
    if constant_of(value) is not None:
        return editor.dtype(value) == "float32"
    return element_type(editor.value_type(value)) in (None, ir.DataType.FLOAT)


def rounded(constant: Array) -> Array:
    """Returns the constant in float16, where what is too large becomes infinite."""
    with np.errstate(all="ignore"):
        return constant.astype(np.float16)


def overflows(constant: Array) -> bool:
    """Whether float16 would turn a finite element into infinity."""
    return bool(np.any(np.isinf(rounded(constant)) != np.isinf(constant)))


def add_half_weight(patch: Patch, value: ir.Value, constant: Array) -> ir.Value:
    """Adds a weight's float16 form to the weight's own graph, where every subgraph that reads it can share it."""
    return patch.weight(rounded(constant), f"{value.name}.float16", beside=value)


def add_down_cast(editor: Editor, patch: Patch, value: ir.Value) -> ir.Value:
    return patch.describe(patch.add("Cast", value, to=ir.DataType.FLOAT16), "float16", editor.shape(value))


def add_up_cast(patch: Patch, value: ir.Value) -> ir.Value:
    return patch.add("Cast", value, to=ir.DataType.FLOAT)


def _formals(declared: Sequence[_Formal], count: int) -> list[_Formal]:
    """Returns the schema's parameter for each of so many values. A variadic last one repeats."""
    return [declared[min(at, len(declared) - 1)] for at in range(count)]
