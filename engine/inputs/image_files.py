"""Decodes an image file at its full depth."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from onnxscope.engine.graph.file_kinds import kind_by_content
from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError

MAX_16_BITS = 2**16 - 1

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA = (0.299, 0.587, 0.114)
# Pillow keeps the high byte of a 16-bit colour. Told the opposite byte order, it keeps the low one.
_OPPOSITE_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B"}
_SEPARATE_PLANES = 2
_DAMAGE = (Image.DecompressionBombError, EOFError, OSError, SyntaxError, TypeError, ValueError)


@dataclass(frozen=True)
class Pixels:
    """An upright image as height × width × channels."""

    values: Array
    bits: int  # 8 or 16

    def resized(self, height: int, width: int) -> Array:
        """The values, stretched bilinearly."""
        if self.bits == 8:
            grey_or_colour = self.values[..., 0] if self.values.shape[-1] == 1 else self.values
            return _resized(grey_or_colour, height, width).reshape(height, width, -1)
        planes = np.moveaxis(self.values.astype(np.float32), -1, 0)
        return np.stack([_resized(plane, height, width) for plane in planes], axis=-1)


def read_pixels(path: Path, channels: int) -> Pixels:
    """Reads an image as grey, RGB or RGBA, for 1, 3 or 4 channels."""
    with reading(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file, formats=_FORMATS)
            MEMORY.check(image.width * image.height * 8, f"{path} unpacks to", UsageError)
            if not _is_deep(image):
                converted = ImageOps.exif_transpose(image).convert(_MODES[channels])
                return Pixels(np.atleast_3d(np.asarray(converted)), 8)
            MEMORY.check(image.width * image.height * 64, f"{path} unpacks to", UsageError)
            return Pixels(_with_channels(np.atleast_3d(_deep_values(image, file)), channels), 16)
        except UnidentifiedImageError as error:
            kind = kind_by_content(file)
            looks_like = f" It starts as {kind.description}." if kind else ""
            raise UsageError(f"{path} is damaged, or is none of: {', '.join(_FORMATS)}.{looks_like}") from error
        except _DAMAGE as error:
            raise UsageError(f"{path} cannot be read as an image: {str(error).rstrip('.')}.") from error


def _resized(values: Array, height: int, width: int) -> Array:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR))


def _decoder_arguments(image: ImageFile.ImageFile) -> tuple[object, ...]:
    """The arguments of the image's decoder. The first is the layout of the stored pixels, such as "RGB;16B"."""
    arguments = image.tile[0].args if image.tile else None
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether the file has more than 8 bits a channel."""
    if image.mode == "F" or image.mode.startswith("I"):
        return True
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return bool(np.max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1)) > 8)
    if image.format == "PPM":
        return _ppm_maximum(image) > 255
    return image.format == "PNG" and ";16" in str(_decoder_arguments(image)[0])


def _ppm_maximum(image: ImageFile.ImageFile) -> int:
    maximum = _decoder_arguments(image)[-1]
    return maximum if isinstance(maximum, int) else 255


def _deep_values(image: ImageFile.ImageFile, file: BinaryIO) -> Array:
    """The values of an image of more than 8 bits a channel, from 0 to 65,535."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return np.asarray(ImageOps.exif_transpose(image))
    if image.mode in ("I", "F"):
        raise ValueError("its signed or 32-bit pixels have no known range. Save them with numpy.save")
    if image.tile[0].codec_name == "ppm":
        file.seek(image.tile[0].offset)
        stored = np.frombuffer(file.read(image.height * image.width * 6), ">u2").reshape(image.height, image.width, 3)
        return np.asarray(np.rint(stored * (MAX_16_BITS / _ppm_maximum(image))))

    mode, _, order = str(_decoder_arguments(image)[0]).partition(";")
    is_tiff = isinstance(image, TiffImagePlugin.TiffImageFile)
    is_planar = is_tiff and image.getexif().get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    if mode not in ("RGB", "RGBA") or order not in _OPPOSITE_ORDER or is_planar:
        raise ValueError("its kind of 16-bit pixel would be rounded to 8 bits. Save it as grey, RGB or RGBA PNG")
    high_bytes = np.asarray(ImageOps.exif_transpose(image))
    again = Image.open(file, formats=_FORMATS)
    opposite = f"{mode};{_OPPOSITE_ORDER[order]}"
    again.tile = [
        tile._replace(args=(opposite, *tile.args[1:]) if isinstance(tile.args, tuple) else opposite)
        for tile in again.tile
    ]
    low_bytes = np.asarray(ImageOps.exif_transpose(again))
    return np.asarray(high_bytes.astype(np.uint16) * 256 + low_bytes)


def _with_channels(values: Array, channels: int) -> Array:
    """Converts 16-bit values between grey, RGB and RGBA, as Pillow does for 8 bits."""
    if values.shape[-1] == channels:
        return values
    if channels == 1:
        return np.atleast_3d(values[..., :3] @ _LUMA)
    colours = np.broadcast_to(values[..., :3], (*values.shape[:2], 3))
    return colours if channels == 3 else np.dstack([colours, np.full(values.shape[:2], MAX_16_BITS)])
