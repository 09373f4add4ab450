"""A profile's timeline in Chrome's trace format, which Perfetto opens."""

import json
from typing import Any

from onnxscope.engine.records.profile import Event, Profile, RunKind
from onnxscope.engine.text.profile import RUN_TITLES, describe_profile_device

_KERNEL_DETAILS = ("op", "nodes", "variant", "shapes", "clock", "flops", "bytes", "fallback_reason")
_THREADS = {"host": (0, "Host"), "gpu": (1, "GPU")}


def trace_text(profile: Profile) -> str:
    """The trace, in which each run is a process with one thread for the host and one for the GPU."""
    events = []
    for run, track in dict.fromkeys((each.run, each.track) for each in profile.events):
        metadata = {"ph": "M", **_place(run, track)}
        events.append({**metadata, "name": "process_name", "args": {"name": RUN_TITLES[run]}})
        events.append({**metadata, "name": "thread_name", "args": {"name": _THREADS[track][1]}})
    events += [_slice(profile, event) for event in profile.events]
    about = {"device": describe_profile_device(profile), "machine": profile.machine, "notes": " ".join(profile.notes)}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": about})


def _place(run: RunKind, track: str) -> dict[str, Any]:
    process = list(RUN_TITLES).index(run) + 1
    return {"pid": process, "tid": 10 * process + _THREADS[track][0]}


def _slice(profile: Profile, event: Event) -> dict[str, Any]:
    kernel = None if event.kernel is None else profile.kernels[event.kernel]
    # In whole nanoseconds, and a little short, because Perfetto drops a slice that overlaps the one before.
    start_ns = round(event.start_ms * 1e6)
    end_ns = round((event.start_ms + event.duration_ms) * 1e6)
    return {
        "ph": "X",
        "name": kernel.name if kernel else event.title,
        "cat": event.phase,
        **_place(event.run, event.track),
        "ts": start_ns / 1000,
        "dur": max(end_ns - start_ns - 2, 0) / 1000,
        "args": {name: getattr(kernel, name) for name in _KERNEL_DETAILS} if kernel else {},
    }
