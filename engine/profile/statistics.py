"""Medians, and how far they can be trusted. Nothing here assumes how times are distributed."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxscope.engine.records.profile import Latency

_SIGNIFICANCE = 0.05
_SEQUENTIAL_SIGNIFICANCE = 0.01
# Below 1, the prior favours one side winning nearly every pair, which a few pairs can then show.
_PRIOR_SHAPE = 0.4
# With fewer samples, the sequential test cannot tell even a clean sweep from chance.
MIN_SEQUENTIAL_SAMPLES = 9
_STABLE_NOISE = 0.02
_MIN_RUNS = 3
_MIN_RUNS_FOR_AN_INTERVAL = 6
_MIN_RUNS_FOR_STABILITY = 10
_MAX_RUNS = 500
# Many short runs in a row see the machine in one state only, and agree with one another too well.
_MIN_SHARE_OF_TIME_USED = 0.25


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% confidence interval for the median. Of fewer than 6 samples it is their range, which is less sure."""
    ordered = sorted(samples)
    count = len(samples)
    # The number of samples below the median is binomial, so the ends can go while their tails stay unlikely.
    dropped = 0
    ways = 1 + count
    while 2 * ways / 2**count <= _SIGNIFICANCE:
        dropped += 1
        ways += math.comb(count, dropped + 1)
    return ordered[dropped], ordered[-1 - dropped]


def sequential_median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 99% confidence sequence for the median: it holds however often it is looked at, and whenever sampling stops.

    It keeps each value that Robbins' mixture sign test does not reject as the median. Too few samples reject none.
    """
    count = len(samples)

    def is_plausible(below: int) -> bool:
        return _log_evidence(below, count - below) < -math.log(_SEQUENTIAL_SIGNIFICANCE)

    fewest_below = bisect_left(range(count // 2), True, key=is_plausible)
    if fewest_below == 0:
        return -math.inf, math.inf
    ordered = sorted(samples)
    return ordered[fewest_below - 1], ordered[-fewest_below]


def _log_evidence(below: int, above: int) -> float:
    """The log likelihood ratio of these signs: of a coin whose bias has a beta prior, against a fair one.

    For a fair coin the ratio is a martingale, so its chance of ever reaching 1/p is at most p (Ville's inequality).
    """
    biased = _log_beta(below + _PRIOR_SHAPE, above + _PRIOR_SHAPE) - _log_beta(_PRIOR_SHAPE, _PRIOR_SHAPE)
    fair = (below + above) * math.log(0.5)
    return biased - fair


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def latency_of(samples: Sequence[float]) -> Latency:
    median, p10, p90 = np.percentile(samples, [50, 10, 90]).tolist()
    low, high = median_interval(samples)
    noise = (high - low) / 2 / median if len(samples) >= _MIN_RUNS_FOR_AN_INTERVAL else None
    stable = noise is not None and noise <= _STABLE_NOISE and len(samples) >= _MIN_RUNS_FOR_STABILITY
    return Latency(median, p10, p90, tuple(samples), noise, stable)


def repeats(
    runs: int | None, seconds: float, is_enough: Callable[[], bool], min_runs: int = _MIN_RUNS
) -> Iterator[int]:
    """Counts the runs from 1: up to `runs`, or else until there are enough or the time is up."""
    start = time.perf_counter()
    for number in range(1, (runs or _MAX_RUNS) + 1):
        yield number
        share_used = (time.perf_counter() - start) / seconds
        if runs is not None or number < min_runs:
            continue
        if share_used > 1 or (share_used > _MIN_SHARE_OF_TIME_USED and is_enough()):
            return
