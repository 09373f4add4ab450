"""Takes a profile: latency from undisturbed runs, and kernel times from separate, instrumented ones."""

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.peaks import describe_machine
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.profile.memory import with_offsets
from onnxscope.engine.profile.notes import notes_on
from onnxscope.engine.profile.statistics import latency_of, repeats
from onnxscope.engine.profile.timeline import events_of, latency_parts
from onnxscope.engine.records.errors import DeviceError
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.measuring import MeasureOptions, ReportProgress
from onnxscope.engine.records.profile import (
    DescriptorUsage,
    Growth,
    KernelRecord,
    Latency,
    MemoryUsage,
    Profile,
    TransferRecord,
)
from onnxscope.engine.records.steps import RunCost

# After this many rounds, only every fourth has an instrumented run.
_ALWAYS_INSTRUMENTED = 12


@dataclass(frozen=True)
class Runs:
    """The traces of one program in one session."""

    first: Trace
    undisturbed: Sequence[Trace]
    instrumented: Sequence[Trace]
    growths: Sequence[Growth]
    open_ms: float


class Measurement:
    """The runs of one program in a new session. Making one does the first run and the warm-up."""

    def __init__(
        self, backend: Backend, program: Program, feeds: Feeds, options: MeasureOptions, progress: ReportProgress
    ) -> None:
        self._backend = backend
        self._feeds = feeds
        self._progress = progress
        self._undisturbed: list[Trace] = []
        self._instrumented: list[Trace] = []
        self._growths: list[Growth] = []
        self._completed: Trace | None = None
        start = time.perf_counter()
        self._session = backend.open(program)
        self._open_ms = self._session.load_ms or (time.perf_counter() - start) * 1000
        # Drivers may compile at a pipeline's first dispatch, inside its timestamps, so this run never counts.
        self._first = self._run("Planning and compiling")
        for index in range(options.warmup):
            self._run(f"Warming up, run {index + 1}")

    @property
    def runs(self) -> int:
        """The number of timed runs so far."""
        return len(self._undisturbed)

    @property
    def latency(self) -> Latency:
        return latency_of([trace.latency_ms for trace in self._undisturbed])

    @property
    def memory(self) -> MemoryUsage:
        return self._last_instrumented.memory

    @property
    def cost(self) -> RunCost:
        memory = self.memory
        return RunCost(self.latency.median, len(self._last_instrumented.kernels), memory.peak_bytes, memory.method)

    def run_on(self, feeds: Feeds) -> list[Value]:
        """The outputs for other inputs, from a run that is not measured."""
        return self._session.run(feeds.values, feeds.seed)

    def time_model(self) -> None:
        self._undisturbed.append(self._run(f"Timing the model, run {self.runs + 1}"))

    def time_kernels(self) -> None:
        if self.runs <= _ALWAYS_INSTRUMENTED or self.runs % 4 == 0:
            label = f"Timing each kernel, run {len(self._instrumented) + 1}"
            trace = self._run(label, detailed=True)
            # This ends, because a device whose timestamps stay bad turns to the host's clock.
            while trace.has_bad_timestamps:
                trace = self._run(label, detailed=True)
            self._instrumented.append(trace)

    def profile(self, model_sha256: str, passes: tuple[str, ...], load_ms: float = 0.0) -> Profile:
        """All the runs so far as one record. `load_ms` is the time that reading the file took."""
        _ = self._last_instrumented
        runs = Runs(self._first, self._undisturbed, self._instrumented, self._growths, self._open_ms)
        profile = profile_of(self._backend, runs, self._feeds.infos, model_sha256, passes, load_ms)
        return replace(profile, load_ms=self._session.load_ms, notes=(*profile.notes, *self._session.caveats))

    @property
    def _last_instrumented(self) -> Trace:
        """The latest instrumented run, completed with what the session can tell only after the timed runs."""
        last = self._instrumented[-1]
        if last is not self._completed:
            self._session.finish_traces()
            self._progress("Measuring memory")
            self._session.measure_memory(self._feeds.values, self._feeds.seed, last)
            self._completed = last
        return last

    def _run(self, label: str, detailed: bool = False) -> Trace:
        self._progress(label)
        trace = Trace(detailed)
        self.outputs = self._session.run(self._feeds.values, self._feeds.seed, trace)
        self._growths += trace.growths
        return trace


def measure(
    backend: Backend, program: Program, feeds: Feeds, options: MeasureOptions, progress: ReportProgress
) -> Measurement:
    """Runs a program until its latency is known."""
    measurement = Measurement(backend, program, feeds, options, progress)
    # The two kinds of run are interleaved, so that a machine whose speed drifts affects both alike.
    for _ in repeats(options.runs, options.seconds, lambda: measurement.latency.stable):
        measurement.time_model()
        measurement.time_kernels()
    return measurement


def profile_of(
    backend: Backend,
    runs: Runs,
    inputs: tuple[InputInfo, ...],
    model_sha256: str,
    passes: tuple[str, ...],
    load_ms: float,
) -> Profile:
    """The runs as one record."""
    last = runs.instrumented[-1]
    # Racing updates on a GPU could steer control flow differently from run to run.
    alike = [trace for trace in runs.instrumented if _names_and_clocks(trace) == _names_and_clocks(last)]
    median_runs = _median_runs(runs.undisturbed)
    spans = [trace.gpu_span_ms for trace in runs.undisturbed if trace.gpu_span_ms is not None]
    profile = Profile(
        backend=backend.name,
        runtime="" if backend.has_own_kernels else backend.description,
        runtime_options=backend.runtime_options,
        adapter=backend.adapter,
        latency_clock=backend.latency_clock,
        model_sha256=model_sha256,
        inputs=inputs,
        passes=passes,
        versions={**_engine_versions(), **backend.versions},
        first_run_ms=runs.first.latency_ms,
        latency_ms=latency_of([trace.latency_ms for trace in runs.undisturbed]),
        gpu_span_ms=float(np.median(spans)) if spans and last.gpu_span_ms is not None else None,
        kernels=median_kernels(alike),
        transfers=_median_transfers(alike),
        allocations=with_offsets(last.allocations),
        memory=last.memory,
        descriptors=_descriptors(runs),
        notes=(),
        shaders={number: shader.source() for number, shader in last.shaders.items()},
        machine=describe_machine(),
        taken_at=datetime.now(UTC).isoformat(timespec="seconds"),
        latency_parts_ms=latency_parts(median_runs),
        events=(
            *events_of(runs.first, "cold", (("load", load_ms), ("plan", runs.open_ms))),
            *events_of(median_runs[0], "steady"),
            *events_of(_median_runs(alike)[0], "instrumented"),
        ),
    )
    return replace(profile, notes=(*notes_on(profile), *backend.caveats(profile.kernels)))


def _descriptors(runs: Runs) -> DescriptorUsage | None:
    instrumented = runs.instrumented[-1]
    if instrumented.descriptors is None:
        return None
    return replace(
        instrumented.descriptors,
        created_per_run=max(trace.created.total() for trace in runs.undisturbed),
        created_by_first_run=dict(runs.first.created),
        growths=tuple(runs.growths),
        submits=runs.undisturbed[-1].submits,
    )


def median_kernels(traces: Sequence[Trace]) -> tuple[KernelRecord, ...]:
    """The kernels of runs that all had the same ones, each with its median time and percentiles."""
    kernels = traces[-1].kernels
    if not kernels:
        return ()
    times = np.array([[kernel.time_ms for kernel in trace.kernels] for trace in traces])
    if np.isnan(times).all(axis=0).any():
        raise DeviceError("The adapter's timestamps ran backwards in every run of a kernel. Try again with more runs.")
    # The variant that skips NaN is far slower.
    percentile = np.nanpercentile if np.isnan(times).any() else np.percentile
    figures = percentile(times, [50, 10, 90], axis=0).T.tolist()
    return tuple(
        replace(kernel, time_ms=median, p10_ms=p10, p90_ms=p90, number=number)
        for number, (kernel, (median, p10, p90)) in enumerate(zip(kernels, figures, strict=True))
    )


def _median_transfers(traces: Sequence[Trace]) -> tuple[TransferRecord, ...]:
    transfers = traces[-1].transfers
    alike = [trace for trace in traces if len(trace.transfers) == len(transfers)]
    times = np.median([[each.time_ms for each in trace.transfers] for trace in alike], axis=0).tolist()
    return tuple(replace(each, time_ms=median) for each, median in zip(transfers, times, strict=True))


def _median_runs(traces: Sequence[Trace]) -> list[Trace]:
    """The one or two runs that make the median latency."""
    ordered = sorted(traces, key=lambda trace: trace.latency_ms)
    return ordered[(len(traces) - 1) // 2 : len(traces) // 2 + 1]


def _names_and_clocks(trace: Trace) -> list[tuple[str, str]]:
    return [(kernel.name, kernel.clock) for kernel in trace.kernels]


def _engine_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("onnxscope", "onnx", "numpy", "wgpu")}
    return {"python": platform.python_version(), **libraries}
