"""Finds the fastest or the smallest mix of precisions that meets the requirements.

1. Each method is measured on the whole model. For latency, its profile says what it saves on each unit.
2. If the cheapest mix is not accurate enough, probes estimate each unit's error.
3. Savings and errors order the mixes on a path toward float32, and bisection finds the first that is accurate enough.
   If it ends at a cliff that the estimates missed, that unit's estimate is raised, and the mixes are ordered again.
4. The winner must pass on the held-out samples too, and should do so by a margin. Otherwise the search goes further
   along the path.
5. An embedding table costs no time, so a search for latency leaves it in float32. It is tried with 8 bits last.

Estimates only choose what to try. Every figure of a candidate is measured.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median

from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.quantize.samples import spread
from onnxscope.engine.quantize.sensitivity import estimate_errors
from onnxscope.engine.quantize.timing import time_savings, time_shares
from onnxscope.engine.quantize.tradeoff import Option, cheapest, path_to_float32
from onnxscope.engine.quantize.trials import Bench, Trial
from onnxscope.engine.quantize.units import Assignment, Unit, float_tables
from onnxscope.engine.records.errors import FallbackError, ModelError, ProviderUnusedError, UnsupportedError
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.quantization import Goal, Precision
from onnxscope.engine.records.requirements import Accuracy, loss_of
from onnxscope.engine.text.quantization import PRECISION_TITLES
from onnxscope.engine.text.wording import format_bytes

# The most promising come first, in case that time runs out.
_METHODS: dict[Goal, tuple[Precision, ...]] = {
    "latency": (Precision.STATIC_INT8, Precision.DYNAMIC_INT8, Precision.WEIGHTS_8, Precision.WEIGHTS_4),
    "size": (Precision.WEIGHTS_8, Precision.WEIGHTS_4, Precision.DYNAMIC_INT8),
}
# A method that is this much slower than float32 on the whole is unlikely to gain on any unit.
_MAX_PROFILED_RATIO = 1.25
_PROBE_SAMPLES = 6
# The share of the remaining time that probes may take.
_PROBING_SHARE = 0.5
# An estimate counts as wrong if the measured error is over this many times as large.
_MAX_SURPRISE = 4
# What stands in for an error that is infinite.
_LARGEST_ERROR = 1e30
# After a miss on the held-out samples, the next candidate may have a share of that one's error between these.
_MIN_TIGHTENING = 0.5
_MAX_TIGHTENING = 0.95
# A margin on the held-out samples is worth up to this factor in cost, even where it leaves no gain in speed.
_MAX_PRICE_OF_MARGIN = 1.5
# However noisy the timings, a candidate that takes more than this times as long is not as fast.
_MAX_TIE = 1.1
# An embedding table is worth another candidate if it takes this share of the model's bytes.
_MIN_TABLE_SHARE = 0.1
_REFUSALS = (ModelError, UnsupportedError, ProviderUnusedError, FallbackError)


class Search:
    """One search. `trials` holds every candidate that it has measured."""

    def __init__(self, bench: Bench, goal: Goal, deadline: float, progress: ReportProgress) -> None:
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.ran_out_of_time = False
        self._bench = bench
        self._goal = goal
        self._deadline = deadline
        self._progress = progress
        self._untried = [*_METHODS[goal], Precision.FLOAT16]
        self._uniform: dict[Precision, Trial] = {}
        self._savings: dict[Precision, dict[Unit, float]] = {}
        self._amplified: dict[Unit, float] | None = None
        self._refused: list[Assignment] = []
        self._max_error = math.inf

    def run(self, held_out: Sequence[Sample]) -> Trial | None:
        """The best candidate that passes on the search's samples and on the held-out ones, if any does."""
        narrow: Trial | None = None  # the first that passed on the held-out samples without a margin
        while True:
            if narrow is None:
                self._try_methods()
            self._try_mixes()
            trial = self._confirmed_best()
            if trial is None or (narrow and not self._is_worth_the_margin(trial, narrow)):
                return narrow
            if not held_out:
                return trial
            self._progress("Measuring on the held-out samples")
            self._bench.check(trial, held_out)
            if trial.passed and all(each.passed_with_margin for each in trial.held_out):
                return trial
            if trial.passed:
                narrow = narrow or trial
            # Just below that candidate's error, so that one with no error at all is not chosen again.
            self._max_error = math.nextafter(trial.guide.loss * min(map(_tightening, trial.held_out)), -math.inf)

    def shrink_tables(self, best: Trial, held_out: Sequence[Sample]) -> Trial:
        """The winner with 8-bit embedding tables, if that is as fast and passes with a margin, or else the winner."""
        tables = float_tables(self._bench.planner.units, best.assignment)
        sizes = {table: table.weight_bytes(Precision.FLOAT32) for table in tables}
        sizes = {table: size for table, size in sizes.items() if size >= _MIN_TABLE_SHARE * best.size_bytes}
        if not sizes or self._goal != "latency" or Precision.FLOAT16 in best.assignment.values():
            return best
        self._progress("Trying 8-bit embedding tables")
        trial = self._measure({**best.assignment, **dict.fromkeys(sizes, Precision.WEIGHTS_8)})
        if trial is None or trial.size_bytes >= best.size_bytes:
            return best
        if not self._holds_with_margin(trial, held_out):
            reason = "did not pass by a margin"
        elif self._is_slower(trial, best):
            reason = "seemed slower"
        else:
            return trial
        size = format_bytes(int(sum(sizes.values())))
        self.notes.append(f"Embeddings of {size} stay in float32, since the candidate with 8 bits for them {reason}.")
        return best

    def _holds_with_margin(self, trial: Trial, held_out: Sequence[Sample]) -> bool:
        if held_out and self._is_accurate(trial):
            self._bench.check(trial, held_out)
        return self._is_accurate(trial) and all(each.passed_with_margin for each in trial.held_out)

    def _is_slower(self, trial: Trial, other: Trial) -> bool:
        if self._bench.time_again(trial).low > self._bench.time_again(other).high:
            return True
        # On a busy machine the medians alone can lie far apart, so the fastest runs must agree with them.
        fastest_ratio = min(trial.pairs[1]) / min(other.pairs[1])
        return min(trial.time_ratio / other.time_ratio, fastest_ratio) > _MAX_TIE

    def _is_worth_the_margin(self, safer: Trial, narrow: Trial) -> bool:
        """A narrow pass may miss on other samples, so a safer candidate that still gains speed always comes first."""
        if self._goal == "latency" and safer.time_ratio * _MAX_TIE < 1:
            return True
        return self.cost(safer) <= self.cost(narrow) * _MAX_PRICE_OF_MARGIN

    def _try_methods(self) -> None:
        """Measures each method on the whole model. However short the time, it goes on until one passes."""
        while self._untried and (self._best() is None or self._has_time()):
            precision = self._untried.pop(0)
            assignment = self._bench.planner.uniform(precision)
            if not assignment:
                continue
            self._progress(f"Trying {PRECISION_TITLES[precision]}")
            trial = self._measure(assignment, self._is_worth_profiling)
            if trial is None:
                continue
            self._uniform[precision] = trial
            if precision is Precision.STATIC_INT8 and self._has_time():
                self._choose_ranges(trial)
            if savings := self._estimate_savings(precision):
                self._savings[precision] = savings

    def _choose_ranges(self, clipped: Trial) -> None:
        """Tries the full ranges too, since clipping costs some models more than it gains."""
        if self._is_accurate(clipped) or clipped.time_shares is None:
            return
        self._progress("Trying static int8 without clipping")
        bench = self._bench
        planner = bench.planner
        bench.planner = replace(planner, ranges="minmax")
        unclipped = self._measure(clipped.assignment)
        if unclipped is None or unclipped.guide.loss >= clipped.guide.loss:
            bench.planner = planner
        else:
            unclipped.time_shares = clipped.time_shares
            self._uniform[Precision.STATIC_INT8] = unclipped

    def _is_worth_profiling(self, time_ratio: float) -> bool:
        return self._goal == "latency" and time_ratio < _MAX_PROFILED_RATIO and self._has_time()

    def _estimate_savings(self, precision: Precision) -> dict[Unit, float]:
        """What the method saves on each unit: bytes, or a share of the original's latency."""
        trial = self._uniform[precision]
        changed = [unit for unit, own in trial.assignment.items() if own is precision]
        if self._goal == "size":
            return {unit: unit.weight_bytes(Precision.FLOAT32) - unit.weight_bytes(precision) for unit in changed}
        if precision is Precision.WEIGHTS_8:
            # Runtimes unpack a Conv's weight as they load it, so any saving would be noise.
            changed = [unit for unit in changed if not unit.layers[0].is_conv]
        if trial.time_shares is None or not changed:
            return {}
        return time_savings(self._float_shares, trial.time_shares, trial.time_ratio, changed)

    @cached_property
    def _float_shares(self) -> dict[Unit, float]:
        bench = self._bench
        return time_shares(bench.judge.session, bench.timed[1], bench.planner.units)

    def _try_mixes(self) -> None:
        integers: list[Precision] = [precision for precision in self._savings if precision is not Precision.FLOAT16]
        # Methods affect each other's speed, so each is also tried alone. float16 converts the nodes between the layers
        # too, and so does not mix with the others.
        families = [integers] if len(integers) > 1 else []
        families += [[precision] for precision in self._savings]
        for family in families:
            start = cheapest(self._options(family, {}))
            if not start or not self._may_win(family) or not self._has_time():
                continue
            trial = self._measure(start)
            if trial is not None and not self._is_accurate(trial) and self._beats_the_best(trial):
                self._find_accurate_mix(family, self._amplification(trial))

    def _find_accurate_mix(self, family: Sequence[Precision], amplification: dict[Unit, float]) -> None:
        """Bisects the path toward float32, and a new path for as long as a measured cliff corrects the estimates."""
        blamed: set[Unit] = set()
        while neighbours := self._bisect(path_to_float32(self._options(family, amplification)), amplification):
            corrected = _blame_for_cliff(*neighbours, amplification)
            # Each round must blame a new unit, so that the rounds end.
            if blamed.issuperset(corrected):
                return
            blamed.update(corrected)
            amplification.update(corrected)

    def _may_win(self, family: Sequence[Precision]) -> bool:
        return len(family) > 1 or self._beats_the_best(self._uniform[family[0]])

    def _beats_the_best(self, trial: Trial) -> bool:
        return all(self.cost(trial) < self.cost(other) for other in self.trials if self._is_accurate(other))

    def _options(self, family: Sequence[Precision], amplification: dict[Unit, float]) -> dict[Unit, list[Option]]:
        options: dict[Unit, list[Option]] = {unit: [] for unit in self._bench.planner.units}
        for precision in family:
            savings = self._savings[precision]
            errors = {unit: unit.noise[precision] * amplification.get(unit, 1.0) for unit in savings}
            # The estimates are scaled to the error that the method was measured to have.
            measured = min(max(self._uniform[precision].guide.loss, 1e-30), _LARGEST_ERROR)
            factor = measured / sum(errors.values())
            for unit, saving in savings.items():
                options[unit].append(Option(precision, saving, errors[unit] * factor))
        return options

    def _amplification(self, trial: Trial) -> dict[Unit, float]:
        """How much error each unit causes for the noise in its result. It holds for every precision."""
        if self._amplified is not None:
            return self._amplified
        samples = spread(self._bench.samples, _PROBE_SAMPLES)
        start = time.perf_counter()
        end = start + (self._deadline - start) * _PROBING_SHARE
        probes = 0

        def probe(part: Assignment) -> float:
            nonlocal probes
            probes += 1
            self._progress(f"Measuring the layers' sensitivity, probe {probes}")
            try:
                return self._bench.probe(part, samples)
            except _REFUSALS:
                return math.inf

        def probes_left() -> float:
            now = time.perf_counter()
            return (end - now) * probes / (now - start) if probes else math.inf

        errors = estimate_errors(trial.assignment, probe, probes_left)
        found = {unit: error / unit.noise[trial.assignment[unit]] for unit, error in errors.items()}
        self._amplified = dict.fromkeys(self._bench.planner.units, median(found.values())) | found
        return self._amplified

    def _bisect(
        self, path: Sequence[Assignment], amplification: dict[Unit, float]
    ) -> tuple[Trial, Trial | None] | None:
        """Looks for the first accurate assignment on a path whose start is not.

        If it gets there, it returns the last inaccurate candidate and the next one, which is None for the original.
        """
        low = 0
        high = len(path)
        accurate = None
        while high - low > 1:
            if not self._has_time():
                return None
            middle = (low + high) // 2
            self._progress(f"Measuring candidate {len(self.trials) + 1}")
            trial = self._measure(path[middle])
            if trial is not None and self._is_accurate(trial):
                high = middle
                accurate = trial
            elif (
                trial is not None
                and not self._beats_the_best(trial)
                and _surprise(trial, amplification) <= _MAX_SURPRISE
            ):
                return None  # Those further along cost even more, and there is no cliff to look for.
            else:
                low = middle
        inaccurate = self._measure(path[low])
        return None if inaccurate is None else (inaccurate, accurate)

    def _measure(self, assignment: Assignment, profile: Callable[[float], bool] = lambda _: False) -> Trial | None:
        """The measured candidate, or None if the backend cannot run it."""
        choices = self._bench.planner.choices(assignment)
        known = next((trial for trial in self.trials if trial.choices == choices), None)
        if known is not None or assignment in self._refused:
            return known
        try:
            self.trials.append(self._bench.measure(assignment, profile))
        except _REFUSALS as error:
            self._refused.append(assignment)
            note = f"A candidate with {', '.join(choice.name for choice in choices)} was left out. {error}"
            if note not in self.notes:
                self.notes.append(note)
            return None
        return self.trials[-1]

    def _confirmed_best(self) -> Trial | None:
        """The best candidate. One chosen for its speed must keep it when it is timed again, or the next gets its turn.

        That holds after the deadline too, as far as the bench allows, since a short search has the roughest timings.
        """
        while (trial := self._best()) and self._goal == "latency" and not trial.latency_change:
            self._progress("Timing the fastest candidate again")
            self._bench.time_again(trial)
        return trial

    def _best(self) -> Trial | None:
        """The best candidate that passes with a margin, or else the best that passes at all."""
        passing = [trial for trial in self.trials if trial.passed and trial.guide.loss <= self._max_error]
        eligible = list(filter(self._is_accurate, passing)) or passing
        if eligible and self._goal == "latency":
            eligible = _as_fast_as_the_fastest(eligible)
        return min(eligible, key=lambda trial: (trial.size_bytes, trial.guide.loss), default=None)

    def _is_accurate(self, trial: Trial) -> bool:
        has_margin = all(each.passed_with_margin for each in trial.accuracy)
        return trial.passed and trial.guide.loss <= self._max_error and has_margin

    def cost(self, trial: Trial) -> float:
        return trial.time_ratio if self._goal == "latency" else trial.size_bytes

    def _has_time(self) -> bool:
        self.ran_out_of_time = time.perf_counter() >= self._deadline
        return not self.ran_out_of_time


def _surprise(trial: Trial, amplification: dict[Unit, float]) -> float:
    """A candidate's measured error over its estimated one."""
    estimate = sum(unit.noise[precision] * amplification[unit] for unit, precision in trial.assignment.items())
    return trial.guide.loss / estimate


def _blame_for_cliff(worse: Trial, better: Trial | None, amplification: dict[Unit, float]) -> dict[Unit, float]:
    """A new amplification for the unit that two neighbours differ in, if its estimate was far too low."""
    remaining_error = 0.0 if better is None else better.guide.loss
    remaining_units = {} if better is None else better.assignment
    added_error = min(worse.guide.loss, _LARGEST_ERROR) - remaining_error
    # A smaller step may be chance, as the errors of the other units do not add up exactly.
    if added_error <= remaining_error:
        return {}
    if better is not None and remaining_error > 0:
        # An error that probes did not trace to its unit inflates the others' estimates, so this one must keep pace.
        added_error /= _surprise(better, amplification)
    measured = {
        unit: added_error / unit.noise[precision]
        for unit, precision in worse.assignment.items()
        if remaining_units.get(unit) is not precision
    }
    return {unit: value for unit, value in measured.items() if value > _MAX_SURPRISE * amplification[unit]}


def _as_fast_as_the_fastest(trials: Sequence[Trial]) -> list[Trial]:
    """Those within the noise of the fastest one's timing. It stands alone until it has been timed again."""
    fastest = min(trials, key=lambda trial: trial.time_ratio)
    if fastest.latency_change is None:
        return [fastest]
    limit = min(1 + fastest.latency_change.high, fastest.time_ratio * _MAX_TIE)
    return [trial for trial in trials if trial is fastest or trial.time_ratio <= limit]


def _tightening(accuracy: Accuracy) -> float:
    """The share of a measured error that would have passed with a margin."""
    requirement = accuracy.requirement
    allowed = loss_of(requirement.metric, requirement.value)
    feared = loss_of(requirement.metric, accuracy.pessimistic_value)
    share = allowed / feared if feared > 0 else 1
    return min(max(share, _MIN_TIGHTENING), _MAX_TIGHTENING)
