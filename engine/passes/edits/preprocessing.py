"""Folds an image's preprocessing into the model, so that callers can pass pixels as they come from a decoder."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.image_axes import image_axes
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.values import Array, DType, name_of, to_tensor
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.interface import Counterpart
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.wording import format_shape, format_tensor, listed

_CHANNEL_AXES = {"nchw": -3, "nhwc": -1}
_MAX_PIXEL = 255


@dataclass(frozen=True)
class _Preprocessing:
    """The way from pixels to the tensor that the model took. Axes count from the end."""

    pixel_type: DType
    model_type: DType
    pixel_channel_axis: int
    model_channel_axis: int
    channel_order: tuple[int, ...] | None  # None keeps it
    mean: Array  # in the model's order and layout, as is the scale
    scale: Array

    def to_tensor(self, pixels: Array) -> Array:
        x = np.moveaxis(pixels.astype(np.float32), self.pixel_channel_axis, self.model_channel_axis)
        return np.ascontiguousarray((self._swapped(x) - self.mean) / self.scale).astype(self.model_type)

    def to_pixels(self, tensor: Array) -> Array:
        x = self._swapped(tensor.astype(np.float32) * self.scale + self.mean)
        x = np.ascontiguousarray(np.moveaxis(x, self.model_channel_axis, self.pixel_channel_axis))
        if self.pixel_type.kind == "f":
            return x
        x = np.rint(x)
        if not np.all((x >= 0) & (x <= _MAX_PIXEL)):
            raise UsageError(f"With the folded mean and scale, these values are no pixels from 0 to {_MAX_PIXEL}.")
        return x.astype(self.pixel_type)

    def _swapped(self, x: Array) -> Array:
        return x if self.channel_order is None else np.take(x, self.channel_order, self.model_channel_axis)


@graph_edit("fold-preprocessing", "keeps", "Take an image's pixels, and convert and normalize them in the model")
def fold_preprocessing(
    editor: ModelEditor,
    *,
    input: Annotated[str, Option("The image input, if there are several.", names_nodes=True)] = "",
    type: Annotated[Literal["uint8", "float32"], Option("The pixels' type. They run from 0 to 255.")] = "uint8",
    layout: Annotated[Literal["keep", "nhwc", "nchw"], Option("The layout that callers pass.")] = "keep",
    swap_channels: Annotated[bool, Option("Callers pass BGR to a model for RGB, or the other way round.")] = False,
    mean: Annotated[tuple[float, ...], Option("Subtracted from the pixels: one, or one for each channel.")] = (0.0,),
    scale: Annotated[tuple[float, ...], Option("Divides them then. Both are in the model's channel order.")] = (255.0,),
) -> None:
    """f(x) → f((Gather(Transpose(Cast(pixels))) − mean) / scale). The input keeps its name."""
    old = editor.input(input) if input else _only_image(editor)
    wanted = declared(old)
    axes = image_axes(wanted.shape)
    if axes is None or wanted.shape is None or wanted.dtype is None:
        raise Decline(f"'{wanted.name}' is {format_shape(wanted.shape)}, with no 1, 3 or 4 channels beside two sides")
    if not wanted.holds_floats:
        raise Decline(f"'{wanted.name}' takes {wanted.type}, and preprocessing gives floats")
    if old.is_graph_output() or not old.uses():
        raise Decline(f"'{wanted.name}' is an output too, or no node reads it")
    channels = wanted.shape[axes.channels]
    if swap_channels and channels not in (3, 4):
        raise Decline(
            f"swapping red and blue takes 3 or 4 channels, and '{wanted.name}' has {channels or 'any number'}"
        )
    if 0 in scale:
        raise Decline("pixels are divided by the scale, so it cannot be 0")
    steps = _Preprocessing(
        pixel_type=np.dtype(type),
        model_type=wanted.dtype,
        pixel_channel_axis=_CHANNEL_AXES.get(layout, axes.channels),
        model_channel_axis=axes.channels,
        channel_order=(2, 1, 0, 3)[: int(channels or 0)] if swap_channels else None,
        mean=_per_channel("mean", mean, channels, axes.channels),
        scale=_per_channel("scale", scale, channels, axes.channels),
    )
    _put_in_front(editor, old, steps)
    editor.interface.inputs[wanted.name] = Counterpart(wanted.name, steps.to_pixels, steps.to_tensor)
    if 0 < max(mean) < 1:
        editor.notes.append("Pixels run from 0 to 255. If the mean and the scale are for 0 to 1, multiply both by 255.")


def _only_image(editor: ModelEditor) -> ir.Value:
    images = [value for value in editor.model.graph.inputs if image_axes(declared(value).shape)]
    if not images:
        raise Decline("no input has the shape of an image, with 1, 3 or 4 channels beside a height and a width")
    if len(images) > 1:
        raise Decline(f"several inputs have the shape of an image, so name one: {listed(list(map(name_of, images)))}")
    return images[0]


def _per_channel(name: str, numbers: tuple[float, ...], channels: object, axis: int) -> Array:
    """The numbers in a shape that broadcasts along the channel axis."""
    if not numbers or (isinstance(channels, int) and len(numbers) not in (1, channels)):
        raise Decline(f"the {name} takes one number, or one for each of the {channels} channels")
    array = np.array(numbers, np.float32)
    return array.reshape(()) if len(numbers) == 1 else array.reshape(-1, *[1] * (-axis - 1))


def _put_in_front(editor: ModelEditor, old: ir.Value, steps: _Preprocessing) -> None:
    graph = editor.model.graph
    name = name_of(old)
    dims = list(declared(old).shape or ())
    order = list(range(len(dims)))
    rank = len(dims)
    dims.insert(rank + steps.pixel_channel_axis, dims.pop(steps.model_channel_axis))
    order.insert(rank + steps.model_channel_axis, order.pop(steps.pixel_channel_axis))
    pixels = ir.val(name, ir.DataType.from_numpy(steps.pixel_type), dims)
    nodes = _nodes_for(editor, pixels, order, steps)
    if not nodes:
        raise Decline("these settings leave the input as it is")
    readers = old.consumers()
    old.replace_all_uses_with(nodes[-1].outputs[0])
    graph.inputs[list(graph.inputs).index(old)] = pixels
    graph.insert_before(graph[0], nodes)
    editor.model.opset_imports.setdefault("", editor.opset)
    editor.facts.pop(name, None)
    editor.log((), nodes, readers, f"the input '{name}' takes pixels, as {format_tensor(steps.pixel_type, dims)}")


def _nodes_for(editor: ModelEditor, pixels: ir.Value, order: list[int], steps: _Preprocessing) -> list[ir.Node]:
    """A chain from the pixels, with only the nodes that do something. It computes in float32."""
    nodes: list[ir.Node] = []

    def append(op: str, role: str, constant: Array | None = None, **attributes: Any) -> None:
        name = editor.fresh_node_name(f"preprocessing/{role}")
        inputs = [nodes[-1].outputs[0] if nodes else pixels]
        if constant is not None:
            tensor = to_tensor(constant)
            weight = ir.val(editor.fresh_value_name(name), tensor.dtype, constant.shape, const_value=tensor)
            editor.model.graph.register_initializer(weight)
            inputs.append(weight)
        nodes.append(ir.node(op, inputs, attributes, name=name))
        nodes[-1].outputs[0].name = editor.fresh_value_name(f"{name}.out")

    if steps.pixel_type != np.float32:
        append("Cast", "to_float", to=ir.DataType.FLOAT)
    if order != sorted(order):
        append("Transpose", "layout", perm=order)
    if steps.channel_order is not None:
        axis = len(order) + steps.model_channel_axis
        append("Gather", "channel_order", np.array(steps.channel_order, np.int64), axis=axis)
    if np.any(steps.mean != 0):
        append("Sub", "mean", steps.mean)
    if np.any(steps.scale != 1):
        append("Div", "scale", steps.scale)
    if steps.model_type != np.float32:
        append("Cast", "to_model_type", to=ir.DataType.from_numpy(steps.model_type))
    return nodes
