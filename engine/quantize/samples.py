"""Splits samples into those for calibration and the search, and those that are held out to judge the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from onnxscope.engine.graph.values import content_key, name_of
from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.inputs.samples import SampleSet, split_samples
from onnxscope.engine.inputs.warning_tally import WarningTally
from onnxscope.engine.ops.program import tensors_in
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.text.wording import counted, listed

_Item = TypeVar("_Item")
Sample = tuple[str, Feeds]  # with its name

# More samples hardly change a range, and make every measurement slower.
MAX_SAMPLES = 256
MIN_SAMPLES = 32
_MAX_SAMPLE_BYTES = 2**30
_HELD_OUT_EVERY = 4
_GENERATED_SAMPLES = 8


@dataclass(frozen=True, eq=False)
class SplitSamples:
    """Samples in memory, no two of which are equal."""

    calibration: tuple[Sample, ...]
    held_out: tuple[Sample, ...]  # empty only if there is just one sample
    found: int  # before duplicates and those beyond the limit were left out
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
            warnings.append(
                f"The values of {listed(self.generated_inputs)} are generated, so the ranges and the accuracy say "
                "little about real inputs. Give a folder of real samples."
            )
        elif not self.held_out:
            warnings.append(
                "There is only one sample, so none is held out, and the accuracy is that on the calibration sample. "
                f"Give a folder of at least {MIN_SAMPLES} samples."
            )
        elif len(self.all) < MIN_SAMPLES:
            warnings.append(
                f"There are too few samples for a reliable result: {len(self.all)}, of which {len(self.held_out)} "
                f"held out. Give at least {MIN_SAMPLES}."
            )
        if self.duplicates:
            warnings.append(f"{counted(self.duplicates, 'sample')} that repeated another had to be left out.")
        return [*warnings, *self.reading_warnings]


def read_samples(
    model: ir.Model, model_path: Path, options: InputOptions, current: Callable[[], Feeds]
) -> SplitSamples:
    """The samples that the options name. Without any, `current` gives the only one, or the shapes to generate at."""
    tally = WarningTally()
    with tally.collecting():
        samples = _read_or_generate(model, model_path, options, current)
    return replace(samples, reading_warnings=tally.summary)


def _read_or_generate(
    model: ir.Model, model_path: Path, options: InputOptions, current: Callable[[], Feeds]
) -> SplitSamples:
    source, others = split_samples(options, {name_of(value) for value in model.graph.inputs})
    if source is not None:
        found = SampleSet(model, model_path, source, others)
        sample_bytes = sum(tensor.nbytes for tensor in tensors_in(list(found.feeds(0).values)))
        count = min(MAX_SAMPLES, max(_MAX_SAMPLE_BYTES // max(sample_bytes, 1), _HELD_OUT_EVERY))
        names = found.names
        return _split([(names[index], found.feeds(index)) for index in spread(range(len(found)), count)], len(found))
    first = current()
    if not all(info.generated for info in first.infos):
        return _split([("", first)], 1)
    shapes = {info.name: info.shape for info in first.infos}
    seeds = range(options.seed, options.seed + _GENERATED_SAMPLES)
    generated = [(f"seed {seed}", make_feeds(model, InputOptions(shapes=shapes, seed=seed))) for seed in seeds]
    return replace(_split(generated, len(generated)), duplicates=0)


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count` items from all over the sequence, since a folder is often sorted by class."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _split(samples: Sequence[Sample], found: int) -> SplitSamples:
    # A copy of a calibration sample must not be among the held-out ones.
    by_content: dict[object, Sample] = {}
    for name, feeds in samples:
        by_content.setdefault(tuple(map(content_key, tensors_in(list(feeds.values)))), (name, feeds))
    distinct = list(by_content.values())
    every = max(min(_HELD_OUT_EVERY, len(distinct)), 2)
    calibration = tuple(sample for number, sample in enumerate(distinct, 1) if number % every)
    return SplitSamples(calibration, tuple(distinct[every - 1 :: every]), found, len(samples) - len(distinct))
