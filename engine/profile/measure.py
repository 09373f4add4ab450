"""Takes a profile: latency from undisturbed runs, and kernel times from separate, instrumented ones."""

import platform
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np

from onnxscope.engine.backends.onnxruntime.session import OrtSession
from onnxscope.engine.backends.selection import Session, describe_session
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.gpu.builder import PARAMETER_BYTES
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.profile.memory import memory_of, stacked
from onnxscope.engine.profile.roofline import describe_machine
from onnxscope.engine.profile.statistics import DEFAULT_SECONDS, check_counts, latency_of, repeats
from onnxscope.engine.profile.timeline import events_of, latency_parts
from onnxscope.engine.records.errors import DeviceError
from onnxscope.engine.records.profile import (
    DescriptorUsage,
    KernelRecord,
    Latency,
    MemoryUsage,
    Phase,
    Profile,
)
from onnxscope.engine.text.wording import counted

ReportProgress = Callable[[str], None]

_NOTABLE_OVERHEAD, _NOTABLE_SPREAD, _NOTABLE_NOISE = 1.25, 1.5, 0.05
# After this many rounds, only every fourth has an instrumented run.
_ALWAYS_INSTRUMENTED = 12


class Measurement:
    """The runs of one session. Making one does the first run and the warm-up."""

    def __init__(self, session: Session, feeds: Feeds, warmup: int, progress: ReportProgress) -> None:
        self._session, self._feeds, self._progress, device = session, feeds, progress, session.device
        self.plain: list[Trace] = []
        self._detailed: list[Trace] = []
        self._created_per_run, self._earlier_growths = 0, len(device.growths) if device else 0
        before = self._created()
        # Drivers may compile at a pipeline's first dispatch, inside its timestamps, so this run never counts.
        self._first = self._run("Planning and compiling")
        self._created_first = self._created() - before
        for index in range(warmup):
            self._run(f"Warming up, run {index + 1}")

    @property
    def description(self) -> str:
        return describe_session(self._session)

    @property
    def _last(self) -> Trace:
        if isinstance(self._session, OrtSession):
            self._session.complete()
        return self._detailed[-1]

    @property
    def latency(self) -> Latency:
        return latency_of([trace.latency_ms for trace in self.plain])

    @property
    def memory(self) -> MemoryUsage:
        return memory_of(self._last, on_device=self._session.device is not None)

    @property
    def dispatches(self) -> int:
        return len(self._last.kernels)

    def time_model(self) -> None:
        before = self._created()
        self.plain.append(self._run(f"Timing the model, run {len(self.plain) + 1}"))
        self._created_per_run = max(self._created_per_run, (self._created() - before).total())

    def time_kernels(self) -> None:
        if len(self.plain) <= _ALWAYS_INSTRUMENTED or len(self.plain) % 4 == 0:
            self._detailed.append(self._run(f"Timing each kernel, run {len(self._detailed) + 1}", detailed=True))

    def profile(
        self, model_sha256: str, passes: tuple[str, ...], lead_up: Sequence[tuple[Phase, float]] = ()
    ) -> Profile:
        device, last = self._session.device, self._last
        foreign = self._session if isinstance(self._session, OrtSession) else None
        # Racing updates on a GPU could steer control flow differently from run to run.
        alike = [each for each in self._detailed if [k.name for k in each.kernels] == [k.name for k in last.kernels]]
        middle, spans = _middle(self.plain), [each.gpu_span_ms for each in self.plain if each.gpu_span_ms is not None]
        transfer_times = np.median(
            [[each.time_ms for each in t.transfers] for t in alike if len(t.transfers) == len(last.transfers)], axis=0
        )
        profile = Profile(
            backend="wgpu" if device else "onnxruntime" if foreign else "numpy",
            runtime=self.description if foreign else "",
            runtime_options=foreign.options if foreign else None,
            adapter=device.info if device else None,
            model_sha256=model_sha256,
            inputs=self._feeds.infos,
            passes=passes,
            versions={"python": platform.python_version()}
            | {n: version(n) for n in ("onnxscope", "onnx", "numpy", "wgpu")}
            | ({"onnxruntime": foreign.version} if foreign else {}),
            first_run_ms=self._first.latency_ms,
            latency_ms=self.latency,
            gpu_span_ms=float(np.median(spans)) if spans else None,
            kernels=median_kernels(alike),
            transfers=tuple(
                replace(t, time_ms=ms) for t, ms in zip(last.transfers, transfer_times.tolist(), strict=True)
            ),
            allocations=tuple(last.allocations) if device else stacked(last.allocations),
            memory=self.memory,
            descriptors=self._descriptors(last, device) if device else None,
            notes=(),
            shaders={number: shader.source() for number, shader in last.shaders.items()},
            machine=describe_machine(),
            taken_at=datetime.now(UTC).isoformat(timespec="seconds"),
            latency_parts_ms=latency_parts(middle),
            events=(
                *events_of(self._first, "cold", lead_up),
                *events_of(middle[0], "steady"),
                *events_of(_middle(alike)[0], "instrumented"),
            ),
        )
        return replace(profile, notes=tuple(_notes(profile)))

    def _run(self, label: str, detailed: bool = False) -> Trace:
        self._progress(label)
        self.outputs = self._session.run(self._feeds.values, self._feeds.seed, trace := Trace(detailed))
        return trace

    def _created(self) -> Counter[str]:
        return self._session.device.created.copy() if self._session.device else Counter()

    def _descriptors(self, trace: Trace, device: Device) -> DescriptorUsage:
        return DescriptorUsage(
            bind_groups=len(trace.bind_groups),
            bindings=sum({row.bind_group: row.bindings for row in trace.kernels}.values()),
            pipelines=len(trace.shaders),
            created_per_run=self._created_per_run,
            storage_binding_limit=device.capabilities.storage_bindings,
            growths=tuple(device.growths[self._earlier_growths :]),
            layouts=len({shader.binding_kinds for shader in trace.shaders.values()}),
            buffers=len(trace.buffers),
            submits=self.plain[-1].submits,
            created_by_first_run=dict(self._created_first),
            parameter_bytes=len(trace.bind_groups) * PARAMETER_BYTES,
            parameter_capacity_bytes=device.parameters.capacity * PARAMETER_BYTES,
        )


def measure(
    session: Session,
    feeds: Feeds,
    *,
    warmup: int,
    runs: int | None,
    seconds: float = DEFAULT_SECONDS,
    progress: ReportProgress,
) -> Measurement:
    check_counts(warmup, runs, seconds)
    measurement = Measurement(session, feeds, warmup, progress)
    # In turns, so that a machine whose speed drifts affects both kinds alike.
    for _ in repeats(runs, seconds, lambda: measurement.latency.stable):
        measurement.time_model()
        measurement.time_kernels()
    return measurement


def _middle(traces: Sequence[Trace]) -> list[Trace]:
    return sorted(traces, key=lambda trace: trace.latency_ms)[(len(traces) - 1) // 2 : len(traces) // 2 + 1]


def median_kernels(traces: Sequence[Trace]) -> tuple[KernelRecord, ...]:
    rows, times = traces[-1].kernels, np.array([[row.time_ms for row in trace.kernels] for trace in traces])
    if np.isnan(times).all(axis=0).any():
        raise DeviceError("The adapter's timestamps ran backwards in every run of a kernel. Try again with more runs.")
    percentile = np.nanpercentile if np.isnan(times).any() else np.percentile
    figures = percentile(times, [50, 10, 90], axis=0).T.tolist() if rows else []
    return tuple(
        replace(row, time_ms=median, p10_ms=p10, p90_ms=p90, number=number)
        for number, (row, (median, p10, p90)) in enumerate(zip(rows, figures, strict=True))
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
    elif latency.noise is None:
        yield f"With {counted(len(latency.samples), 'run')}, the median's noise is unknown. Allow more time or runs."
    elif latency.noise > _NOTABLE_NOISE:
        yield "The median did not settle. Allow more time or runs."
    if profile.descriptors and profile.descriptors.created_per_run:
        yield "The model needs more plans than are kept, so the latency includes planning some of them again."
    if fallbacks := {row.name for row in kernels if row.fallback_reason}:
        yield f"{counted(len(fallbacks), 'node')} fell back to the CPU. Peak memory counts only GPU buffers."
    if borrowed := {row.name for row in kernels if row.variant == "onnx.reference"}:
        yield f"{counted(len(borrowed), 'node')} ran on onnx.reference, which is not written for speed."
