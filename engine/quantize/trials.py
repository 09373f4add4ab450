"""Builds and measures the candidates of one search, each only once."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxscope.engine.backends.base import Session
from onnxscope.engine.graph.values import constant_of, is_op, name_of
from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.passes.growth import OriginalSize
from onnxscope.engine.passes.history import Step
from onnxscope.engine.passes.quantize.calibration import Calibration, Grid
from onnxscope.engine.profile.comparison import paired_change
from onnxscope.engine.quantize.judge import Judge
from onnxscope.engine.quantize.plans import Planner
from onnxscope.engine.quantize.timing import median_ratio, speed_up_of, time_pairs, time_shares, without_interruptions
from onnxscope.engine.quantize.units import Assignment, Unit, layer_precisions
from onnxscope.engine.records.comparisons import Change
from onnxscope.engine.records.quantization import Candidate, Precision
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.records.steps import PassChoice

_MIN_PAIRS = 5
_MIN_FINAL_PAIRS = 16
_FINAL_TIME_FACTOR = 4
# A second timing that takes at most this long is done however late it is.
_BRIEF_SECONDS = 3.0


def fewest_runs(calibration: int, searched: int, held_out: int) -> int:
    """How often even the shortest search runs a model, given the number of samples of each kind."""
    # Calibration goes through its samples twice, and all else runs the original and a candidate.
    return 2 * (calibration + searched + _MIN_PAIRS + held_out)


@dataclass(eq=False)
class Trial:
    """A measured candidate, with what the search needs to know about it."""

    assignment: Assignment
    choices: tuple[PassChoice, ...]
    time_ratio: float  # its latency over the original's
    pairs: tuple[list[float], list[float]]  # the original's latencies and its own, from the latest timing
    size_bytes: int
    accuracy: tuple[Accuracy, ...]
    guide: Accuracy  # by the metric that the error is estimated in
    ranges: dict[str, tuple[float, float]]
    time_shares: dict[Unit, float] | None = None
    held_out: tuple[Accuracy, ...] = ()
    latency_change: Change | None = None  # once it has come up for a second, longer timing

    @property
    def passed(self) -> bool:
        return all(each.passed for each in (*self.accuracy, *self.held_out))

    def candidate(self, preparation: Sequence[PassChoice], units: Sequence[Unit], original_ms: float) -> Candidate:
        counts = Counter(precision for _, precision in layer_precisions(units, self.assignment))
        layers = {precision: counts[precision] for precision in reversed(Precision) if counts[precision]}
        steps = (*preparation, *self.choices)
        latency_ms = self.time_ratio * original_ms
        speed_up = speed_up_of(*self.pairs)
        return Candidate(
            steps, layers, latency_ms, speed_up, self.size_bytes, self.accuracy, self.held_out, self.ranges
        )


@dataclass
class Bench:
    """The float step that candidates are made of, and the samples and the backend that they are measured on."""

    base: Step
    calibration: Calibration
    planner: Planner
    judge: Judge
    samples: Sequence[Sample]  # never the held-out ones
    timed: Sample
    guide: Requirement
    timing_seconds: float  # for each candidate
    timing_deadline: float  # on the clock of time.perf_counter

    def measure(self, assignment: Assignment, is_worth_profiling: Callable[[float], bool] = lambda _: False) -> Trial:
        """Measures accuracy, latency and size, and each unit's time too if the ratio of latencies asks for that."""
        choices = self.planner.choices(assignment)
        step, session = self._open(choices)
        requirements = self.planner.budget.requirements
        measured = list(dict.fromkeys([*requirements, self.guide]))
        accuracy = self.judge.measure(step.program, session, self.samples, measured)
        pairs = time_pairs(self.judge.session, session, self.timed[1], self.timing_seconds, _MIN_PAIRS)
        ratio = median_ratio(*without_interruptions(*pairs))
        return Trial(
            assignment,
            choices,
            ratio,
            pairs,
            OriginalSize(step.model).bytes,
            accuracy[: len(requirements)],
            accuracy[measured.index(self.guide)],
            self._ranges(step),
            time_shares(session, self.timed[1], self.planner.units) if is_worth_profiling(ratio) else None,
        )

    def probe(self, assignment: Assignment, samples: Sequence[Sample]) -> float:
        """The error of a model that is no candidate."""
        step, session = self._open(self.planner.choices(assignment))
        return self.judge.measure(step.program, session, samples, [self.guide])[0].loss

    def check(self, trial: Trial, held_out: Sequence[Sample]) -> None:
        """Measures a candidate on the held-out samples. Each of its steps must pass, as each gets a verdict."""
        for count in range(len(trial.choices), 0, -1):
            step, session = self._open(trial.choices[:count])
            accuracy = self.judge.measure(step.program, session, held_out, self.planner.budget.requirements)
            if count == len(trial.choices) or not all(each.passed for each in accuracy):
                trial.held_out = accuracy
            if not trial.passed:
                return

    def time_again(self, trial: Trial) -> Change:
        """Times a winner anew and for longer, as it may have won by luck. Without the time, its first timing stands."""
        if trial.latency_change is None:
            if self._has_time_for_final_pairs(trial):
                _, session = self._open(trial.choices)
                seconds = _FINAL_TIME_FACTOR * self.timing_seconds
                trial.pairs = time_pairs(self.judge.session, session, self.timed[1], seconds, _MIN_FINAL_PAIRS)
            before, after = without_interruptions(*trial.pairs)
            trial.time_ratio = median_ratio(before, after)
            trial.latency_change = paired_change(before, after)
        return trial.latency_change

    def _has_time_for_final_pairs(self, trial: Trial) -> bool:
        seconds = _MIN_FINAL_PAIRS * sum(map(min, trial.pairs)) / 1000
        return seconds <= max(self.timing_deadline - time.perf_counter(), _BRIEF_SECONDS)

    def _open(self, choices: Sequence[PassChoice]) -> tuple[Step, Session]:
        step = self.base
        for choice in choices:
            # With a limit, a pass prints no log.
            step = step.then(choice, limit=sys.maxsize, calibration=self.calibration)
        return step, self.judge.backend.open(step.program)

    def _ranges(self, step: Step) -> dict[str, tuple[float, float]]:
        """The range of each calibrated tensor that the step quantizes, as its Q and DQ nodes have it."""
        ranges = {}
        for node in step.model.graph:
            if not is_op(node, "QuantizeLinear") or len(node.inputs) < 3:
                continue
            scale = constant_of(node.inputs[1])
            zero_point = constant_of(node.inputs[2])
            dequantized = [each.outputs[0] for each in node.outputs[0].consumers()]
            for name in map(name_of, [node.inputs[0], *dequantized]):
                if name in self.calibration.tensors and scale is not None and zero_point is not None:
                    grid = Grid(float(scale.flat[0]), int(zero_point.flat[0]))
                    ranges[name] = (grid.low, grid.high)
        return ranges
