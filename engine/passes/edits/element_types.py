"""Changes the element type of an input or an output, with a Cast inside the model."""

from functools import partial
from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, DType, default_of, dtype_name
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.interface import Counterpart
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.errors import UsageError

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
ELEMENT_TYPES = {dtype_name(ir.DataType[name]): ir.DataType[name] for name in _NAMES.split()}
_TypeName = Annotated[str, Option(f"One of {', '.join(ELEMENT_TYPES)}.")]


@graph_edit("set-input-type", "keeps", "Take an input in another element type")
def set_input_type(editor: ModelEditor, *, input: str, dtype: _TypeName) -> None:
    """x → Cast(x). The same numbers give the same results."""
    value = editor.input(input)
    old, new = _types(value, dtype)
    if old == new:
        return
    if value.is_graph_output() or default_of(value) is not None:
        raise Decline(f"'{input}' is also an output, or has a default value")
    readers = list(value.uses())
    cast = editor.new_node("Cast", [value], {"to": int(old)}, name=f"{input}/Cast", result=f"{input}_{dtype_name(old)}")
    for node, position in readers:
        node.replace_input_with(position, cast.outputs[0])
    value.type = ir.TensorType(new)
    editor.facts.pop(input, None)
    editor.interface.inputs[input] = Counterpart(
        input, partial(converted, dtype=new.numpy(), what=f"The input '{input}'"), partial(_cast, dtype=old.numpy())
    )
    reason = f"the input '{input}' is now {dtype}, not {dtype_name(old)}"
    editor.log((), [cast], (node for node, _ in readers), reason)


@graph_edit("set-output-type", "changes", "Give an output in another element type")
def set_output_type(editor: ModelEditor, *, output: str, dtype: _TypeName) -> None:
    """y → Cast(y). The verdict says how much the new type loses."""
    value = editor.output(output)
    old, new = _types(value, dtype)
    if old == new:
        return
    if value.is_graph_input():
        raise Decline(f"'{output}' is also an input")
    editor.rename_value(value, editor.fresh_value_name(f"{output}_{dtype_name(old)}"))
    cast = editor.new_node("Cast", [value], {"to": int(new)}, name=f"{output}/Cast")
    result = editor.take_over_output(value, cast.outputs[0], output)
    result.type = ir.TensorType(new)
    editor.interface.outputs[output] = Counterpart(output, to_old=partial(_cast, dtype=old.numpy()))
    editor.log((), [cast], (), f"the output '{output}' is now {dtype}, not {dtype_name(old)}")


def converted(array: Array, dtype: DType, what: str) -> Array:
    """The array in another type, in which floats may be rounded. Raises UsageError if anything else would be lost."""
    if array.dtype == dtype:
        return array
    if all(each.kind in "biu" or is_float(each) for each in (array.dtype, dtype)):
        result = _cast(array, dtype)
        if is_float(dtype) and is_float(array.dtype):
            is_kept = np.isfinite(result) == np.isfinite(array)
        else:
            is_kept = (_cast(result, array.dtype) == array) & ((result < 0) == (array < 0))
        if is_kept.all():
            return result
    raise UsageError(f"{what} takes {dtype}, and these {array.dtype} values do not fit that.")


def _cast(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _types(value: ir.Value, wanted: str) -> tuple[ir.DataType, ir.DataType]:
    """The value's element type, and the one that is wanted."""
    if wanted not in ELEMENT_TYPES:
        raise Decline(f"'{wanted}' is none of the types {', '.join(ELEMENT_TYPES)}")
    if not isinstance(value.type, ir.TensorType) or value.type.dtype not in ELEMENT_TYPES.values():
        raise Decline(f"'{value.name}' is not declared as a tensor of one of {', '.join(ELEMENT_TYPES)}")
    return value.type.dtype, ELEMENT_TYPES[wanted]
