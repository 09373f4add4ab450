"""Takes a profile: latency from undisturbed runs, and kernel times from separate, instrumented ones."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from onnxscope.engine.gpu.device import Device
from onnxscope.engine.records.errors import DeviceError, UsageError
from onnxscope.engine.records.profile import DescriptorUsage, KernelRecord, Latency, MemoryUsage, Profile, live_bytes
from onnxscope.engine.records.text import counted
from onnxscope.engine.runtime.inputs import Feeds
from onnxscope.engine.runtime.sessions import Session
from onnxscope.engine.runtime.trace import Trace

Progress = Callable[[str], None]

# Without a count of runs, runs repeat within these bounds until the time is up.
_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 3, 50, 4.0
_NOTABLE_OVERHEAD, _NOTABLE_SPREAD = 1.25, 1.5


def measure(
    session: Session,
    feeds: Feeds,
    model_sha256: str,
    passes: tuple[str, ...],
    *,
    warmup: int,
    runs: int | None,
    progress: Progress,
) -> Profile:
    check_counts(warmup, runs)
    device = session.device

    def run(label: str, detailed: bool = False) -> Trace:
        progress(label)
        session.run(feeds.values, feeds.seed, trace := Trace(detailed))
        return trace

    # Drivers may compile at a pipeline's first dispatch, inside its timestamps, so this run never counts.
    first = run("Planning and compiling")
    for index in range(warmup):
        run(f"Warming up, run {index + 1}")
    # In turns, so that a machine whose speed drifts affects both kinds alike.
    plain, detailed, created = [], [], 0
    for index in repeats(runs):
        before = device.created.total() if device else 0
        plain.append(run(f"Timing the model, run {index}"))
        created = max(created, device.created.total() - before if device else 0)
        detailed.append(run(f"Timing each kernel, run {index}", detailed=True))

    samples, last = [trace.latency_ms for trace in plain], detailed[-1]
    spans = [trace.gpu_span_ms for trace in plain if trace.gpu_span_ms is not None]
    median, p10, p90 = np.percentile(samples, [50, 10, 90]).tolist()
    kernels = _median_kernels(detailed)
    profile = Profile(
        backend="wgpu" if device else "numpy",
        adapter=device.info if device else None,
        model_sha256=model_sha256,
        inputs=feeds.infos,
        passes=passes,
        versions={"python": platform.python_version()}
        | {n: version(n) for n in ("onnxscope", "onnx", "numpy", "wgpu")},
        first_run_ms=first.latency_ms,
        latency_ms=Latency(median, p10, p90, tuple(samples)),
        gpu_span_ms=float(np.median(spans)) if spans else None,
        kernels=kernels,
        transfers=tuple(last.transfers),
        allocations=tuple(last.allocations),
        memory=memory_of(last, on_device=device is not None),
        descriptors=_descriptors(last, device, created) if device else None,
        notes=(),
        shaders={number: shader.source() for number, shader in last.shaders.items()},
    )
    return replace(profile, notes=tuple(_notes(profile)))


def check_counts(warmup: int, runs: int | None) -> None:
    if warmup < 0 or (runs is not None and runs < 1):
        raise UsageError("Measuring needs at least one run, and the warm-up cannot be negative.")


def repeats(runs: int | None, fewest: int = _FEWEST_RUNS) -> Iterator[int]:
    deadline = time.perf_counter() + _SECONDS
    for index in range(1, (runs or _MOST_RUNS) + 1):
        yield index
        if runs is None and index >= fewest and time.perf_counter() > deadline:
            return


def _median_kernels(traces: Sequence[Trace]) -> tuple[KernelRecord, ...]:
    rows = traces[-1].kernels
    # Racing updates on a GPU could steer control flow differently from run to run.
    alike = [trace for trace in traces if [row.name for row in trace.kernels] == [row.name for row in rows]]
    times = np.array([[row.time_ms for row in trace.kernels] for trace in alike])
    if np.isnan(times).all(axis=0).any():
        raise DeviceError("The adapter's timestamps ran backwards in every run of a kernel. Try again with more runs.")
    medians = np.nanmedian(times, axis=0).tolist() if rows else []
    return tuple(replace(row, time_ms=median) for row, median in zip(rows, medians, strict=True))


def memory_of(trace: Trace, on_device: bool) -> MemoryUsage:
    lower_bound = max(live_bytes(tuple(trace.allocations), len(trace.kernels)), default=0)
    if not on_device:
        return MemoryUsage(
            trace.host_weight_bytes + lower_bound, trace.host_weight_bytes, lower_bound, lower_bound, 0, 0
        )
    weights, activations, staging, uniforms = (
        sum(buffer.size for buffer in trace.buffers if buffer.kind == kind)
        for kind in ("weight", "activation", "staging", "uniform")
    )
    return MemoryUsage(weights + activations + staging + uniforms, weights, activations, lower_bound, staging, uniforms)


def _descriptors(trace: Trace, device: Device, created_per_run: int) -> DescriptorUsage:
    return DescriptorUsage(
        bind_groups=len(trace.bind_groups),
        bindings=sum({row.bind_group: row.bindings for row in trace.kernels}.values()),
        pipelines=len({row.pipeline for row in trace.kernels} - {None}),
        created_per_run=created_per_run,
        storage_binding_limit=device.capabilities.storage_bindings,
        growths=tuple(device.growths),
    )


def _notes(profile: Profile) -> Iterator[str]:
    adapter, kernels, latency = profile.adapter, profile.kernels, profile.latency_ms
    if adapter and adapter.type == "software":
        yield "This is a software adapter, which runs on the CPU. Its times do not predict a real GPU's."
    if adapter and "timestamp-query" not in adapter.features:
        yield "The adapter has no timestamp queries, so kernels were timed on the host, each with its submit and wait."
    if (ratio := sum(row.time_ms for row in kernels) / latency.median) > _NOTABLE_OVERHEAD:
        yield f"Timed one by one, the kernels sum to {ratio:.1f}× the latency, so short ones are overstated."
    if latency.p90 > _NOTABLE_SPREAD * latency.p10:
        yield "The latency varied widely between runs. Something else may be using the machine."
    if profile.descriptors and profile.descriptors.created_per_run:
        yield "The model needs more plans than are kept, so the latency includes planning some of them again."
    if fallbacks := {row.name for row in kernels if row.fallback_reason}:
        yield f"{counted(len(fallbacks), 'node')} fell back to the CPU."
    if borrowed := {row.name for row in kernels if row.variant == "onnx.reference"}:
        yield f"{counted(len(borrowed), 'node')} ran on onnx.reference, which is not written for speed."
