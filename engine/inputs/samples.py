"""A set of samples: the files and folders in a folder, or the lines of a text file."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.inputs.text_samples import TextEncoder, read_lines
from onnxscope.engine.inputs.warning_tally import WarningTally
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import LINES_SUFFIX, InputInfo, InputOptions, samples_among

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class _Entry:
    name: str
    path: Path
    line: str | None = None


class SampleSet:
    """Samples for one model. Each is read when it is asked for, so that a large set takes no memory."""

    def __init__(self, model: ir.Model, model_path: Path, source: Path, options: InputOptions) -> None:
        """`options` hold for every sample. Text is tokenized with the tokenizer.json beside `model_path`."""
        self._model = model
        self._options = options
        self._entries = _entries(source)
        first = self._entries[0]
        self._encoder = None if first.line is None else TextEncoder(model, model_path, first.path, options)

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[tuple[str, Feeds]]:
        """Each sample with its name. The warnings about them are summed up at the end."""
        tally = WarningTally()
        try:
            for index, entry in enumerate(self._entries):
                with tally.collecting():
                    feeds = self.feeds(index)
                yield entry.name, feeds
        finally:
            for warning in tally.summary:
                _log.warning(warning)

    def feeds(self, index: int) -> Feeds:
        entry = self._entries[index]
        options = self._options
        if entry.line is None or self._encoder is None:
            feeds = make_feeds(self._model, replace(options, sources=(*options.sources, str(entry.path))))
        else:
            feeds = make_feeds(self._model, options, self._encoder.arrays(entry.line))
        infos = (replace(info, generated=False) if _is_determined(info, feeds) else info for info in feeds.infos)
        return replace(feeds, infos=tuple(infos))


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


def _entries(source: Path) -> list[_Entry]:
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
    return [_Entry(path.name, path) for path in paths]


def _lines_of(paths: Sequence[Path]) -> list[_Entry]:
    return [_Entry(f"{path.name}:{number}", path, line) for path in paths for number, line in read_lines(path)]
