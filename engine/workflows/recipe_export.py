"""Writes a model in one go: replays a recipe, takes further steps, exports, and saves the steps."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.graph.data_files import data_of, remove_replaced_data
from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import ExportReport, PassChoice
from onnxscope.engine.workflows.export import export_step
from onnxscope.engine.workflows.recipes import StepOutcomes, check_recipe_path, read_recipe, replay_steps, write_recipe
from onnxscope.engine.workflows.replay import Replayer

_log = logging.getLogger("onnxscope")


def export_with_recipes(replayer: Replayer, opened: Recipe, request: ExportRequest) -> ExportReport:
    """Writes the opened model after the request's steps. It saves them as a recipe only if the model was written."""
    saved = read_recipe(request.replay) if request.replay else ()
    if request.replay and is_same_file(request.replay, request.output):
        raise UsageError(f"The model must not replace its recipe, {request.replay}.")
    if request.save_to:
        check_recipe_path(replayer.step(opened.original()), request.save_to, [request.output])

    def export(replayed: Sequence[PassChoice]) -> tuple[ExportReport, StepOutcomes]:
        choices = (*replayed, *request.choices)
        report = _export(replayer, opened, choices, request)
        return report, _outcomes_of(choices, report)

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
        write_recipe(request.save_to, choices, _outcomes_of(choices, replay.result))
    return replay.result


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


def _outcomes_of(choices: Sequence[PassChoice], report: ExportReport) -> StepOutcomes:
    steps = iter(report.steps)
    return [None if choice.name in report.left_out else next(steps, None) for choice in choices]
