"""What the mixed-precision passes share: which of a node's values can change to float16."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.value_types import element_type
from onnxscope.engine.graph.values import Array, is_used, subgraphs_of
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline

_Formal = onnx.defs.OpSchema.FormalParameter


class DataSlots(NamedTuple):
    """The positions of the inputs and outputs that change type together. Shapes and indices are not among them."""

    inputs: list[int]
    outputs: list[int]


def data_slots(editor: Editor, node: ir.Node) -> DataSlots:
    """Finds the values whose type the standard ties to the first float32 input's. Declines if float16 won't do."""
    if node.domain or list(subgraphs_of(node)) or not onnx.defs.has(node.op_type, editor.opset):
        raise Decline("only standard nodes without subgraphs change type")
    schema = onnx.defs.get_schema(node.op_type, editor.opset)
    takes = _formals(schema.inputs, len(node.inputs))
    gives = _formals(schema.outputs, len(node.outputs))
    refusal = Decline(f"{node.op_type} does not take float16 here")

    floats = [formal for formal, value in zip(takes, node.inputs, strict=True) if editor.dtype(value) == "float32"]
    if not floats or "tensor(float16)" not in floats[0].types:
        raise refusal
    type_variable = floats[0].type_str
    inputs = [at for at, formal in enumerate(takes) if formal.type_str == type_variable and node.inputs[at]]
    outputs = [at for at, formal in enumerate(gives) if formal.type_str == type_variable]

    # Another output that is float32, or may be, could follow the input's type in a way that the schema does not state.
    others = [value for at, value in enumerate(node.outputs) if at not in outputs and is_used(value)]
    if any(element_type(editor.value_type(value)) in (None, ir.DataType.FLOAT) for value in others):
        raise refusal
    return DataSlots(inputs, outputs)


def rounded(constant: Array) -> Array:
    """Returns the constant in float16, where what is too large becomes infinite."""
    with np.errstate(all="ignore"):
        return constant.astype(np.float16)


def overflows(constant: Array) -> bool:
    """Whether float16 would turn a finite element into infinity."""
    return bool(np.any(np.isinf(rounded(constant)) != np.isinf(constant)))


def add_half_weight(patch: Patch, value: ir.Value, constant: Array) -> ir.Value:
    return patch.weight(rounded(constant), f"{value.name}.float16")


def add_down_cast(editor: Editor, patch: Patch, value: ir.Value) -> ir.Value:
    return patch.describe(patch.add("Cast", value, to=ir.DataType.FLOAT16), "float16", editor.shape(value))


def add_up_cast(patch: Patch, value: ir.Value) -> ir.Value:
    return patch.add("Cast", value, to=ir.DataType.FLOAT)


def _formals(declared: Sequence[_Formal], count: int) -> list[_Formal]:
    """Returns the schema's parameter for each of so many values. A variadic last one repeats."""
    return [declared[min(at, len(declared) - 1)] for at in range(count)]
