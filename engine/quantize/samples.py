"""Splits samples into those for calibration and the search, and those that are held out to judge the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from onnxscope.engine.graph.values import content_key, name_of
from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.inputs.samples import Sample, Samples, split_samples
from onnxscope.engine.inputs.warning_tally import WarningTally
from onnxscope.engine.ops.program import tensors_in
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.language import ENCODED_INPUTS
from onnxscope.engine.text.wording import counted, listed

_Item = TypeVar("_Item")

# More samples hardly change a range, and make every measurement slower.
MAX_SAMPLES = 256
MIN_SAMPLES = 32
_MAX_SAMPLE_BYTES = 2**30
_HELD_OUT_EVERY = 4
_GENERATED_SAMPLES = 8
_DECODER_REMEDY = (
    "Keep this decoder in its model's folder, and give the encoder's samples: a folder of audio files, or a .txt file "
    "of lines. Decoding those makes all of its inputs."
)


@dataclass(frozen=True, eq=False)
class SplitSamples:
    """Samples in memory, no two of which are equal."""

    calibration: tuple[Sample, ...]
    held_out: tuple[Sample, ...]  # empty only if there is just one sample
    # These four count files or lines, of which each gives a decoder several samples.
    found: int  # before duplicates and those beyond the limit were left out
    entries: int
    held_out_entries: int
    duplicates: int = 0
    reading_warnings: tuple[str, ...] = ()  # about their files, such as an image's scale

    @property
    def all(self) -> tuple[Sample, ...]:
        return (*self.calibration, *self.held_out)

    @property
    def judged(self) -> tuple[Sample, ...]:
        """Those that a calibrated model's verdict comes from."""
        return self.held_out or self.calibration

    @property
    def generated_inputs(self) -> list[str]:
        """The names of the inputs whose values are made up."""
        return list(dict.fromkeys(info.name for _, feeds in self.all for info in feeds.infos if info.generated))

    @property
    def warnings(self) -> list[str]:
        """Why accuracy on these samples may say little about real use."""
        warnings = []
        if self.generated_inputs:
            is_decoder = any(info.name in ENCODED_INPUTS for info in self.all[0][1].infos)
            remedy = _DECODER_REMEDY if is_decoder else "Give a folder of real samples."
            warnings.append(
                f"The values of {listed(self.generated_inputs)} are generated, so the ranges and the accuracy say "
                f"little about real inputs. {remedy}"
            )
        elif not self.held_out:
            warnings.append(
                "There is only one sample, so none is held out, and the accuracy is that on the calibration sample. "
                f"Give a folder of at least {MIN_SAMPLES} samples."
            )
        elif self.entries < MIN_SAMPLES:
            warnings.append(
                f"There are too few samples for a reliable result: {self.entries}, of which {self.held_out_entries} "
                f"held out. Give at least {MIN_SAMPLES}."
            )
        if self.duplicates:
            warnings.append(f"{counted(self.duplicates, 'sample')} that repeated another had to be left out.")
        return [*warnings, *self.reading_warnings]


def read_samples(
    model: ir.Model,
    open_set: Callable[[Path, InputOptions], Samples],
    options: InputOptions,
    current: Callable[[], Feeds],
) -> SplitSamples:
    """The samples that the options name. Without any, `current` gives the only one, or the shapes to generate at."""
    source, others = split_samples(options, {name_of(value) for value in model.graph.inputs})
    tally = WarningTally()
    with tally.collecting():
        samples = _generate(model, options, current()) if source is None else _read(open_set(source, others))
    return replace(samples, reading_warnings=tally.summary)


def _read(found: Samples) -> SplitSamples:
    first = found.samples_of(found.entries[0])
    # A decoder's steps share the encoder's output.
    tensors = {id(tensor): tensor for _, feeds in first for tensor in tensors_in(list(feeds.values))}
    entry_bytes = sum(tensor.nbytes for tensor in tensors.values())
    count = min(MAX_SAMPLES // found.max_per_entry, max(_MAX_SAMPLE_BYTES // max(entry_bytes, 1), _HELD_OUT_EVERY))
    groups = [group for group in (first, *map(found.samples_of, spread(found.entries, count)[1:])) if group]
    if not groups:
        raise UsageError("The text of every sample ends at its first token, so this file never runs. Give others.")
    return _split(groups, len(found.entries))


def _generate(model: ir.Model, options: InputOptions, first: Feeds) -> SplitSamples:
    if not all(info.generated for info in first.infos):
        return _split([[("", first)]], 1)
    shapes = {info.name: info.shape for info in first.infos}
    seeds = range(options.seed, options.seed + _GENERATED_SAMPLES)
    generated = [[(f"seed {seed}", make_feeds(model, InputOptions(shapes=shapes, seed=seed)))] for seed in seeds]
    return replace(_split(generated, len(generated)), duplicates=0)


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count` items from all over the sequence, since a folder is often sorted by class."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _split(groups: Sequence[Sequence[Sample]], found: int) -> SplitSamples:
    """Holds out whole groups, each of which is the samples of one entry, such as a decoder's steps on one clip."""
    # A copy of a calibration sample must not be among the held-out ones.
    by_content: dict[object, Sequence[Sample]] = {}
    for group in groups:
        _, feeds = group[0]
        by_content.setdefault(tuple(map(content_key, tensors_in(list(feeds.values)))), group)
    distinct = list(by_content.values())
    every = max(min(_HELD_OUT_EVERY, len(distinct)), 2)
    calibration = [group for number, group in enumerate(distinct, 1) if number % every]
    held_out = distinct[every - 1 :: every]
    return SplitSamples(
        _interleaved(calibration),
        _interleaved(held_out),
        found,
        len(distinct),
        len(held_out),
        len(groups) - len(distinct),
    )


def _interleaved(groups: Sequence[Sequence[Sample]]) -> tuple[Sample, ...]:
    """One sample of each group in turn, so that a spread of them never falls on the same step of every group."""
    return tuple(sample for turn in zip_longest(*groups) for sample in turn if sample is not None)
