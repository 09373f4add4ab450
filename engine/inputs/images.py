"""Turns an image into the tensor that an image-shaped input takes."""

import logging
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from PIL import Image, ImageOps, UnidentifiedImageError

from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.value_types import DeclaredValue, TensorType
from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Dim
from onnxscope.engine.records.inputs import IMAGE_SUFFIXES, InputOptions
from onnxscope.engine.text.wording import format_shape

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class _Axes:
    """Where an input has its channels and sides, counted from the end. Any axes before these are batches."""

    channels: int
    height: int
    width: int


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def takes_images(wanted: DeclaredValue) -> bool:
    """Whether an image fits the input's type and shape."""
    return _axes_of(wanted.shape) is not None and (wanted.type == TensorType(ir.DataType.UINT8) or wanted.holds_floats)


def read_image(path: Path, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
    """An image as the input's tensor, and how that was made.

    Dynamic sides keep the image's size, unless the options set them.
    """
    declared = options.shapes.get(wanted.name, wanted.shape) or ()
    dims = [options.dims.get(dim, dim) if isinstance(dim, str) else dim or None for dim in declared]
    axes = _axes_of(dims)
    if axes is None:
        raise UsageError(
            f"{path} is an image, and the input '{wanted.name}' takes {format_shape(wanted.shape)}, "
            "which has no axis of 1, 3 or 4 channels beside a height and a width."
        )
    sizes = [dim if isinstance(dim, int) else None for dim in dims]
    image = _open(path, _MODES[sizes[axes.channels] or 3])
    height = sizes[axes.height] or image.height
    width = sizes[axes.width] or image.width
    batches = [size or 1 for size in sizes[:-3]]
    MEMORY.check(math.prod(batches) * height * width * 16, f"{path} as the input '{wanted.name}' takes", UsageError)

    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)
    channels = pixels.shape[-1]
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
    if (width, height) != image.size:
        origin.append(f"stretched from {image.height}×{image.width}")
    origin.append("grey" if channels == 1 else options.channel_order.upper())
    origin.append(formula)
    return np.broadcast_to(values, (*batches, *values.shape)).copy(), ", ".join(origin)


def _axes_of(shape: Sequence[Dim] | None) -> _Axes | None:
    """The image axes of a shape with its channels first or last. None if it has no such axes."""
    if shape is None or len(shape) < 3:
        return None
    first, _, last = shape[-3:]
    # In 1×H×3 the 1 is a batch or a side sooner than the 3 is a width.
    if last in _MODES and (first not in _MODES or (first == 1 and last != 1)):
        return _Axes(channels=-1, height=-3, width=-2)
    if first in _MODES or (len(shape) > 3 and not isinstance(first, int)):
        return _Axes(channels=-3, height=-2, width=-1)
    return None


def _open(path: Path, mode: str) -> Image.Image:
    """Reads an image, turned upright and converted to one of Pillow's modes."""
    with reading(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file, formats=_FORMATS)
            MEMORY.check(image.width * image.height * 8, f"{path} unpacks to", UsageError)
            upright = ImageOps.exif_transpose(image)
            if upright.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no known range. Save them with numpy.save")
            if upright.mode.startswith("I;16"):  # Pillow would clip these.
                upright = Image.fromarray(np.rint(np.asarray(upright) / 257).astype(np.uint8))
            return upright.convert(mode)
        except UnidentifiedImageError as error:
            raise UsageError(f"{path} is damaged, or is none of: {', '.join(_FORMATS)}.") from error
        except (Image.DecompressionBombError, EOFError, OSError, SyntaxError, TypeError, ValueError) as error:
            raise UsageError(f"{path} cannot be read as an image: {str(error).rstrip('.')}.") from error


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
    if options.mean and 0 < max(mean) < 1:
        _log.warning("Pixels run from 0 to 255. If the mean and the scale are for 0 to 1, multiply both by 255.")
    values = (pixels - np.array(mean, np.float32)) / np.array(scale, np.float32)
    return values, f"(pixel − {_written(mean)}) / {_written(scale)}, from {values.min():.3g} to {values.max():.3g}"


def _written(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
