"""Reads ONNX Runtime's profiles."""

import json
from bisect import bisect_right
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from onnxscope.engine.backends.onnxruntime.kernel_names import kind_of_kernel
from onnxscope.engine.graph.files import reading
from onnxscope.engine.limits import CAPTURE_SIZE
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.text.wording import format_tensor

_KERNEL = "_kernel_time"
_HUGE = 2**63  # ONNX Runtime counts in 64 bits.


@dataclass(frozen=True)
class OrtKernel:
    """One execution of a kernel, as ONNX Runtime's profiler logged it."""

    name: str
    op: str
    provider: str
    start_ms: float  # within its run
    time_ms: float
    read_bytes: int
    written_bytes: int
    shapes: str


@dataclass(frozen=True)
class OrtRun:
    """One run of the model, with its kernels in order."""

    time_ms: float
    kernels: list[OrtKernel] = field(default_factory=list)


@dataclass(frozen=True)
class _Event:
    """An event in Chrome's trace format. Its times are in microseconds."""

    name: str = ""
    cat: str = ""
    ts: float = 0
    dur: float = 0
    args: dict[str, Any] = field(default_factory=dict)


def read_ort_profile(path: Path) -> list[OrtRun]:
    """Reads the runs in a JSON file from ONNX Runtime's profiler."""
    try:
        with reading(path) as file:
            CAPTURE_SIZE.check(path.stat().st_size, f"{path}: this profile takes")
            content = json.load(file)
        events = msgspec.convert(content["traceEvents"] if isinstance(content, dict) else content, list[_Event])
        runs = _runs_of(sorted(events, key=lambda each: each.ts))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise UsageError(
            f"{path}: this is no profile of ONNX Runtime's, or it is cut short ({str(error)[:150]})."
        ) from error
    if not runs:
        raise UsageError(f"{path} holds no run. Set enable_profiling, run the session, and call end_profiling.")
    return runs


def _runs_of(events: list[_Event]) -> list[OrtRun]:
    if not all(0 <= each.dur < _HUGE and abs(each.ts) < _HUGE for each in events):
        raise ValueError("an event has an impossible time")
    run_events = [each for each in events if each.name == "model_run" and each.dur]
    run_starts = [each.ts for each in run_events]
    runs = [OrtRun(each.dur / 1000) for each in run_events]
    for event in events:
        if event.cat != "Node" or not event.name.endswith(_KERNEL):
            continue
        number = bisect_right(run_starts, event.ts) - 1
        if number < 0 or event.ts > run_starts[number] + run_events[number].dur:
            continue
        # The time of control flow is that of the nodes inside, which have events of their own.
        if kind_of_kernel(str(event.args.get("op_name"))) is not Kind.CONTROL_FLOW:
            runs[number].kernels.append(_kernel_of(event, run_starts[number]))
    return runs


def _kernel_of(event: _Event, run_start: float) -> OrtKernel:
    inputs = _describe(event.args.get("input_type_shape", ()))
    outputs = _describe(event.args.get("output_type_shape", ()))
    return OrtKernel(
        name=event.name.removesuffix(_KERNEL),
        op=str(event.args.get("op_name", "")),
        provider=str(event.args.get("provider", "")),
        start_ms=(event.ts - run_start) / 1000,
        time_ms=event.dur / 1000,
        read_bytes=_size(event, "activation_size") + _size(event, "parameter_size"),
        written_bytes=_size(event, "output_size"),
        shapes=f"{inputs} → {outputs}",
    )


def _size(event: _Event, key: str) -> int:
    size = max(int(event.args.get(key, 0)), 0)
    if size >= _HUGE:
        raise ValueError("an event has an impossible size")
    return size


def _describe(tensors: Any) -> str:
    return ", ".join(format_tensor(dtype, shape) for each in tensors for dtype, shape in each.items())
