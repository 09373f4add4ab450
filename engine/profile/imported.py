"""Profiles whose kernels are ONNX Runtime's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.backends.onnxruntime.attribution import OrtNode
from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from onnxscope.engine.backends.onnxruntime.caveats import ort_caveats
from onnxscope.engine.backends.onnxruntime.library import short_provider_name
from onnxscope.engine.backends.onnxruntime.profile_reader import OrtRun, read_ort_profile
from onnxscope.engine.backends.onnxruntime.session import fill_traces
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.ops.program import Program
from onnxscope.engine.profile.measure import median_kernels
from onnxscope.engine.profile.memory import with_offsets
from onnxscope.engine.profile.statistics import latency_of
from onnxscope.engine.profile.timeline import events_of
from onnxscope.engine.records.backends import NodeCost, RunOptions
from onnxscope.engine.records.errors import ModelError, UnsupportedError, UsageError
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.wording import listed


def import_profile(
    path: Path, program: Program, options: RunOptions, sha256: str, inputs: tuple[InputInfo, ...]
) -> Profile:
    """Reads a profile that ONNX Runtime wrote elsewhere, and places its kernels on the program's nodes."""
    first, *later = read_ort_profile(path)
    candidates = later or [first]
    last = candidates[-1]
    runs = [run for run in candidates if _signature(run) == _signature(last)]
    optimized = _optimized_graph(program, options)
    traces = [Trace(detailed=True, latency_ms=run.time_ms) for run in runs]
    fill_traces(traces, runs, program, optimized)
    if not any(kernel.nodes for kernel in traces[-1].kernels):
        raise UsageError(f"No kernel in {path} belongs to this model. Give the model that it was made with.")

    notes = ["This profile was made elsewhere. Its latency includes the cost of ONNX Runtime's profiler."]
    if not later:
        notes.append("It has one run only, which is usually slower than later ones.")
    if len(runs) < len(later):
        notes.append(f"Of its later runs, the {len(runs)} with the shapes of the last were used.")
    unknown = {kernel.op for kernel in last.kernels} - {node.op for node in optimized.values()}
    if optimized and unknown:
        notes.append(
            f"Here this model has no {listed(sorted(unknown))}. If the profile is of another model, and not just of "
            "another machine or level, its times land on the wrong nodes."
        )
    providers = ", ".join(dict.fromkeys(short_provider_name(kernel.provider) for kernel in last.kernels))
    return Profile(
        backend=OrtBackend.name,
        adapter=None,
        model_sha256=sha256,
        inputs=inputs,
        passes=(),
        versions={},
        first_run_ms=first.time_ms,
        latency_ms=latency_of([run.time_ms for run in runs]),
        gpu_span_ms=None,
        kernels=median_kernels(traces),
        transfers=(),
        allocations=with_offsets(traces[-1].allocations),
        memory=traces[-1].memory,
        descriptors=None,
        notes=(*notes, *ort_caveats(traces[-1].kernels)),
        events=tuple(events_of(traces[-1], "instrumented")),
        runtime=f"ONNX Runtime, {providers}, imported",
    )


def _signature(run: OrtRun) -> list[tuple[str, str]]:
    return [(kernel.name, kernel.shapes) for kernel in run.kernels]


def _optimized_graph(program: Program, options: RunOptions) -> Mapping[str, OrtNode]:
    """The graph that ONNX Runtime makes here, which helps to place the kernels. Empty if it cannot make one."""
    wanted = replace(options, backend=OrtBackend.name, adapter=None, fallback=True)
    try:
        return OrtBackend.from_options(wanted).open(program).optimized_graph()
    except (ModelError, UnsupportedError, UsageError):
        return {}


def with_node_costs(profile: Profile, costs: Mapping[str, NodeCost]) -> Profile:
    """Gives each kernel the FLOPs of its original nodes, for a runtime that counts none."""
    kernels = tuple(
        replace(kernel, flops=sum(costs[name].flops for name in kernel.nodes if name in costs))
        for kernel in profile.kernels
    )
    return replace(profile, kernels=kernels)
