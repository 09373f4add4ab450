"""What to feed a model, and what it was fed."""

import os
from collections.abc import Collection, Mapping, Sequence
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


def split_samples(options: InputOptions, input_names: Collection[str]) -> tuple[Path | None, InputOptions]:
    """The source that holds many samples, if one does, and the options that are left for every sample."""
    found = [source for source in options.sources if _holds_samples(Path(os.path.expanduser(source)), input_names)]
    if not found:
        return None, options
    for other in found[1:]:
        if other.lower().endswith(LINES_SUFFIX):
            raise UsageError(f"Both {found[0]} and {other} hold samples. Put all samples into one folder or file.")
    rest = tuple(source for source in options.sources if source != found[0])
    return Path(os.path.expanduser(found[0])), replace(options, sources=rest)


def _holds_samples(path: Path, input_names: Collection[str]) -> bool:
    """Whether a path is lines of text or a folder of samples, and not one set of inputs with a file for each."""
    if not os.path.isdir(path):
        is_named = any(str(path).startswith(f"{name}=") for name in input_names)
        return path.suffix.lower() == LINES_SUFFIX and not is_named
    files = list(path.glob("*"))
    # On other systems' disks and in archives, macOS leaves a hidden ._NAME beside each file.
    listed = [file for file in files if not file.name.startswith("._")]
    arrays = [file for file in listed if file.suffix.lower() in (".npy", ".pb")]
    if arrays:
        return _are_samples(arrays, input_names)
    return any(sample.stem not in input_names or sample.is_dir() for sample in samples_among(files))


def _are_samples(arrays: Sequence[Path], input_names: Collection[str]) -> bool:
    """Whether array files are each a sample for a model's only input, and not one input with what goes with it."""
    is_one_set = any(file.stem in input_names or file.stem.startswith("output_") for file in arrays)
    return len(input_names) == 1 and len(arrays) > 1 and not is_one_set
