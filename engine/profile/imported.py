"""Profiles whose kernels are ONNX Runtime's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import msgspec

from onnxscope.engine.backends.browser.backend import BrowserBackend
from onnxscope.engine.backends.browser.console import Event, PrintedProfile, read_console
from onnxscope.engine.backends.browser.kernels import fill_web_traces, timing_caveats
from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from onnxscope.engine.backends.onnxruntime.caveats import ort_caveats
from onnxscope.engine.backends.onnxruntime.library import short_provider_name
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.placement import Placement
from onnxscope.engine.backends.onnxruntime.profile_reader import (
    OrtRun,
    events_in,
    profile_errors,
    read_profile_text,
    require_runs,
    runs_in,
)
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.history import Step
from onnxscope.engine.profile.measure import median_kernels
from onnxscope.engine.profile.memory import with_offsets
from onnxscope.engine.profile.notes import clock_notes
from onnxscope.engine.profile.statistics import latency_of
from onnxscope.engine.profile.timeline import events_of
from onnxscope.engine.records.backends import Level, NodeCost, RunOptions
from onnxscope.engine.records.errors import ModelError, UnsupportedError, UsageError
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import UNMATCHED, KernelRecord, Profile
from onnxscope.engine.text.backends import RUNTIME_TITLES
from onnxscope.engine.text.wording import counted, listed


def import_profile(
    path: Path, step: Step, options: RunOptions, sha256: str, inputs: tuple[InputInfo, ...], *, is_original: bool
) -> Profile:
    """Reads a profile that ONNX Runtime wrote or printed elsewhere, and places its kernels on the step's nodes."""
    with profile_errors(path):
        profiles = _profiles_in(read_profile_text(path))
        printed = max(reversed(profiles), key=lambda each: _share_of_known_names(each, step.program))
        first, *later = require_runs(runs_in(printed.events), path)
    in_browser = printed.is_from_a_browser
    candidates = later or [first]
    last = candidates[-1]
    runs = [run for run in candidates if _signature(run) == _signature(last)]
    traces = [Trace(detailed=True, latency_ms=run.time_ms) for run in runs]
    if in_browser:
        # The graph that ONNX Runtime would make here is that of another provider.
        placement = Placement(step.program, (), as_loaded=is_original, facts=step.facts)
        fill_web_traces(placement, traces, runs)
    else:
        placement = _best_placement(last, step, options, is_original)
        placement.fill_traces(traces, runs)
    if not any(kernel.nodes for kernel in traces[-1].kernels):
        advice = "Give the model that it was made with."
        if not placement.optimized and not in_browser:
            advice += " Kernels from functions can be placed only where ONNX Runtime loads the model."
        raise UsageError(f"No kernel in {path} belongs to this model. {advice}")

    notes = ["This profile was made elsewhere. Its latency includes the cost of ONNX Runtime's profiler."]
    if not printed.has_latency:
        notes = ["This profile was made elsewhere, and has only the GPU's kernels. Its latency is just their sum."]
    notes.append("Memory is the sum of its tensors' sizes, without its arena.")
    if len(profiles) > 1:
        notes.append(
            f"Of the {len(profiles)} profiles in the file, number {profiles.index(printed) + 1} fits this model best."
        )
    if in_browser:
        notes += timing_caveats(runs)
    if not later:
        notes.append("It has one run only, which is usually slower than later ones.")
    if len(runs) < len(later):
        notes.append(f"Of its later runs, the {len(runs)} with the shapes of the last were used.")
    unknown = {kernel.op for kernel in last.leaves()} - set(_operators_in(placement.optimized))
    if placement.optimized and unknown:
        notes.append(
            f"Here this model has no {listed(sorted(unknown))}. If the profile is of another model, and not just of "
            "another machine or level, its times land on the wrong nodes."
        )
    providers = ", ".join(dict.fromkeys(short_provider_name(kernel.provider) for kernel in last.leaves()))
    backend = BrowserBackend.name if in_browser else OrtBackend.name
    return Profile(
        backend=backend,
        adapter=None,
        model_sha256=sha256,
        inputs=inputs,
        passes=(),
        versions={},
        first_run_ms=first.time_ms,
        latency_ms=latency_of([run.time_ms for run in runs]),
        gpu_span_ms=None,
        kernels=median_kernels(traces),
        transfers=tuple(traces[-1].transfers),
        allocations=with_offsets(traces[-1].allocations),
        memory=traces[-1].memory,
        descriptors=None,
        notes=(*notes, *clock_notes(traces[-1].kernels), *ort_caveats(traces[-1].kernels)),
        events=tuple(events_of(traces[-1], "instrumented")),
        runtime=f"{RUNTIME_TITLES[backend]}, {providers}, imported",
    )


def _profiles_in(text: str) -> list[PrintedProfile]:
    """The profile that a JSON file is, or else those in a saved console."""
    try:
        return [PrintedProfile.of_file(msgspec.convert(events_in(text), list[Event]))]
    except json.JSONDecodeError as error:
        if profiles := read_console(text):
            return profiles
        raise ValueError(f"no line is from onnxruntime-web's profiler, and it is no JSON: {error}") from None


def _share_of_known_names(profile: PrintedProfile, program: Program) -> float:
    """How well a profile fits a model. A page may have run several, such as an encoder and a decoder."""
    known = {call.name for call in program.all_calls()}
    names = {str(event.get("name")) for event in profile.events if event.get("cat") == "Node"}
    stems = {re.sub(r"(_token_\d+)?_kernel_time$", "", name) for name in names}
    return len(stems & known) / max(len(stems | known), 1)


def _signature(run: OrtRun) -> list[tuple[str, str, str, bool]]:
    """What runs must share for their times to be taken together."""
    return [(kernel.name, kernel.op, kernel.shapes, kernel.device_ms is None) for kernel in run.leaves()]


def _best_placement(run: OrtRun, step: Step, options: RunOptions, as_loaded: bool) -> Placement:
    """Places the kernels with the help of the graph that ONNX Runtime makes here, at the level that fits them best."""
    kernel_count = len(run.leaves())
    scored = []
    for level in dict.fromkeys((options.level, *reversed(get_args(Level)))):
        optimized = _optimized_graph(step.program, replace(options, level=level))
        placement = Placement(step.program, optimized, as_loaded=as_loaded, facts=step.facts)
        aligned = len([each for each in placement.place(run) if each.node is not None])
        scored.append((aligned, placement))
        if not optimized or aligned == kernel_count:
            break
    _, best = max(scored, key=lambda each: each[0])
    return best


def _optimized_graph(program: Program, options: RunOptions) -> list[OrtNode]:
    """The graph that ONNX Runtime makes here. Empty if it cannot make one."""
    wanted = replace(options, backend=OrtBackend.name, adapter=None, fallback=True, kernels="auto")
    try:
        return OrtBackend.from_options(wanted).open(program).optimized_graph()
    except (ModelError, UnsupportedError, UsageError):
        return []


def _operators_in(nodes: Sequence[OrtNode]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        for body in node.bodies.values():
            yield from _operators_in(body)


def with_node_costs(profile: Profile, costs: Mapping[str, NodeCost], program: Program) -> Profile:
    """Gives each kernel the estimated FLOPs of its nodes, for a runtime that counts none, and notes what is missing."""
    per_call = {name: cost.flops_per_call for name, cost in costs.items() if cost.flops_per_call is not None}
    control_flow = {call.name for call in program.all_calls() if call.bodies}
    by_origin = defaultdict(list)
    for call in program.all_calls():
        for origin in call.origins:
            by_origin[origin].append(call.name)

    def with_flops(kernel: KernelRecord) -> KernelRecord:
        own = kernel.counted_nodes
        if own is None:
            own = tuple(dict.fromkeys(name for origin in kernel.nodes for name in by_origin[origin]))
        # A kernel lies on control flow itself only where its own node is not known.
        names = [name for name in own if name not in control_flow]
        is_lost = kernel.variant == UNMATCHED or (bool(own) and not names)
        is_partial = is_lost or any(name not in per_call for name in names)
        return replace(kernel, flops=sum(per_call.get(name, 0) for name in names), flops_partial=is_partial)

    kernels = tuple(map(with_flops, profile.kernels))
    notes = list(profile.notes)
    if partial := [kernel for kernel in kernels if kernel.flops_partial]:
        notes.append(
            f"FLOPs are estimated from the model. Those of {counted(len(partial), 'kernel')} could not be, "
            "so totals are lower bounds."
        )
    return replace(profile, kernels=kernels, notes=tuple(notes))
