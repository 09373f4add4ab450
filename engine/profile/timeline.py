"""Turns traces into events, and accounts for a run's latency."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.records.profile import Event, Phase, RunKind

_PART_NAMES: dict[Phase, str] = {"compute": "CPU nodes", "host": "other host work", "wait": "waiting"}


def events_of(trace: Trace, run: RunKind, before: Sequence[tuple[Phase, float]] = ()) -> Iterator[Event]:
    """`before` is what led up to the run."""
    start = 0.0
    for phase, duration in before:
        yield Event(run, "host", phase, start, duration)
        start += duration
    for (begin, phase, kernel), (end, _, _) in pairwise(trace.watch.laps):
        # Between the calls of an instrumented run, the host does little but keep these records.
        if end > begin and not (phase == "host" and run == "instrumented"):
            yield Event(run, "host", phase, start + begin, end - begin, kernel)
    free_from = 0.0
    for begin, end, kernel in trace.gpu_passes:
        if end >= (begin := max(begin, free_from)):
            # Drivers may compile at a pipeline's first dispatch, inside its timestamps.
            yield Event(run, "gpu", "compile" if run == "cold" else "dispatch", start + begin, end - begin, kernel)
            free_from = end


def latency_parts(middle: Sequence[Trace]) -> dict[str, float]:
    """The mean of the one or two runs that make the median. The host's waiting is split by what the GPU reports."""
    parts: dict[str, float] = defaultdict(float)
    for trace in middle:
        for (begin, phase, _), (end, _, _) in pairwise(trace.watch.laps):
            parts[_PART_NAMES.get(phase, phase)] += (end - begin) / len(middle)
    if busy := sum(end - begin for trace in middle for begin, end, _ in trace.gpu_passes) / len(middle):
        parts["GPU work"] = min(busy, parts["waiting"])
        parts["submit and copies"] = parts.pop("waiting") - parts["GPU work"]
    return dict(parts)
