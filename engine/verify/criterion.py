"""Judges one model's outputs against another's over samples, by a tolerance, by requirements, or by both."""

import math
from dataclasses import dataclass

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.verify.metrics import compare_between_models
from onnxscope.engine.verify.requirements import AccuracyMeter, Outputs, without_cache


@dataclass(frozen=True)
class Criterion:
    """What two models' outputs must meet."""

    tolerance: float | None  # None where the requirements take its place
    requirements: tuple[Requirement, ...] = ()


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
        self._tolerance = criterion.tolerance
        self._meters = [AccuracyMeter(each) for each in criterion.requirements]
        self._worst_by_error: SampleErrors | None = None
        self._worst_by_metric: dict[Requirement, SampleErrors] = {}

    def add(self, sample: str, feeds: Feeds, got: Outputs, want: Outputs) -> None:
        self.samples += 1
        self.generated_inputs = self.generated_inputs or feeds.generated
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
            return compare_between_models(dict(got), dict(want), self._tolerance)
        got = {name: got[name] for name in without_cache(got)}
        want = {name: want[name] for name in without_cache(want)}
        return compare_between_models(got, want, math.inf)


def _severity(found: SampleErrors) -> tuple[bool, float]:
    """Orders samples from the best to the worst."""
    failed = not all(each.passed for each in found.errors)
    return failed, max((each.error for each in found.errors), default=0.0)
