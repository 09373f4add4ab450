"""Medians, and how far they can be trusted. Nothing here assumes how times are distributed."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxscope.engine.records.profile import Latency

_SIGNIFICANCE = 0.05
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
