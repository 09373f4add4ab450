"""Turns traces into events, and accounts for a run's latency."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.records.profile import Event, Phase, RunKind

# The keys of `Profile.latency_parts_ms`. They are released, in JSON and in captures.
UPLOAD = "upload"
ENCODE = "encode"
READBACK = "readback"
CPU_NODES = "CPU nodes"
OTHER_HOST_WORK = "other host work"
WAITING = "waiting"
GPU_WORK = "GPU work"
SUBMIT_AND_COPIES = "submit and copies"

_PART_OF_PHASE: dict[Phase, str] = {
    "upload": UPLOAD,
    "encode": ENCODE,
    "readback": READBACK,
    "compute": CPU_NODES,
    "host": OTHER_HOST_WORK,
    "wait": WAITING,
}


def events_of(trace: Trace, run: RunKind, before: Sequence[tuple[Phase, float]] = ()) -> Iterator[Event]:
    """The timeline of one run. `before` holds the phases that led up to it, with their durations."""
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
        begin = max(begin, free_from)
        if end >= begin:
            # Drivers may compile at a pipeline's first dispatch, inside its timestamps.
            yield Event(run, "gpu", "compile" if run == "cold" else "dispatch", start + begin, end - begin, kernel)
            free_from = end


def latency_parts(median_runs: Sequence[Trace]) -> dict[str, float]:
    """Breaks the latency down by phase, as the mean of the one or two runs that make the median."""
    parts: dict[str, float] = defaultdict(float)
    for trace in median_runs:
        for (begin, phase, _), (end, _, _) in pairwise(trace.watch.laps):
            parts[_PART_OF_PHASE.get(phase, phase)] += (end - begin) / len(median_runs)
    gpu_ms = sum(end - begin for trace in median_runs for begin, end, _ in trace.gpu_passes) / len(median_runs)
    if gpu_ms:
        # The GPU's timestamps split the time that the host spent waiting.
        waiting_ms = parts.pop(WAITING, 0.0)
        parts[GPU_WORK] = min(gpu_ms, waiting_ms)
        parts[SUBMIT_AND_COPIES] = waiting_ms - parts[GPU_WORK]
    return dict(parts)
