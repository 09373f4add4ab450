"""Judges one model's outputs against another's over samples, by a tolerance, by requirements, or by both."""

import math
from dataclasses import dataclass

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.verify.metrics import compare_between_models, only_nan
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.requirements import AccuracyMeter, Outputs, without_cache


@dataclass(frozen=True)
class Criterion:
    """What two models' outputs must meet."""

    tolerance: float | None  # None where the requirements take its place
    requirements: tuple[Requirement, ...] = ()
    packing: Packing | None = None  # the reference's, whose small parts must meet the same


@dataclass(frozen=True)
class SampleErrors:
    """How the outputs on one sample compare with the reference's."""

    sample: str
    feeds: Feeds
    errors: tuple[OutputError, ...]


class Tally:
    """The verdict on the samples so far. It keeps the inputs of the worst ones, and no outputs."""

    def __init__(self, criterion: Criterion) -> None:
        self.samples = 0
        self.generated_inputs = False
        # The outputs in which the reference has given only NaN or nothing, so that a tolerance has checked nothing.
        self.blank_outputs: tuple[str, ...] = ()
        self._tolerance = criterion.tolerance
        self._packing = criterion.packing
        self._meters = [AccuracyMeter(each, criterion.packing) for each in criterion.requirements]
        self._worst_by_error: SampleErrors | None = None
        self._worst_by_metric: dict[Requirement, SampleErrors] = {}

    def add(self, sample: str, feeds: Feeds, got: Outputs, want: Outputs) -> None:
        self.samples += 1
        self.generated_inputs = self.generated_inputs or feeds.generated
        if self._tolerance is not None:
            blank = _blank_outputs(want)
            self.blank_outputs = tuple(name for name in blank if self.samples == 1 or name in self.blank_outputs)
        found = SampleErrors(sample, feeds, self._errors(got, want))
        if self._worst_by_error is None or _severity(found) > _severity(self._worst_by_error):
            self._worst_by_error = found
        for meter in self._meters:
            meter.add(got, want, sample)
            if meter.latest_is_worst:
                self._worst_by_metric[meter.requirement] = found

    @property
    def accuracy(self) -> tuple[Accuracy, ...]:
        return tuple(meter.result() for meter in self._meters)

    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.accuracy) and self._meets_the_tolerance

    @property
    def worst(self) -> SampleErrors:
        """The sample that does most harm to what was missed, or else to the first requirement."""
        assert self._worst_by_error is not None
        if not self._meters or not self._meets_the_tolerance:
            return self._worst_by_error
        deciding = min(self.accuracy, key=lambda each: each.passed)
        return self._worst_by_metric[deciding.requirement]

    @property
    def _meets_the_tolerance(self) -> bool:
        assert self._worst_by_error is not None
        return self._tolerance is None or all(each.passed for each in self._worst_by_error.errors)

    def _errors(self, got: Outputs, want: Outputs) -> tuple[OutputError, ...]:
        if self._tolerance is not None:
            return compare_between_models(dict(got), dict(want), self._tolerance, self._packing)
        return compare_between_models(without_cache(got), without_cache(want), math.inf, self._packing)


def _blank_outputs(outputs: Outputs) -> list[str]:
    """The outputs that are all NaN or empty, as a detector's are on noise. A KV cache may rightly be empty."""
    return [*only_nan(outputs), *(name for name, array in without_cache(outputs).items() if not array.size)]


def _severity(found: SampleErrors) -> tuple[bool, bool, float]:
    """Orders samples from the best to the worst. The worst are those that no tolerance would excuse."""
    failing = [each for each in found.errors if not each.passed]
    is_inexcusable = any(each.problem or not each.tolerance for each in failing)
    return is_inexcusable, bool(failing), max((each.error for each in found.errors), default=0.0)
