"""Profiles whose kernels are ONNX Runtime's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.backends.onnxruntime.attribution import OrtNode
from onnxscope.engine.backends.onnxruntime.profile_reader import read_ort_profile
from onnxscope.engine.backends.onnxruntime.session import OrtSession, fill_traces
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.ops.program import Program
from onnxscope.engine.profile.measure import median_kernels
from onnxscope.engine.profile.memory import memory_of, stacked
from onnxscope.engine.profile.statistics import latency_of
from onnxscope.engine.profile.timeline import events_of
from onnxscope.engine.records.backends import NodeCost, RunOptions
from onnxscope.engine.records.errors import UsageError, suppress_expected_errors
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import INSERTED, UNMATCHED, Profile
from onnxscope.engine.text.wording import listed


def import_profile(
    path: Path, program: Program, options: RunOptions, sha256: str, inputs: tuple[InputInfo, ...]
) -> Profile:
    """Where ONNX Runtime is installed, the graph that it makes here helps to place the kernels."""
    (first, *later), optimized = read_ort_profile(path), dict[str, OrtNode]()
    with suppress_expected_errors():
        optimized = OrtSession(program, options).optimized_graph()
    last = (later or [first])[-1]
    runs = [
        run
        for run in later or [first]
        if [(k.name, k.shapes) for k in run.kernels] == [(k.name, k.shapes) for k in last.kernels]
    ]
    fill_traces(traces := [Trace(True, run.time_ms) for run in runs], runs, program, optimized)
    if not any(kernel.nodes for kernel in traces[-1].kernels):
        raise UsageError(f"No kernel in {path} belongs to this model. Give the model that it was made with.")
    notes = ["This profile was made elsewhere. Its latency includes the cost of ONNX Runtime's profiler."]
    notes += ["It has one run only, which is usually slower than later ones."] * (not later)
    notes += [f"Of its later runs, the {len(runs)} with the shapes of the last were used."] * (len(runs) < len(later))
    if optimized and (foreign := {k.op for k in last.kernels} - {node.op for node in optimized.values()}):
        notes.append(
            f"Here this model has no {listed(sorted(foreign))}. If the profile is of another model, and not just of "
            "another machine or level, its times land on the wrong nodes."
        )
    providers = ", ".join(dict.fromkeys(each.provider.removesuffix("ExecutionProvider") for each in last.kernels))
    return Profile(
        backend="onnxruntime",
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
        allocations=stacked(traces[-1].allocations),
        memory=memory_of(traces[-1], on_device=False),
        descriptors=None,
        notes=tuple(notes),
        events=tuple(events_of(traces[-1], "instrumented")),
        runtime=f"ONNX Runtime, {providers}, imported",
    )


def with_work(profile: Profile, costs: Mapping[str, NodeCost]) -> Profile:
    """Gives each kernel the FLOPs of its original nodes, and says how much of the time found no node."""
    kernels = tuple(replace(k, flops=sum(costs[n].flops for n in k.nodes if n in costs)) for k in profile.kernels)
    total = sum(each.time_ms for each in kernels) or 1
    inserted, unmatched = (
        sum(k.time_ms for k in kernels if k.variant == kind) / total for kind in (INSERTED, UNMATCHED)
    )
    notes = [
        f"Kernels that ONNX Runtime inserted take {inserted:.1%} of the time, and unmatched ones {unmatched:.1%}.",
        "Memory is the sum of its tensors' sizes, without its arena.",
    ]
    notes += ["On a GPU, its profiler times the launch of a kernel, not its work."] * any(
        k.device == "gpu" for k in kernels
    )
    return replace(profile, kernels=kernels, notes=(*profile.notes, *notes))
