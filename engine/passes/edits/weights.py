"""Replaces a weight, and chooses where an export stores the weights."""

from typing import Annotated, Literal

import onnx_ir as ir

from onnxscope.engine.graph.save import EMBEDDED_WEIGHT_LIMIT, choose_storage
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.graph.values import dtype_name, stored_bytes, stored_tensor, to_tensor
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.element_types import converted
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.text.wording import format_bytes, format_tensor


@graph_edit("set-weight", "changes", "Replace a weight's values")
def set_weight(
    editor: ModelEditor,
    *,
    weight: str,
    file: Annotated[str, Option("A .npy, .npz or .pb file.")] = "",
    sha256: Annotated[str, Option("The hash that the file must have.")] = "",
) -> None:
    """The values are converted to the weight's type, and may have another shape. They come as `editor.array`."""
    value = editor.tensor(weight)
    old = stored_tensor(value)
    if old is None:
        raise Decline(f"'{weight}' is no weight, but an input or a node's result")
    if editor.array is None:
        raise Decline(f"there is no file with the new values of '{weight}'")
    if old.dtype == ir.DataType.STRING and editor.array.dtype.kind in "OU":
        array = editor.array.copy()
    else:
        array = converted(editor.array, old.dtype.numpy(), f"The weight '{weight}'").copy()
    array.setflags(write=False)
    new = to_tensor(array)
    constant = value.producer()
    if constant is None:
        value.const_value = new
    else:
        constant.attributes.clear()
        constant.attributes["value"] = ir.AttrTensor("value", new)
    value.type = ir.TensorType(new.dtype)
    value.shape = ir.Shape(array.shape)
    editor.facts.pop(weight, None)
    for reader in value.consumers():
        editor.infer_again_after(reader)
    if value.is_graph_output():
        editor.infer_again_from(value)
    described = format_tensor(dtype_name(new.dtype), array.shape)
    editor.log(
        (), (), value.consumers(), f"'{weight}' is replaced by {described} values with the SHA-256 {sha256[:12]}…"
    )


@graph_edit("store-weights", "keeps", "Store the weights inside the file, or as external data")
def store_weights(editor: ModelEditor, *, where: Literal["inside", "external"] = "external") -> None:
    size = sum(map(stored_bytes, weights_of(editor.model)))
    if where == "inside" and size > EMBEDDED_WEIGHT_LIMIT:
        raise Decline(
            f"the weights take {format_bytes(size)}, and one file holds {format_bytes(EMBEDDED_WEIGHT_LIMIT)}"
        )
    choose_storage(editor.model, external=where == "external")
    place = "as external data" if where == "external" else "inside the file"
    editor.log((), (), (), f"an export stores the weights {place}")
