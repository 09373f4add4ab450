"""Writes a model in one go: replays a recipe, takes further steps, exports, and saves the steps."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.graph.data_files import data_of, remove_replaced_data
from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.forms import form_for
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.inputs.samples import split_samples
from onnxscope.engine.passes.catalog import is_lossy
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.graph import ModelInfo
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.quantization import Quantization, QuantizeRequest
from onnxscope.engine.records.recipe import Recipe, SavedStep
from onnxscope.engine.records.steps import ExportReport, PassChoice, Target
from onnxscope.engine.workflows.budgets import with_budget
from onnxscope.engine.workflows.export import export_step, fits_target
from onnxscope.engine.workflows.quantize import search_quantization
from onnxscope.engine.workflows.recipes import StepOutcomes, check_recipe_path, read_recipe, replay_steps, write_recipe
from onnxscope.engine.workflows.replay import Replayer

_log = logging.getLogger("onnxscope")


def export_with_recipes(replayer: Replayer, opened: Recipe, request: ExportRequest) -> ExportReport:
    """Writes the opened model after the request's steps. It saves them as a recipe only if the model was written."""
    saved = _read_and_check(replayer, opened, request)
    choices = (*(step.choice for step in saved), *request.choices)
    if any(map(is_lossy, choices)):
        opened, samples = _without_samples(replayer, opened, request)
        choices = with_budget(choices, request.requirements, samples)
        saved = tuple(replace(step, choice=choice) for step, choice in zip(saved, choices, strict=False))
        request = replace(request, choices=choices[len(saved) :])
    elif request.requirements:
        _log.warning("No step is lossy, so the tolerance applies, and not the requirement.")
        opened, _ = _without_samples(replayer, opened, request)

    def export(replayed: Sequence[PassChoice]) -> tuple[ExportReport, StepOutcomes]:
        choices = (*replayed, *request.choices)
        report = _export(replayer, opened, choices, request)
        return report, _outcomes_of(choices, report, request.target)

    old_data = data_of(request.output)
    replay = replay_steps(saved, lambda: replayer.step(opened.original()), export)
    for text in replay.warnings:
        _log.warning(text)
    if replay.result.written:
        if is_same_file(request.output, opened.path):
            replayer.close()  # Or the model that was replaced would keep its data.
        remove_replaced_data(request.output, old_data)
    if request.save_to and replay.result.written:
        choices = (*(step.choice for step in saved), *request.choices)
        write_recipe(request.save_to, choices, _outcomes_of(choices, replay.result, request.target))
    return replay.result


def quantize_and_export(
    replayer: Replayer, opened: Recipe, search: QuantizeRequest, request: ExportRequest
) -> tuple[Quantization | None, ExportReport | None]:
    """Searches after the recipe's steps, and writes the chosen candidate, if there is one.

    A recipe that has a lossy step is the outcome of an earlier search, and is only replayed.
    """
    with _file_to_write(replayer.original(opened).workspace.info, request.output) as output:
        return _quantize_and_export(replayer, opened, search, replace(request, output=output))


@contextmanager
def _file_to_write(model: ModelInfo, output: Path) -> Iterator[Path]:
    """The output itself, or for a language model the file in the folder that it names.

    A missing folder is made, and is removed again if nothing was written into it.
    """
    is_file_name = output.suffix.lower() == ".onnx" or form_for(output) != "protobuf"
    if model.folder is None or (not output.is_dir() and (output.exists() or is_file_name)):
        yield output
        return
    is_new = not output.exists()
    try:
        output.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {output}: {error.strerror}.") from error
    file = output / Path(model.path).name
    if file.exists():
        raise UsageError(f"Quantizing must not replace {file}, which you did not name. Name a new folder or file.")
    try:
        yield file
    finally:
        if is_new:
            with suppress(OSError):
                output.rmdir()


def _quantize_and_export(
    replayer: Replayer, opened: Recipe, search: QuantizeRequest, request: ExportRequest
) -> tuple[Quantization | None, ExportReport | None]:
    choices = tuple(step.choice for step in _read_and_check(replayer, opened, request))
    if any(map(is_lossy, choices)):
        return None, export_with_recipes(replayer, opened, request)
    # What would refuse the export is found before the search, which takes minutes.
    if is_same_file(request.output, opened.path):
        raise UsageError(f"Quantizing cannot be undone, so it must not replace {opened.path}. Name a new file.")
    with StagedFile(request.output):
        pass
    plain, _ = _without_samples(replayer, opened, request)
    result = search_quantization(replayer.step(replace(plain, passes=choices)), search)
    if result.best is None:
        return result, None
    return result, export_with_recipes(replayer, opened, replace(request, choices=result.best.steps))


def _read_and_check(replayer: Replayer, opened: Recipe, request: ExportRequest) -> tuple[SavedStep, ...]:
    """The steps to replay, once it is sure that no file would replace another."""
    saved = read_recipe(request.replay) if request.replay else ()
    if request.replay and is_same_file(request.replay, request.output):
        raise UsageError(f"The model must not replace its recipe, {request.replay}.")
    if request.save_to:
        check_recipe_path(replayer.original(opened), request.save_to, [request.output])
    return saved


def _without_samples(replayer: Replayer, opened: Recipe, request: ExportRequest) -> tuple[Recipe, InputOptions | None]:
    """The recipe with the inputs for edits and shapes, and the options with any samples for the passes."""
    if not opened.inputs.sources:
        return opened, None
    names = replayer.original(opened).step.program.inputs
    source, others = split_samples(opened.inputs, names)
    if source is None:
        return opened, opened.inputs if request.replay else None
    # An image's mean and scale would draw a warning where there is no image.
    return replace(opened, inputs=replace(others, mean=(), scale=(), channel_order="rgb")), opened.inputs


def _export(
    replayer: Replayer, opened: Recipe, choices: tuple[PassChoice, ...], request: ExportRequest
) -> ExportReport:
    # The inputs may be named as the edits leave them, so the edits go with the inputs.
    count = max((number for number, choice in enumerate(choices, 1) if choice.name in EDITS), default=0)
    return export_step(
        replayer.step(replace(opened, passes=choices[:count])),
        request.output,
        request.target,
        verify=request.verify,
        tolerance=request.tolerance,
        passes=choices[count:],
        gains=request.gains,
        keep_old_data=True,
    )


def _outcomes_of(choices: Sequence[PassChoice], report: ExportReport, target: Target) -> StepOutcomes:
    steps = iter(report.steps)
    return [next(steps, None) if fits_target(choice.name, target) else None for choice in choices]
