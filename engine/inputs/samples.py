"""A set of samples: the files and folders in a folder, or the lines of a text file."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.inputs.text_samples import TextEncoder, read_lines
from onnxscope.engine.inputs.warning_tally import WarningTally
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import AUDIO_SUFFIXES, LINES_SUFFIX, InputInfo, InputOptions, samples_among

Sample = tuple[str, Feeds]  # with its name

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a line of text in a set of samples."""

    name: str
    path: Path
    line: str | None = None

    @property
    def is_text_or_audio(self) -> bool:
        return self.line is not None or self.path.suffix.lower() in AUDIO_SUFFIXES


class Samples(ABC):
    """Samples for one model. Each is made when it is asked for, so that a large set takes no memory."""

    max_per_entry = 1

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries

    @abstractmethod
    def samples_of(self, entry: Entry) -> list[Sample]:
        """The samples that come from one entry."""

    def __iter__(self) -> Iterator[Sample]:
        """Each sample with its name. The warnings about them are summed up at the end."""
        tally = WarningTally()
        try:
            for entry in self.entries:
                with tally.collecting():
                    samples = self.samples_of(entry)
                yield from samples
        finally:
            for warning in tally.summary:
                _log.warning(warning)


class SampleSet(Samples):
    """Samples of which each entry holds one."""

    def __init__(self, model: ir.Model, model_path: Path, source: Path, options: InputOptions) -> None:
        """`options` hold for every sample. Text is tokenized with the tokenizer.json beside `model_path`."""
        super().__init__(entries_in(source))
        self._model = model
        self._options = options
        first = self.entries[0]
        self._encoder = None if first.line is None else TextEncoder(model, model_path, first.path, options)

    def samples_of(self, entry: Entry) -> list[Sample]:
        options = self._options
        if entry.line is None or self._encoder is None:
            feeds = make_feeds(self._model, replace(options, sources=(*options.sources, str(entry.path))))
        else:
            feeds = make_feeds(self._model, options, self._encoder.arrays(entry.line))
        infos = (replace(info, generated=False) if _is_determined(info, feeds) else info for info in feeds.infos)
        return [(entry.name, replace(feeds, infos=tuple(infos)))]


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


def _is_determined(info: InputInfo, feeds: Feeds) -> bool:
    """Whether a generated input is no noise: an empty KV cache, or the flag which says that it is empty."""
    return 0 in info.shape or ("use_cache" in info.name and any(0 in other.shape for other in feeds.infos))


def entries_in(source: Path) -> list[Entry]:
    """The entries of a folder or a text file, of which there is at least one."""
    if source.suffix.lower() == LINES_SUFFIX and not source.is_dir():
        return _lines_of([source])
    try:
        paths = samples_among(list(source.iterdir()))
    except OSError as error:
        raise UsageError(f"{source}: {error.strerror}.") from error
    if not paths:
        raise UsageError(
            f"{source} holds no samples, which are arrays, images, audio, tables, raw files, lines of text or folders."
        )
    if all(path.suffix.lower() == LINES_SUFFIX and not path.is_dir() for path in paths):
        return _lines_of(paths)
    return [Entry(path.name, path) for path in paths]


def _lines_of(paths: Sequence[Path]) -> list[Entry]:
    return [Entry(f"{path.name}:{number}", path, line) for path in paths for number, line in read_lines(path)]
