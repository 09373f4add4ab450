"""What to feed a model, and what it was fed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Shape

ChannelOrder = Literal["rgb", "bgr"]
ARRAY_SUFFIXES = (".npy", ".npz", ".pb")
IMAGE_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
AUDIO_SUFFIXES = (".flac", ".wav")
RAW_SUFFIXES = (".bin", ".raw")
TEXT_SUFFIXES = (".csv", ".json", ".tsv")
LINES_SUFFIX = ".txt"  # of a file with a sample on each line
INPUT_SUFFIXES = (*ARRAY_SUFFIXES, *IMAGE_SUFFIXES, *AUDIO_SUFFIXES, *RAW_SUFFIXES, *TEXT_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Where a model's inputs come from, and how missing ones are generated."""

    sources: tuple[str, ...] = ()  # F.npz, IMAGE, DIR, NAME=FILE or NAME=VALUE
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    # An image's values are (pixel − mean) / scale, with pixels from 0 to 255. The default gives floats from 0 to 1.
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    channel_order: ChannelOrder = "rgb"

    def with_samples(self, source: str) -> "InputOptions":
        """The options for a set of samples, which take the place of the files that these name."""
        return replace(self, sources=(source,))


@dataclass(frozen=True)
class InputInfo:
    """What one input was fed, without its values."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    declared_shape: Shape | None
    generated: bool
    source: str  # where the values came from, or how they were generated
    assumed: tuple[str, ...] = ()  # the defaults taken for dynamic dimensions, as "batch=1"


def dynamic_axes(inputs: Sequence[InputInfo]) -> dict[tuple[str, int], str]:
    """The name of each dynamic axis, by input and axis. One without a name is called INPUT:AXIS."""
    return {
        (each.name, axis): dim or f"{each.name}:{axis}"
        for each in inputs
        for axis, dim in enumerate(each.declared_shape or ())
        if not isinstance(dim, int)
    }


def find_dimension(inputs: Sequence[InputInfo], wanted: str) -> str:
    """The name of the dynamic dimension that the user means."""
    names = dynamic_axes(inputs)
    for (owner, axis), name in names.items():
        if wanted == name or wanted.strip() in (name, f"{owner}:{axis}"):
            return name
    known = ", ".join(dict.fromkeys(names.values())) or "none"
    raise UsageError(f"The inputs have no dynamic dimension '{wanted}'. They have: {known}.")


def main_files(files: Sequence[Path]) -> list[Path]:
    """Of a folder's files, those of the first kind that it has. The others are mostly labels and settings."""
    for suffixes in (ARRAY_SUFFIXES, IMAGE_SUFFIXES, AUDIO_SUFFIXES, RAW_SUFFIXES, TEXT_SUFFIXES):
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return found
    return []


def samples_among(paths: Sequence[Path]) -> list[Path]:
    """Of a folder's entries, those that each stand for one whole set of inputs."""
    visible = sorted(path for path in paths if not path.name.startswith("."))
    samples = [path for path in visible if path.suffix.lower() in (".npz", *IMAGE_SUFFIXES) or path.is_dir()]
    # Text comes last, since beside other files it is mostly their labels. A tokenizer may lie beside it.
    texts = [path for path in visible if path.suffix.lower() == LINES_SUFFIX]
    others = [path for path in visible if not (texts and path.name.startswith("tokenizer"))]
    return samples or main_files(others) or texts
