"""What to feed a model, and what it was fed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.records.text import format_shape, format_tensor

ChannelOrder = Literal["rgb", "bgr"]
ARRAY_SUFFIXES = (".npy", ".npz", ".pb")
IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MOST_AXES = 64  # NumPy's


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    sources: tuple[str, ...] = ()  # F.npz, PICTURE, DIR, NAME=FILE or NAME=VALUE
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    # A picture's values are (pixel − mean) / scale, with pixels from 0 to 255. The default gives floats from 0 to 1.
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    channel_order: ChannelOrder = "rgb"


@dataclass(frozen=True)
class InputInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]
    declared_shape: Shape | None
    generated: bool
    source: str  # where the values came from, or how they were generated
    assumed: tuple[str, ...] = ()  # the defaults taken for dynamic dimensions, as "batch=1"

    def describe_shape(self) -> str:
        dynamic = sum(not isinstance(dim, int) for dim in self.declared_shape or ())
        remark = " (default)" if len(self.assumed) == dynamic else " (partly default)"
        return format_shape(self.shape) + remark * bool(self.assumed)

    def describe(self) -> str:
        origin = f"generated: {self.source}" if self.generated else f"from {self.source}"
        assumed = f"; assumed {', '.join(self.assumed)}" if self.assumed else ""
        return f"{self.name}: {format_tensor(self.dtype, self.shape)} ({origin}{assumed})"


def parse_shape(text: str) -> tuple[int, ...]:
    """Read 1x3x224x224, 1,3,224,224 or [1, 3, 224, 224]; `scalar` and [] have no dimensions."""
    body = text.strip().strip("[]()").lower().replace("×", ",").replace("x", ",").removesuffix(",")
    if body.strip() in ("", "scalar"):
        return ()
    sizes = [size.strip() for size in body.split(",")]
    if len(sizes) > _MOST_AXES or not all(size.isascii() and size.isdigit() and len(size) < 19 for size in sizes):
        raise UsageError(f"'{text}' is not a shape. Write whole sizes, as in 1x3x224x224.")
    return tuple(map(int, sizes))


def parse_size(name: str, text: str) -> int:
    if not (text.isascii() and text.strip(" \t").isdigit() and len(text) < 19):
        raise UsageError(f"The dimension '{name}' takes a whole size, not '{text}'.")
    return int(text)


def parse_numbers(name: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.strip().strip("[]()").replace(",", " ").split()))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"The {name} takes a number, or one for each channel as in 123.7,116.3,103.5, not '{text}'.")
    return numbers


def parse_sweep(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name.strip() or not sizes.replace(",", " ").split():
        raise UsageError(f"A sweep takes a dimension and its sizes, as in batch=1,2,4, not '{text}'.")
    return name, list(dict.fromkeys(parse_size(name, size) for size in sizes.replace(",", " ").split()))


def dynamic_axes(inputs: Sequence[InputInfo]) -> dict[tuple[str, int], str]:
    """Each is called by its name, or else INPUT:AXIS."""
    return {
        (each.name, axis): dim or f"{each.name}:{axis}"
        for each in inputs
        for axis, dim in enumerate(each.declared_shape or ())
        if not isinstance(dim, int)
    }


def find_dimension(inputs: Sequence[InputInfo], wanted: str) -> str:
    names = dynamic_axes(inputs)
    for (owner, axis), name in names.items():
        if wanted == name or wanted.strip() in (name, f"{owner}:{axis}"):
            return name
    known = ", ".join(dict.fromkeys(names.values())) or "none"
    raise UsageError(f"The inputs have no dynamic dimension '{wanted}'. They have: {known}.")


def is_sample(path: Path) -> bool:
    """Whether it can stand for one whole set of inputs."""
    return not path.name.startswith(".") and (path.suffix.lower() in (".npz", *IMAGE_SUFFIXES) or path.is_dir())
