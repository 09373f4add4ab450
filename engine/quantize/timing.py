"""Times candidates: as a whole against the original, and unit by unit from a profile."""

import math
import time
from collections.abc import Mapping, Sequence
from statistics import median

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.profile.comparison import paired_change
from onnxscope.engine.quantize.units import Unit
from onnxscope.engine.records.quantization import SpeedUp

_MAX_PAIRS = 200
_PROFILED_RUNS = 5
# A run that takes this many times as long as its model's fastest was interrupted.
_INTERRUPTED_FACTOR = 2
# A speed-up is unproven if the ends of its interval lie further apart than this factor.
_MAX_SPREAD = 1.5


def run_ms(session: Session, feeds: Feeds) -> float:
    trace = Trace()
    session.run(feeds.values, feeds.seed, trace)
    return trace.latency_ms


def time_pairs(
    original: Session, candidate: Session, feeds: Feeds, seconds: float, min_pairs: int
) -> tuple[list[float], list[float]]:
    """The latencies of both in interleaved runs, so that drift affects them alike."""
    before: list[float] = []
    after: list[float] = []
    order = [(original, before), (candidate, after)]
    for session, _ in order:
        run_ms(session, feeds)
    end = time.perf_counter() + seconds
    while len(before) < min_pairs or (time.perf_counter() < end and len(before) < _MAX_PAIRS):
        for session, latencies in order:
            latencies.append(run_ms(session, feeds))
        order.reverse()
    return before, after


def without_interruptions(before: Sequence[float], after: Sequence[float]) -> tuple[list[float], list[float]]:
    """The pairs in which neither run was interrupted. If there are none, each model's fastest run.

    On a busy machine, a short run can wait far longer for its core than it computes.
    """
    max_before = _INTERRUPTED_FACTOR * min(before)
    max_after = _INTERRUPTED_FACTOR * min(after)
    pairs = [(old, new) for old, new in zip(before, after, strict=True) if old <= max_before and new <= max_after]
    pairs = pairs or [(min(before), min(after))]
    return [old for old, _ in pairs], [new for _, new in pairs]


def median_ratio(before: Sequence[float], after: Sequence[float]) -> float:
    return median(new / old for old, new in zip(before, after, strict=True))


def speed_up_of(before: Sequence[float], after: Sequence[float]) -> SpeedUp:
    """The speed-up in these pairs of runs. It is proven if its confidence interval is narrow and excludes 1.

    Where too few pairs were undisturbed for such an interval, the most extreme of all pairs bound it.
    """
    undisturbed = without_interruptions(before, after)
    value = 1 / median_ratio(*undisturbed)
    change = paired_change(*undisturbed)
    ratios = [value, *(old / new for old, new in zip(before, after, strict=True))]
    if not math.isfinite(change.high):
        return SpeedUp(None, min(ratios), max(ratios), too_few_runs=True)
    low = 1 / (1 + change.high)
    high = 1 / (1 + change.low) if change.low > -1 else max(ratios)
    is_proven = change.verdict != "same" and high <= _MAX_SPREAD * low
    return SpeedUp(value if is_proven else None, low, high)


def time_shares(session: Session, feeds: Feeds, units: Sequence[Unit]) -> dict[Unit, float]:
    """Each unit's share of all kernel time. The nodes that a pass put around a layer count as its own."""
    traces = [Trace(detailed=True) for _ in range(_PROFILED_RUNS)]
    for trace in traces:
        session.run(feeds.values, feeds.seed, trace)
    session.finish_traces()
    kernels = traces[-1].kernels
    names = [kernel.name for kernel in kernels]
    alike = [trace.kernels for trace in traces if [kernel.name for kernel in trace.kernels] == names]
    # One interruption would outweigh all other kernels, and a few runs are too few for a median to hide it.
    times = [min(kernel.time_ms for kernel in runs) for runs in zip(*alike, strict=True)]
    total = sum(times) or 1.0
    by_origin = {origin: unit for unit in units for origin in unit.origins}
    shares = dict.fromkeys(units, 0.0)
    for kernel, time_ms in zip(kernels, times, strict=True):
        owners = {by_origin[name] for name in kernel.nodes if name in by_origin}
        for unit in owners:
            shares[unit] += time_ms / total / len(owners)
    return shares


def time_savings(
    before: Mapping[Unit, float], after: Mapping[Unit, float], ratio: float, changed: Sequence[Unit]
) -> dict[Unit, float]:
    """What each changed unit saves, as a share of the original's latency. `ratio` is the measured change in latency.

    What changed outside their kernels, such as a layout's transposes, is spread over them by their float time.
    """
    savings = {unit: before[unit] - after[unit] * ratio for unit in changed}
    unexplained = 1 - ratio - sum(savings.values())
    # Where a runtime's profile names none of the nodes, the weights' sizes are all that there is to go by.
    is_profiled = any(before[unit] for unit in changed)
    weights = {unit: before[unit] if is_profiled else unit.weights for unit in changed}
    total = sum(weights.values())
    return {unit: saving + unexplained * weights[unit] / total for unit, saving in savings.items()}
