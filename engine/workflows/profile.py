"""Measures a step: its whole profile, its latency over a dimension, and its gain over the step before."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from onnxscope.engine.backends.base import Backend, Tuner
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.backends.wgpu.cost_estimate import estimate_program_cost
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.scopes import common_scope
from onnxscope.engine.graph.values import name_of
from onnxscope.engine.inputs.feeds import Feeds, at_size, check_feeds
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.profile.findings import findings_of
from onnxscope.engine.profile.imported import import_profile, with_node_costs
from onnxscope.engine.profile.interleaved import run_interleaved
from onnxscope.engine.profile.measure import Measurement, measure
from onnxscope.engine.profile.unfused import unfused_findings
from onnxscope.engine.profile.weights import weight_bytes_by_kernel
from onnxscope.engine.records.backends import NodeCost, RunOptions, Tuned
from onnxscope.engine.records.errors import (
    DeviceError,
    InternalError,
    ModelError,
    ProviderUnusedError,
    UsageError,
    suppress_expected_errors,
)
from onnxscope.engine.records.inputs import find_dimension
from onnxscope.engine.records.language import is_cache
from onnxscope.engine.records.measuring import PROFILE_DEFAULTS, MeasureOptions
from onnxscope.engine.records.placement import CPU
from onnxscope.engine.records.profile import PlacementReport, Profile, Sweep, SweepPoint
from onnxscope.engine.records.steps import Gain, PassChoice, Rewrite
from onnxscope.engine.text.generation import ONE_SHAPE_NOTE
from onnxscope.engine.text.providers import describe_refusal
from onnxscope.engine.workflows.assumed_sizes import assumed_sizes_context
from onnxscope.engine.workflows.info import estimate_cost, facts_at
from onnxscope.engine.workflows.placement import placement_on
from onnxscope.engine.workflows.workspace import StepContext, workflow

# On a larger graph, trying the passes would take longer than the profile.
_MAX_NODES_TRIED = 6000


def backend_to_measure(context: StepContext, options: RunOptions) -> tuple[Backend, str | None]:
    """The backend, with any note on its choice. Open sessions are closed, so that a first run is a cold one."""
    context.workspace.sessions.clear()
    return choose_backend(options, measuring=True)


@workflow
def profile_step(context: StepContext, options: RunOptions, measuring: MeasureOptions = PROFILE_DEFAULTS) -> Profile:
    """Measures latency, kernels, memory and descriptors, and says what could be done about them."""
    workspace = context.workspace
    backend, note = backend_to_measure(context, options)
    measured = backend
    try:
        with assumed_sizes_context(context):
            measurement = measure(backend, context.step.program, context.feeds(), measuring, context.progress)
    except ProviderUnusedError:
        # The profile is still of use for its placement and findings, but it must bear the CPU provider's name.
        note = f"The provider {options.provider} takes none of this model's nodes, so these figures are the CPU's."
        on_cpu = replace(options, backend=backend.name, provider=CPU, provider_options=())
        measured, _ = choose_backend(on_cpu, measuring=True)
        measurement = measure(measured, context.step.program, context.feeds(), measuring, context.progress)
    profile = measurement.profile(workspace.info.sha256, context.passes, workspace.load_ms)
    del measurement  # Its session's memory is needed for measuring the peaks.
    context.progress("Looking for findings")
    notes = (note, *profile.notes) if note else profile.notes
    if any(is_cache(each.name, each.shape) for each in profile.inputs):
        notes = (ONE_SHAPE_NOTE, *notes)
    profile = explained(context, replace(profile, ceilings=measured.peaks(), notes=notes))
    report = placement_on(context, backend)
    return profile if report is None else _with_placement(profile, report)


@workflow
def import_ort_profile(context: StepContext, path: Path, options: RunOptions) -> Profile:
    """Reads a profile that ONNX Runtime wrote for this step. FLOPs are those of the current inputs' shapes."""
    context.progress(f"Reading {path.name}")
    sha256 = context.workspace.info.sha256
    profile = import_profile(
        path, context.step, options, sha256, context.feeds().infos, is_original=context.number == 0
    )
    return explained(context, replace(profile, passes=context.passes))


@workflow
def check_dimension(context: StepContext, dimension: str) -> None:
    """Refuses a dimension that cannot be swept, so that a slip is found before any measuring."""
    find_dimension(context.inputs, dimension)


@workflow
def sweep_step(
    context: StepContext,
    dimension: str,
    sizes: Sequence[int],
    options: RunOptions,
    measuring: MeasureOptions = PROFILE_DEFAULTS,
) -> Sweep:
    """Latency and memory at each size of a dynamic dimension. Inputs that change shape are generated."""
    backend, _ = backend_to_measure(context, options)
    if not sizes or min(sizes) < 0:
        raise UsageError("A sweep needs at least one size, and none below 0.")
    check_dimension(context, dimension)
    step = context.step
    given = context.feeds()

    def point(size: int) -> SweepPoint:
        def progress(text: str) -> None:
            context.progress(f"{dimension}={size}: {text}")

        try:
            feeds = at_size(step.model, given, dimension, size)
            check_feeds(step.model, feeds)
            measurement = measure(backend, step.program, feeds, measuring, progress)
        except InternalError:
            raise
        except (ModelError, UsageError, DeviceError) as error:
            return SweepPoint(size, None, None, str(error))
        return SweepPoint(size, measurement.latency, measurement.memory)

    return Sweep(dimension, backend.description, tuple(map(point, sizes)))


@workflow
def measure_gain(context: StepContext, options: RunOptions, measuring: MeasureOptions = PROFILE_DEFAULTS) -> Gain:
    """What the step's pass changes in latency, dispatches and peak memory."""
    if context.number == 0:
        raise UsageError("The original has no step before it.")
    context.progress(f"Measuring {context.step.info.name}")
    backend, _ = backend_to_measure(context, options)
    before, after = (
        Measurement(backend, each.step.program, each.feeds(), measuring, progress=lambda _: None)
        for each in (context.earlier(context.number - 1), context)
    )
    change = run_interleaved(before, after, measuring, kernels=False)
    is_real = change.verdict != "same" and backend.latency_clock != "simulated"
    gain = Gain(backend.description, before.cost, after.cost, before.runs, beyond_noise=is_real)
    context.workspace.gains.setdefault(context.step, {})[backend.description] = gain
    return gain


@workflow
def tune_step(context: StepContext, options: RunOptions) -> tuple[Tuned, ...]:
    """Autotunes the kernels at this step's shapes. Later runs on this adapter and driver use the fastest variants."""
    backend, _ = backend_to_measure(context, options)
    return require_tuner(backend).tune(context.step.program, context.feeds(), context.progress)


def require_tuner(backend: Backend) -> Tuner:
    if backend.tuner is None:
        raise UsageError("Only kernels on a wgpu adapter have variants to tune.")
    return backend.tuner


def explained(
    context: StepContext, profile: Profile, feeds: Feeds | None = None, *, tries_passes: bool = True
) -> Profile:
    """Adds what only the model can tell: each kernel's module and weights, and the findings.

    `feeds` are those that ran, if they are not the step's own.
    """
    if profile.has_own_kernels:
        trials = _try_passes(context) if tries_passes else {}
    else:
        # Another runtime counts no FLOPs, and what our passes would do to our kernels says little of its own.
        trials = {}
        profile = with_node_costs(profile, _node_costs(context, feeds), context.step.program)
    weights = weight_bytes_by_kernel(context.step.model, profile.kernels)
    kernels = tuple(
        replace(kernel, scope=scope, weight_bytes=size)
        for kernel, scope, size in zip(profile.kernels, _kernel_scopes(context, profile), weights, strict=True)
    )
    profile = replace(profile, kernels=kernels)
    replacing = {name for name in trials if PASSES[name].replaces_kernels}
    unfused = unfused_findings(profile, context.step.program)
    return replace(profile, findings=findings_of(profile, trials, replacing, unfused))


def _with_placement(profile: Profile, report: PlacementReport) -> Profile:
    """Adds the partitions and their findings, and gives each kernel that was left to the CPU its reason."""
    refusals = (refusal for partition in report.partitions for refusal in partition.refusals)
    reasons = {name: describe_refusal(refusal) for refusal in refusals for name in refusal.nodes}
    kernels = tuple(
        replace(kernel, fallback_reason=reasons.get(kernel.name)) if kernel.device == "cpu" else kernel
        for kernel in profile.kernels
    )
    return replace(profile, kernels=kernels, placement=report.partitions, findings=report.findings + profile.findings)


def _kernel_scopes(context: StepContext, profile: Profile) -> list[str]:
    """The module of the node that each kernel is named after, where the graph shows its time too.

    A kernel of another runtime may do the work of further nodes, in other modules.
    """
    origins = {
        name_of(node): origins_of(node) for node in ir.traversal.RecursiveGraphIterator(context.step.model.graph)
    }
    scopes = context.workspace.scopes
    return ["/".join(common_scope(origins.get(each.name, each.nodes), scopes)) for each in profile.kernels]


def _node_costs(context: StepContext, feeds: Feeds | None) -> Mapping[str, NodeCost]:
    try:
        if feeds is None:
            return estimate_cost(context, by_node=True).costs
        facts = facts_at(context, {info.name: info.shape for info in feeds.infos})
        return estimate_program_cost(context.step.program, feeds, facts, Capabilities(), None, by_node=True).costs
    except ModelError:
        return {}


def _try_passes(context: StepContext) -> dict[str, tuple[Rewrite, ...]]:
    """What each pass that has not run yet would do to this step."""
    trials: dict[str, tuple[Rewrite, ...]] = {}
    if context.step.info.nodes_after > _MAX_NODES_TRIED:
        return trials
    for name, candidate in PASSES.items():
        if (candidate.removes_kernels or candidate.replaces_kernels) and name not in context.passes:
            with suppress_expected_errors():
                trials[name] = context.step.then(PassChoice(name), limit=sys.maxsize).info.rewrites
    return trials
