"""Measures two steps against each other. They run in turns, so that a machine that drifts affects both alike."""

import math
from statistics import median

from onnxscope.engine.profile.measure import check_counts, memory_of, repeats
from onnxscope.engine.records.backends import describe_device
from onnxscope.engine.records.steps import Gain, RunCost
from onnxscope.engine.runtime.inputs import Feeds
from onnxscope.engine.runtime.sessions import Session
from onnxscope.engine.runtime.trace import Trace

# With fewer pairs, not even a step that wins every one could be told from chance.
_FEWEST_PAIRS, _CHANCE = 6, 0.05


def measure_gain(before: Session, after: Session, feeds: Feeds, *, warmup: int, runs: int | None) -> Gain:
    check_counts(warmup, runs)
    sessions = (before, after)

    def run(session: Session, detailed: bool = False) -> Trace:
        session.run(feeds.values, feeds.seed, trace := Trace(detailed))
        return trace

    details = [run(session, detailed=True) for session in sessions]  # These compile, and are not timed.
    for session in sessions * warmup:
        run(session)
    latencies: dict[Session, list[float]] = {session: [] for session in sessions}
    for index in repeats(runs, _FEWEST_PAIRS):
        for session in sessions[:: 1 if index % 2 else -1]:
            latencies[session].append(run(session).latency_ms)
    old, new = (
        RunCost(median(latencies[session]), len(trace.kernels), memory_of(trace, session.device is not None).peak_bytes)
        for session, trace in zip(sessions, details, strict=True)
    )
    wins = sum(b < a for a, b in zip(latencies[before], latencies[after], strict=True))
    pairs, device = len(latencies[before]), describe_device(before.device.info if before.device else None)
    return Gain(device, old, new, pairs, is_beyond_chance(wins, pairs))


def is_beyond_chance(wins: int, pairs: int) -> bool:
    """A two-sided sign test."""
    return 2 * sum(math.comb(pairs, count) for count in range(min(wins, pairs - wins) + 1)) / (1 << pairs) < _CHANCE
