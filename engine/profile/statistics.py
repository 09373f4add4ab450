"""Medians, and how far they can be trusted. Nothing here assumes how times are distributed."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.profile import Latency

DEFAULT_SECONDS = 4.0
_CHANCE, _STABLE_NOISE = 0.05, 0.02
_MIN_RUNS, _MIN_FOR_AN_INTERVAL, _MIN_FOR_STABILITY, _MAX_RUNS = 3, 6, 10, 500
# Many short runs in a row see the machine in one mood only, and agree with one another too well.
_SHARE_OF_BUDGET_ALWAYS_USED = 0.25


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """It holds the true median with 95% confidence. Of fewer than 6 samples it is their range, which is less sure."""
    ordered, count = sorted(samples), len(samples)
    dropped, tail = 0, 1
    while 2 * (tail := tail + math.comb(count, dropped + 1)) / (1 << count) <= _CHANCE:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped]


def latency_of(samples: Sequence[float]) -> Latency:
    median, p10, p90 = np.percentile(samples, [50, 10, 90]).tolist()
    low, high = median_interval(samples)
    noise = (high - low) / 2 / median if len(samples) >= _MIN_FOR_AN_INTERVAL else None
    stable = noise is not None and noise <= _STABLE_NOISE and len(samples) >= _MIN_FOR_STABILITY
    return Latency(median, p10, p90, tuple(samples), noise, stable)


def check_counts(warmup: int, runs: int | None, seconds: float = DEFAULT_SECONDS) -> None:
    if warmup < 0 or (runs is not None and runs < 1) or not 0 < seconds < math.inf:
        raise UsageError("Measuring needs at least one run and some time, and the warm-up cannot be negative.")


def repeats(runs: int | None, seconds: float, is_enough: Callable[[], bool], fewest: int = _MIN_RUNS) -> Iterator[int]:
    """Counts from 1: up to `runs`, or else until there are enough or the time is up."""
    start = time.perf_counter()
    for index in range(1, (runs or _MAX_RUNS) + 1):
        yield index
        used = (time.perf_counter() - start) / seconds
        if runs is None and index >= fewest and (used > 1 or (used > _SHARE_OF_BUDGET_ALWAYS_USED and is_enough())):
            return
