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
    time_ms: float
    kernels: list[OrtKernel] = field(default_factory=list)


@dataclass(frozen=True)
class _Event:
    name: str = ""
    cat: str = ""
    ts: float = 0
    dur: float = 0
    args: dict[str, Any] = field(default_factory=dict)


def read_ort_profile(path: Path) -> list[OrtRun]:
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
    starts = [each for each in events if each.name == "model_run" and each.dur]
    runs, times = [OrtRun(each.dur / 1000) for each in starts], [each.ts for each in starts]
    for each in (each for each in events if each.cat == "Node" and each.name.endswith(_KERNEL)):
        facts, number = each.args, bisect_right(times, each.ts) - 1
        # The time of control flow is that of the nodes inside, which have events of their own.
        if (
            number >= 0
            and each.ts <= times[number] + starts[number].dur
            and kind_of_kernel(str(facts.get("op_name"))) is not Kind.CONTROL_FLOW
        ):
            sizes = [max(int(facts.get(key, 0)), 0) for key in ("activation_size", "parameter_size", "output_size")]
            if max(sizes) >= _HUGE:
                raise ValueError("an event has an impossible size")
            shapes = " → ".join(_describe(facts.get(side, ())) for side in ("input_type_shape", "output_type_shape"))
            name, op, provider = (
                each.name.removesuffix(_KERNEL),
                str(facts.get("op_name", "")),
                str(facts.get("provider", "")),
            )
            start = (each.ts - times[number]) / 1000
            runs[number].kernels.append(
                OrtKernel(name, op, provider, start, each.dur / 1000, sizes[0] + sizes[1], sizes[2], shapes)
            )
    return runs


def _describe(tensors: Any) -> str:
    return ", ".join(format_tensor(dtype, shape) for each in tensors for dtype, shape in each.items())
