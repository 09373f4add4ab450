"""Compares two models or captures: in cost, and in structure."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.matching import compare_models, match_models
from onnxscope.engine.inputs.feeds import Feeds, shared_feeds
from onnxscope.engine.inputs.language.parts import model_file_of
from onnxscope.engine.profile.comparison import compare_profiles
from onnxscope.engine.profile.generation_comparison import compare_named_profiles
from onnxscope.engine.profile.interleaved import run_interleaved
from onnxscope.engine.profile.layer_pairs import pair_nodes
from onnxscope.engine.profile.measure import Measurement
from onnxscope.engine.profile.reports.capture import read_named_profile
from onnxscope.engine.profile.unfused import unfused_findings
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import NamedProfile, is_capture
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.differences import ModelDiff
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import COMPARE_DEFAULTS, MeasureOptions, ReportProgress
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.verify.criterion import Criterion, Tally
from onnxscope.engine.verify.metrics import default_tolerance, named_arrays
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.requirements import Outputs
from onnxscope.engine.workflows.compare_generations import generate_like
from onnxscope.engine.workflows.comparing import options_like, size_change
from onnxscope.engine.workflows.profile import backend_to_measure, profile_step
from onnxscope.engine.workflows.replay import open_step
from onnxscope.engine.workflows.samples import find_samples, samples_of
from onnxscope.engine.workflows.workspace import StepContext, workflow

_OTHER_INPUTS = "The candidate does not take the baseline's inputs, so their outputs cannot be compared."


@workflow
def compare_steps(
    candidate: StepContext,
    baseline: StepContext,
    options: RunOptions,
    measuring: MeasureOptions = COMPARE_DEFAULTS,
    tolerance: float | None = None,
    requirements: Sequence[Requirement] = (),
    samples: Path | None = None,
) -> Comparison:
    """Measures both with their runs interleaved, on the baseline's inputs where the candidate takes them.

    With `samples`, the first is timed, and the outputs are compared on all.
    """
    baseline.workspace.sessions.clear()
    backend, _ = backend_to_measure(candidate, options)
    _, baseline_feeds = next(samples_of(baseline, samples))
    shared = shared_feeds(candidate.step.reference.model, baseline_feeds)
    if (
        samples is None
        and candidate.workspace is baseline.workspace
        and candidate.step.reference is not baseline.step.reference
    ):
        # Across an edit, names and places may mislead. The inputs are shared only if it carried them over unchanged.
        own = candidate.feeds()
        is_same = all(any(value is other for other in baseline_feeds.values) for value in own.values)
        shared = own if is_same else None
    if shared is None and (requirements or samples):
        raise UsageError(_OTHER_INPUTS)
    candidate_feeds = shared or candidate.feeds()
    candidate.require_consistent_sizes(candidate_feeds)
    if tolerance is None and not requirements:
        tolerance = max(
            default_tolerance(baseline.step.program, baseline_feeds.values),
            default_tolerance(candidate.step.program, candidate_feeds.values),
        )
    packing = Packing(baseline.step.program, baseline_feeds.values)
    tally = Tally(Criterion(tolerance, tuple(requirements), packing))
    before = Measurement(backend, baseline.step.program, baseline_feeds, measuring, candidate.progress)
    after = Measurement(backend, candidate.step.program, candidate_feeds, measuring, candidate.progress)
    outputs = _outputs(candidate, baseline, after, before, samples)
    if shared is not None:
        tally.add(*next(outputs))
        _ = tally.accuracy  # A metric that does not suit the outputs is refused before the timing.
    run_interleaved(before, after, measuring, kernels=True)

    differences, pairs = pair_nodes(baseline.step.reference.model, candidate.step.reference.model)
    profiled = after.profile(candidate.workspace.info.sha256, candidate.passes)
    result = compare_profiles(
        before.profile(baseline.workspace.info.sha256, baseline.passes),
        replace(profiled, findings=tuple(unfused_findings(profiled, candidate.step.program))),
        interleaved=True,
        pairs=pairs,
    )
    result = replace(
        result,
        size_bytes=size_change([baseline], [candidate]),
        interface=differences.interface,
        notes=(f"Their runs were interleaved, {before.runs} of each, with {backend.description}.",),
    )
    if shared is None:
        return replace(result, notes=(*result.notes, "They take different inputs, so their outputs were not compared."))
    # Only now, since samples of other shapes would leave their plans and their memory in the profiles.
    for sample in outputs:
        tally.add(*sample)
    if tally.samples > 1:
        result = replace(result, notes=(*result.notes, f"The first of the {tally.samples:,} samples was timed."))
    return replace(
        result,
        outputs=tally.worst.errors,
        accuracy=tally.accuracy,
        generated_inputs=tally.generated_inputs,
        tolerance=tolerance,
        blank_outputs=tally.blank_outputs,
    )


def _outputs(
    candidate: StepContext, baseline: StepContext, after: Measurement, before: Measurement, samples: Path | None
) -> Iterator[tuple[str, Feeds, Outputs, Outputs]]:
    """Each sample's name and feeds, with the candidate's outputs and the baseline's, from the measured sessions."""
    for number, (name, feeds) in enumerate(samples_of(baseline, samples), 1):
        if number == 1:
            actual = after.outputs
            expected = before.outputs
        else:
            candidate.progress(f"Running sample {number}")
            shared = shared_feeds(candidate.step.reference.model, feeds)
            if shared is None:
                raise UsageError(f"{name}: {_OTHER_INPUTS}")
            candidate.require_consistent_sizes(shared)
            actual = after.run_on(shared)
            expected = before.run_on(feeds)
        actual_arrays = named_arrays(candidate.step.program.outputs, actual)
        yield name, feeds, actual_arrays, named_arrays(baseline.step.program.outputs, expected)


def compare_files(
    baseline: Recipe,
    candidate: Recipe,
    options: RunOptions,
    measuring: MeasureOptions,
    tolerance: float | None,
    progress: ReportProgress,
    requirements: Sequence[Requirement] = (),
    samples: Path | None = None,
) -> Comparison:
    """Compares two models, two captures, or one of each. Beside a capture, a model is measured as the capture was.

    With requirements and no `samples`, a source among the baseline's inputs may hold them.
    """
    if requirements and (is_capture(baseline.path) or is_capture(candidate.path)):
        raise UsageError("--require needs two models. A capture holds no outputs.")
    if is_capture(baseline.path) and is_capture(candidate.path):
        return compare_named_profiles(read_named_profile(baseline.path), read_named_profile(candidate.path))
    if is_capture(baseline.path):
        before = read_named_profile(baseline.path)
        return compare_named_profiles(before, _measure_like(before, candidate, options, measuring, progress))
    if is_capture(candidate.path):
        after = read_named_profile(candidate.path)
        return compare_named_profiles(_measure_like(after, baseline, options, measuring, progress), after)
    if requirements and samples is None:
        original = open_step(baseline.original(), progress)
        samples, inputs = find_samples(original, baseline.inputs)
        original.workspace.set_inputs(inputs)
        baseline_step = _after(baseline.passes, original)
    else:
        baseline_step = open_step(baseline, progress)
    candidate_step = open_step(candidate.original(), progress)
    # Its own inputs count only if it cannot take the baseline's, and may name what only the baseline has.
    with suppress(UsageError):
        candidate_step.workspace.set_inputs(candidate.inputs)
    candidate_step = _after(candidate.passes, candidate_step)
    return compare_steps(candidate_step, baseline_step, options, measuring, tolerance, requirements, samples)


@workflow
def compare_with_capture(
    candidate: StepContext, baseline: Path, options: RunOptions, measuring: MeasureOptions = COMPARE_DEFAULTS
) -> Comparison:
    """Measures a step on the capture's backend, unless the options name another, and compares it with the capture."""
    before = read_named_profile(baseline)
    if before.generation:
        after = generate_like(before.generation, candidate, InputOptions(), options, measuring)
        return compare_named_profiles(before, after)
    return compare_named_profiles(before, _profile_like(before.profile, candidate, options, measuring))


def _measure_like(
    captured: NamedProfile, recipe: Recipe, options: RunOptions, measuring: MeasureOptions, progress: ReportProgress
) -> NamedProfile:
    if captured.generation:
        step = open_step(replace(recipe, inputs=InputOptions()), progress)
        return generate_like(captured.generation, step, recipe.inputs, options, measuring)
    return _profile_like(captured.profile, _open_like(captured.profile, recipe, progress), options, measuring)


def _open_like(captured: Profile, recipe: Recipe, progress: ReportProgress) -> StepContext:
    """Opens a step at the capture's input shapes, unless the recipe chooses its own."""
    original = open_step(replace(recipe, passes=()), progress)
    if recipe.inputs == InputOptions(seed=recipe.inputs.seed):
        names = {each.name for each in original.workspace.info.inputs}
        shapes = {each.name: each.shape for each in captured.inputs if each.name in names}
        original.workspace.set_inputs(replace(recipe.inputs, shapes=shapes))
    return _after(recipe.passes, original)


def _profile_like(
    captured: Profile, context: StepContext, options: RunOptions, measuring: MeasureOptions
) -> NamedProfile:
    profile = profile_step(context, options_like(captured, options), measuring)
    model = context.workspace.info
    return NamedProfile(Path(model.path).name, profile, model.size_bytes)


def _after(passes: Sequence[PassChoice], context: StepContext) -> StepContext:
    for choice in passes:
        context = context.then(choice)
    return context


@workflow
def match_steps(context: StepContext, baseline: StepContext) -> tuple[ModelDiff, dict[str, str]]:
    """How a step differs in structure from the baseline, and the step's name for each baseline node that it has."""
    return match_models(baseline.step.model, context.step.model)


def diff_files(before: Path, after: Path) -> ModelDiff:
    """How two models differ in structure."""
    return compare_models(load(model_file_of(before)).model, load(model_file_of(after)).model)
