"""Turns an image into the tensor that an image-shaped input takes."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.image_axes import image_axes
from onnxscope.engine.graph.value_types import DeclaredValue, TensorType
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.image_files import MAX_16_BITS, read_pixels
from onnxscope.engine.inputs.layouts import wanted_shape
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import IMAGE_SUFFIXES, InputOptions
from onnxscope.engine.text.wording import format_shape

_log = logging.getLogger("onnxscope")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def takes_images(wanted: DeclaredValue) -> bool:
    """Whether an image fits the input's type and shape."""
    holds_pixels = wanted.holds_floats or wanted.type in (TensorType(ir.DataType.UINT8), TensorType(ir.DataType.UINT16))
    return holds_pixels and image_axes(wanted.shape) is not None


def read_image(path: Path, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
    """An image as the input's tensor, and how that was made.

    Dynamic sides keep the image's size, unless the options set them.
    """
    dims = [dim or None for dim in wanted_shape(wanted, options) or ()]
    axes = image_axes(dims)
    if axes is None:
        raise UsageError(
            f"{path} is an image, and the input '{wanted.name}' takes {format_shape(wanted.shape)}, "
            "which has no axis of 1, 3 or 4 channels beside a height and a width."
        )
    sizes = [dim if isinstance(dim, int) else None for dim in dims]
    image = read_pixels(path, sizes[axes.channels] or 3)
    own_height, own_width, channels = image.values.shape
    height = sizes[axes.height] or own_height
    width = sizes[axes.width] or own_width
    batches = [size or 1 for size in sizes[:-3]]
    MEMORY.check(math.prod(batches) * height * width * 16, f"{path} as the input '{wanted.name}' takes", UsageError)

    pixels = image.resized(height, width)
    if image.bits == 16:
        pixels = _in_range_of(wanted, pixels, path, options)
    if options.channel_order == "bgr" and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    values, formula = _normalized(pixels, wanted, options)
    takes_integers = isinstance(wanted.type, TensorType) and wanted.type.element.is_integer()
    if takes_integers and not np.array_equal(values.astype(np.int64).astype(wanted.dtype), values):
        raise UsageError(
            f"{path} becomes {formula}, which does not fit {wanted.type}. Choose a mean and a scale that do."
        )
    values = np.moveaxis(values, -1, axes.channels)

    origin = [str(path)]
    if image.bits == 16:
        origin.append("16 bits")
    if (height, width) != (own_height, own_width):
        origin.append(f"stretched from {own_height}×{own_width}")
    origin.append("grey" if channels == 1 else options.channel_order.upper())
    origin.append(formula)
    return np.broadcast_to(values, (*batches, *values.shape)).copy(), ", ".join(origin)


def _in_range_of(wanted: DeclaredValue, pixels: Array, path: Path, options: InputOptions) -> Array:
    """16-bit pixels as the input takes them: whole for wide integers, and else from 0 to 255, as any image's."""
    narrowed = pixels.astype(np.float64) / (MAX_16_BITS / 255)
    if wanted.holds_floats:
        if max((*options.mean, *options.scale), default=0) > 256:
            _log.warning("Pixels run from 0 to 255 at any depth. Divide a mean and a scale for 16 bits by 257.")
        return narrowed
    if wanted.dtype is not None and wanted.dtype.itemsize > 1:
        return np.rint(pixels)
    _log.warning("%s has 16 bits a channel, which are rounded to the 8 that '%s' takes.", path, wanted.name)
    return np.rint(narrowed)


def _normalized(pixels: Array, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
    """(pixels − mean) / scale, and that formula in words."""
    default_scale = 255 if wanted.holds_floats else 1
    mean = options.mean or (0,)
    scale = options.scale or (default_scale,)
    for name, numbers in (("mean", mean), ("scale", scale)):
        if len(numbers) not in (1, pixels.shape[-1]) or not np.isfinite(numbers).all():
            raise UsageError(f"The {name} takes one number, or one for each of the {pixels.shape[-1]} channels.")
    if not all(scale):
        raise UsageError("Pixels are divided by the scale, so it cannot be 0.")
    if wanted.holds_floats and not options.mean and not options.scale:
        _log.warning(
            "Pixels were scaled to run from 0 to 1. If the model takes another range, its results and any measured "
            "accuracy are wrong. Set --mean and --scale, or set them under Inputs in the window."
        )
    if options.mean and 0 < max(mean) < 1:
        _log.warning("Pixels run from 0 to 255. If the mean and the scale are for 0 to 1, multiply both by 255.")
    values = (pixels - np.array(mean, np.float32)) / np.array(scale, np.float32)
    return values, f"(pixel − {_written(mean)}) / {_written(scale)}, from {values.min():.3g} to {values.max():.3g}"


def _written(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
