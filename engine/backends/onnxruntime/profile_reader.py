"""Reads ONNX Runtime's profiles."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from onnxscope.engine.backends.onnxruntime.dispatches import pair_dispatches
from onnxscope.engine.backends.onnxruntime.kernel_names import INSERTED_OPS, kind_of_kernel
from onnxscope.engine.graph.files import decoded, reading
from onnxscope.engine.limits import CAPTURE_SIZE
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.text.wording import format_tensor

_KERNEL = "_kernel_time"
_HUGE = 2**63  # ONNX Runtime counts in 64 bits.

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)

# What tells one graph's kernels apart: the name, the operator and the index.
KernelKey = tuple[str, str, int | None]


@dataclass(frozen=True)
class MemoryCounters:
    """The bytes that a kernel's allocator had handed out."""

    in_use_before: int
    in_use: int
    peak: int  # since the session began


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
    index: int | None = None  # of its node, within its own graph
    result_shape: tuple[int, ...] | None = None
    inner: "list[OrtKernel] | None" = None  # of control flow: the kernels of its subgraphs, which make up its time
    device_ms: float | None = None  # by the device's own events, where the profile has any for its provider
    counters: MemoryCounters | None = None
    dispatches_us: tuple[float, ...] = ()  # the durations of those events

    @property
    def key(self) -> KernelKey:
        return self.name, self.op, self.index

    @property
    def is_numbered(self) -> bool:
        """Whether it has the name that an unnamed node gets."""
        return self.name == f"{self.op}_{self.index}"

    def leaves(self) -> Iterator["OrtKernel"]:
        """Itself, or the kernels inside it if it is control flow."""
        if self.inner is None:
            yield self
        for kernel in self.inner or ():
            yield from kernel.leaves()


@dataclass(frozen=True)
class OrtRun:
    """One run of the model, with the kernels of its main graph in order."""

    time_ms: float
    kernels: list[OrtKernel] = field(default_factory=list)

    @property
    def dispatches_us(self) -> list[float]:
        return [each for kernel in self.leaves() for each in kernel.dispatches_us]

    def leaves(self) -> list[OrtKernel]:
        """All its kernels but those of control flow."""
        return [leaf for kernel in self.kernels for leaf in kernel.leaves()]


@dataclass(frozen=True)
class _Event:
    """An event in Chrome's trace format. Its times are in microseconds."""

    name: str = ""
    cat: str = ""
    ts: float = 0
    dur: float = 0
    tid: int | str = 0
    args: dict[str, Any] = field(default_factory=dict)

    @property
    def is_node(self) -> bool:
        return self.cat == "Node" and self.name.endswith(_KERNEL)

    @property
    def is_dispatch(self) -> bool:
        """Whether it is one of WebGPU's, which are named NODE&OPERATOR&PROGRAM."""
        return self.cat == "Api" and self.name.count("&") >= 2


_TimedRun = tuple[_Event, OrtRun]


def read_ort_profile(path: Path) -> list[OrtRun]:
    """Reads the runs in a JSON file from ONNX Runtime's profiler."""
    with profile_errors(path):
        return require_runs(runs_in(events_in(read_profile_text(path))), path)


def read_profile_text(path: Path) -> str:
    with reading(path) as file:
        CAPTURE_SIZE.check(path.stat().st_size, f"{path}: this profile takes")
        return decoded(file.read(), errors="replace")


def events_in(text: str) -> Any:
    content = json.loads(text)
    return content["traceEvents"] if isinstance(content, dict) else content


def runs_in(events: Any) -> list[OrtRun]:
    """The runs among trace events, given as JSON's values. Raises one of MALFORMED if they are none."""
    return _runs_of(sorted(msgspec.convert(events, list[_Event]), key=_running_order))


def _running_order(event: _Event) -> tuple[float, float]:
    """An event comes before those within it. The others keep the file's order where a coarse clock gives one time."""
    is_leaf = event.is_dispatch or (
        event.is_node and kind_of_kernel(str(event.args.get("op_name"))) is not Kind.CONTROL_FLOW
    )
    return event.ts, 0 if is_leaf else -event.dur


def require_runs(runs: list[OrtRun], path: Path) -> list[OrtRun]:
    if not runs:
        raise UsageError(f"{path} holds no run. Set enable_profiling, run the session, and call end_profiling.")
    return runs


@contextmanager
def profile_errors(path: Path) -> Iterator[None]:
    """Turns what reading a malformed profile raises into a UsageError."""
    try:
        yield
    except MALFORMED as error:
        raise UsageError(
            f"{path}: this is no profile of ONNX Runtime's, or it is cut short ({str(error)[:150]})."
        ) from error


def _runs_of(events: list[_Event]) -> list[OrtRun]:
    if not all(0 <= each.dur < _HUGE and abs(each.ts) < _HUGE for each in events):
        raise ValueError("an event has an impossible time")
    timed = [(each, OrtRun(each.dur / 1000)) for each in events if each.name == "model_run" and each.dur]
    by_thread = defaultdict(list)
    for run_event, run in timed:
        by_thread[run_event.tid].append((run_event, run))
    # For each thread, the control flow that is under way, with the time at which it ends.
    enclosing: dict[object, list[tuple[float, list[OrtKernel]]]] = defaultdict(list)
    device_times = _device_times(events)
    for event in events:
        if not event.is_node:
            continue
        found = _run_around(event, by_thread.get(event.tid), timed)
        if found is None:
            continue
        run_event, run = found
        stack = enclosing[event.tid]
        while stack and event.ts >= stack[-1][0]:
            stack.pop()
        kernel = _kernel_of(event, run_event.ts, device_times.get(id(event)))
        siblings = stack[-1][1] if stack else run.kernels
        siblings.append(kernel)
        if kernel.inner is not None:
            stack.append((event.ts + event.dur, kernel.inner))
    return [run for _, run in timed]


def _device_times(events: list[_Event]) -> dict[int, list[float]]:
    """The durations of the device's events in microseconds, by the id of each node's event."""
    nodes = [event for event in events if event.is_node]
    launches = defaultdict(list)
    for event in nodes:
        launches[event.name].append(event)
    times: dict[int, list[float]] = defaultdict(list)
    for event in events:
        if event.cat == "Kernel":
            # CUDA's and ROCm's events name their node, and begin after its launch has begun.
            candidates = launches.get(str(event.args.get("parent_name")), [])
            if started := bisect_right(candidates, event.ts, key=lambda each: each.ts):
                times[id(candidates[started - 1])].append(event.dur)
    unclear = set()
    for launch, dispatches in _webgpu_dispatches(nodes, [event for event in events if event.is_dispatch]):
        if dispatches is None:
            unclear.add(id(launch))
        else:
            times[id(launch)] += [each.dur for each in dispatches]
    # On a provider with such events, a node without any, such as a Reshape, gave the device no work.
    providers = {str(event.args.get("provider")) for event in nodes if id(event) in times}
    idle = (each for each in nodes if str(each.args.get("provider")) in providers and id(each) not in unclear)
    return {id(each): [] for each in idle if each.args.get("op_name") not in INSERTED_OPS} | times


def _webgpu_dispatches(nodes: list[_Event], dispatches: list[_Event]) -> Iterator[tuple[_Event, list[_Event] | None]]:
    """Each launch with its dispatches, or with None where they are in doubt."""
    names = [dispatch.name.rsplit("&", 2)[:2] for dispatch in dispatches]
    named = {name for name, _ in names}
    launches = [event for event in nodes if event.args.get("provider") != "CPUExecutionProvider"]

    def key_of(launch: _Event) -> tuple[str, str]:
        # An unnamed node's launch is called OP_INDEX, and its dispatches have only the operator.
        name = launch.name.removesuffix(_KERNEL)
        op = str(launch.args.get("op_name"))
        is_unnamed = not name or (name not in named and name == f"{op}_{launch.args.get('node_index')}")
        return ("", op) if is_unnamed else (name, "")

    dispatch_keys = [(name, "") if name else ("", op) for name, op in names]
    for position, own in pair_dispatches([key_of(each) for each in launches], dispatch_keys).items():
        yield launches[position], None if own is None else [dispatches[each] for each in own]


def _run_around(event: _Event, own_thread: list[_TimedRun] | None, all_runs: list[_TimedRun]) -> _TimedRun | None:
    """The run that a kernel belongs to. Concurrent runs differ by thread, unless a thread pool runs their kernels."""
    candidates = all_runs
    if own_thread is not None:
        started = bisect_right(own_thread, event.ts, key=lambda each: each[0].ts)
        candidates = own_thread[max(started - 1, 0) : started]
    around = [(each, run) for each, run in candidates if each.ts <= event.ts <= each.ts + each.dur]
    return around[0] if len(around) == 1 else None


def _kernel_of(event: _Event, run_start: float, dispatches_us: list[float] | None) -> OrtKernel:
    inputs = _describe(event.args.get("input_type_shape", ()))
    results = event.args.get("output_type_shape", ())
    outputs = _describe(results)
    result_shapes = [tuple(shape) for each in results for shape in each.values()]
    op = str(event.args.get("op_name", ""))
    # Older versions give the index the second name.
    index = event.args.get("node_index", event.args.get("graph_index"))
    return OrtKernel(
        name=event.name.removesuffix(_KERNEL),
        op=op,
        provider=str(event.args.get("provider", "")),
        start_ms=(event.ts - run_start) / 1000,
        time_ms=event.dur / 1000,
        read_bytes=_size(event, "activation_size") + _size(event, "parameter_size"),
        written_bytes=_size(event, "output_size"),
        shapes=f"{inputs} → {outputs}",
        index=None if index is None else int(index),
        result_shape=result_shapes[0] if result_shapes else None,
        inner=[] if kind_of_kernel(op) is Kind.CONTROL_FLOW else None,
        device_ms=None if dispatches_us is None else sum(dispatches_us) / 1000,
        dispatches_us=tuple(dispatches_us or ()),
        counters=_counters(event),
    )


def _counters(event: _Event) -> MemoryCounters | None:
    if "mem_bytes_in_use" not in event.args:
        return None
    in_use = _size(event, "mem_bytes_in_use")
    return MemoryCounters(in_use - int(event.args.get("mem_in_use_delta", 0)), in_use, _size(event, "mem_in_use_peak"))


def _size(event: _Event, key: str) -> int:
    size = max(int(event.args.get(key, 0)), 0)
    if size >= _HUGE:
        raise ValueError("an event has an impossible size")
    return size


def _describe(tensors: Any) -> str:
    return ", ".join(format_tensor(dtype, shape) for each in tensors for dtype, shape in each.items())
