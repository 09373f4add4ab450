"""The jobs that measure, compare, and write what was measured."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from onnxscope import engine
from onnxscope.app.worker.context import JobContext, Recipe
from onnxscope.app.worker.jobs import Measuring, open_document
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import Capture, is_capture
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions, find_dimension
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.text.backends import describe_tuning

ExportKind = Literal["trace", "csv", "json", "html"]


@dataclass(frozen=True)
class Recorded:
    name: str
    profile: Profile
    size_bytes: int
    sweep: Sweep | None = None


def profile(context: JobContext, recipe: Recipe, how: Measuring) -> Profile:
    document = open_document(context, recipe)
    return document.profile(how.options, step=len(recipe.passes), **how.counts, progress=context.progress)


def import_ort(context: JobContext, recipe: Recipe, options: RunOptions, path: Path) -> Profile:
    document = open_document(context, recipe)
    context.progress(f"Reading {path.name}")
    return document.import_ort_profile(path, options, step=len(recipe.passes))


def tune(context: JobContext, recipe: Recipe, options: RunOptions) -> str:
    if is_capture(recipe.path):
        raise UsageError(f"{recipe.path} is a capture, which cannot run.")
    return describe_tuning(context.document(recipe).tune(options, step=len(recipe.passes), progress=context.progress))


def sweep(context: JobContext, recipe: Recipe, how: Measuring, dimension: str, sizes: list[int]) -> Sweep:
    document = context.document(recipe)
    return document.sweep(
        dimension, sizes, how.options, step=len(recipe.passes), **how.counts, progress=context.progress
    )


def profile_and_keep(
    context: JobContext,
    recipe: Recipe,
    how: Measuring,
    swept: tuple[str, list[int]] | None,
    capture: Path | None,
    from_ort: Path | None = None,
) -> Recorded:
    """For the command line, whose MODEL may be a capture too."""
    if is_capture(recipe.path):
        if swept or capture or from_ort or recipe.passes or recipe.inputs != InputOptions():
            raise UsageError(f"{recipe.path} is a capture, which can be shown and exported but not run.")
        return recorded_in(context, recipe.path)
    document = open_document(context, recipe)
    recipe = replace(recipe, sha256=document.info.sha256)
    if swept:
        find_dimension(document.inputs, swept[0])
    # Before any sweep, so that its first run is a cold one.
    result = import_ort(context, recipe, how.options, from_ort) if from_ort else profile(context, recipe, how)
    series = swept and sweep(context, recipe, how, *swept)
    if capture is not None:
        document.capture(capture, [result], series)
    return Recorded(recipe.path.name, result, document.info.size_bytes, series)


def recorded_in(_: JobContext, path: Path) -> Recorded:
    from onnxscope.engine.profile.reports.capture import read_capture

    capture = read_capture(path)
    if capture.latest_profile is None:
        raise UsageError(f"{path} holds no profile.")
    series = next((step.sweeps[-1] for step in reversed(capture.steps) if step.sweeps), None)
    return Recorded(Path(capture.model.path).name, capture.latest_profile, capture.model.size_bytes, series)


def save_capture(_: JobContext, capture: Capture, path: Path) -> None:
    from onnxscope.engine.profile.reports.capture import write_capture

    write_capture(capture, path)


def export(_: JobContext, recorded: Recorded, paths: Mapping[ExportKind, Path]) -> None:
    from onnxscope.engine.profile.reports import exports
    from onnxscope.engine.profile.reports.html import report_text

    texts = {
        "trace": lambda: exports.trace_text(recorded.profile),
        "csv": lambda: exports.csv_text(recorded.profile),
        "json": lambda: exports.json_text(exports.profile_fields(recorded.profile, recorded.sweep)),
        "html": lambda: report_text(recorded.name, recorded.profile, recorded.sweep),
    }
    for kind, path in paths.items():
        exports.write_text(path, texts[kind]())


def compare_recorded(_: JobContext, before: Recorded, after: Recorded) -> Comparison:
    from onnxscope.engine.profile.comparison import compare_profiles, exact_change

    # The files say nothing of what passes did to them.
    size = exact_change(before.size_bytes, after.size_bytes) if before.profile.passes == after.profile.passes else None
    return replace(compare_profiles(before.profile, after.profile), size_bytes=size)


def compare(context: JobContext, before: Recipe, after: Recipe, how: Measuring, tolerance: float | None) -> Comparison:
    """Two models run in turns. Beside a capture, a model is measured as the capture was, unless told otherwise."""
    captured = {at: recorded_in(context, each.path) for at, each in enumerate((before, after)) if is_capture(each.path)}
    if not captured:
        baseline = _own_document(context, before)
        candidate = _own_document(context, replace(after, inputs=InputOptions(), passes=()))
        # Its own inputs count only if it cannot take the baseline's, and may name what only the baseline has.
        with suppress(UsageError):
            candidate.set_inputs(after.inputs)
        for choice in after.passes:
            candidate.apply(choice.name, **choice.options)
        return candidate.compare(baseline, how.options, tolerance=tolerance, **how.counts, progress=context.progress)
    like = next(iter(captured.values())).profile
    if how.options == replace(how.options, backend="auto", adapter=None):
        how = replace(how, options=like.runtime_options or replace(how.options, backend=like.backend))
    for at, recipe in enumerate((before, after)):
        if at not in captured:
            names = {each.name for each in _own_document(context, replace(recipe, passes=())).info.inputs}
            shapes = {each.name: each.shape for each in like.inputs if each.name in names}
            unset = recipe.inputs == InputOptions(seed=recipe.inputs.seed)
            recipe = replace(recipe, inputs=replace(recipe.inputs, shapes=shapes)) if unset else recipe
            captured[at] = profile_and_keep(context, recipe, how, None, None)
    return compare_recorded(context, captured[0], captured[1])


def _own_document(context: JobContext, recipe: Recipe) -> "engine.Document":
    return open_document(JobContext(context.send), recipe)
