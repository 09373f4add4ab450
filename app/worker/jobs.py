"""The jobs that both fronts call in the worker. Heavy imports stay inside them, out of the calling process."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxscope.app.worker.context import JobContext, Recipe
from onnxscope.engine.records.backends import AdapterInfo, CostEstimate, RunOptions
from onnxscope.engine.records.differences import ModelDiff
from onnxscope.engine.records.errors import DeviceError, InternalError, ModelError, UsageError
from onnxscope.engine.records.graph import ModelInfo, OutputSummary
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.steps import ExportReport, PassChoice, PassInfo, Target, Verification

if TYPE_CHECKING:
    from onnxscope.engine import Document

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class Description:
    model: ModelInfo
    inputs: tuple[InputInfo, ...]
    forecast: CostEstimate | None
    note: str = ""  # why there is no forecast


@dataclass(frozen=True)
class Measuring:
    options: RunOptions
    warmup: int = 1
    runs: int | None = None
    seconds: float = 4.0

    @property
    def counts(self) -> dict[str, Any]:
        return {"warmup": self.warmup, "runs": self.runs, "seconds": self.seconds}


def list_adapters(_: JobContext) -> tuple[AdapterInfo, ...]:
    from onnxscope.engine.gpu import adapters

    return tuple(adapter.info for adapter in adapters.list_adapters())


def list_passes(_: JobContext) -> tuple[PassInfo, ...]:
    from onnxscope.engine.passes.catalog import PASSES

    return tuple(each.info for each in PASSES.values())


def parse_passes(_: JobContext, text: str, settings: list[str], target: Target = "engine") -> tuple[PassChoice, ...]:
    from onnxscope.engine.passes.catalog import find_pass, parse_pipeline

    choices = parse_pipeline(text, settings)
    for name in {each.strip() for each in text.split(",")} & {choice.name for choice in choices}:
        if target == "standard" and find_pass(name).kind == "engine":
            raise UsageError(f"{name} makes nodes that are not standard ONNX. Add --target engine, or leave it out.")
    return choices


def open_document(context: JobContext, recipe: Recipe) -> "Document":
    document = context.document(recipe)
    if recipe.sha256 is None:
        for warning in document.info.warnings:
            _log.warning(warning)
    return document


def describe(context: JobContext, recipe: Recipe, adapter: str | None) -> Description:
    document = open_document(context, recipe)
    description = Description(document.info, (), None)
    try:
        description = replace(description, inputs=document.inputs)
    except UsageError as error:
        return replace(description, note=str(error))
    try:
        return replace(description, forecast=document.forecast(adapter=adapter))
    except InternalError:
        raise
    except (ModelError, DeviceError) as error:
        return replace(description, note=str(error))


def set_inputs(context: JobContext, recipe: Recipe, inputs: InputOptions) -> tuple[InputInfo, ...]:
    """Reads the files again, even if the options are the same."""
    document = context.document(replace(recipe, inputs=context.inputs))
    context.set_inputs(document, inputs)
    return document.inputs


def run(
    context: JobContext, recipe: Recipe, options: RunOptions, save_to: Path | None
) -> tuple[tuple[InputInfo, ...], tuple[OutputSummary, ...]]:
    from onnxscope.engine.graph.save import save_arrays
    from onnxscope.engine.graph.summary import summarize_output

    if save_to is not None and (save_to.suffix.lower() == ".onnx" or save_to.resolve() == recipe.path.resolve()):
        raise UsageError(f"The outputs are saved as a .npz archive, which must not replace a model such as {save_to}.")
    if save_to is not None and save_to.suffix.lower() in (".npy", ".pb"):
        raise UsageError(f"The outputs are saved as a .npz archive, so name it {save_to.with_suffix('.npz')}.")
    document = open_document(context, recipe)
    context.progress("Running")
    outputs = document.run(options, step=len(recipe.passes))
    if save_to is not None:
        save_arrays(save_to, outputs)
    return document.inputs, tuple(summarize_output(name, array) for name, array in outputs.items())


def verify(context: JobContext, recipe: Recipe, options: RunOptions | None, tolerance: float | None) -> Verification:
    document = open_document(context, recipe)
    context.progress("Verifying")
    return document.verify(options, step=len(recipe.passes), tolerance=tolerance)


def diff(context: JobContext, before: Path, after: Path) -> ModelDiff:
    from onnxscope.engine.graph.load import load
    from onnxscope.engine.graph.matching import compare_models

    context.progress("Comparing")
    return compare_models(load(before).model, load(after).model)


def export(
    context: JobContext,
    recipe: Recipe,
    path: Path,
    target: Target,
    check: bool = True,
    tolerance: float | None = None,
    measuring: Measuring | None = None,
) -> ExportReport:
    from onnxscope.engine.passes.catalog import find_pass

    # Engine passes would be applied only to be left out.
    passes = tuple(each for each in recipe.passes if target == "engine" or find_pass(each.name).kind == "standard")
    skipped = tuple(each.name for each in recipe.passes if each not in passes)
    document = open_document(context, replace(recipe, passes=passes))
    context.progress("Verifying and writing" if check else "Writing")
    report = document.export(path, step=len(passes), target=target, verify=check, tolerance=tolerance)
    steps = list(report.steps)
    for index, step in enumerate(steps if measuring and report.written else ()):
        if measuring and step.rewrites:
            context.progress(f"Measuring {step.name}")
            gain = document.gain(measuring.options, step=index + 1, warmup=measuring.warmup, runs=measuring.runs)
            steps[index] = replace(step, gain=gain)
    return replace(report, steps=tuple(steps), left_out=skipped)
