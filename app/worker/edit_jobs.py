"""Jobs that take edits and recipes. The window tries them before it lists them, so a refusal changes nothing there."""

from dataclasses import dataclass, replace
from pathlib import Path

from onnxscope.app.worker.context import JobContext
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.quantization import Quantization, QuantizeRequest
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import ExportReport, PassChoice, StepInfo


@dataclass(frozen=True)
class RecipeTried:
    choices: tuple[PassChoice, ...]
    warnings: tuple[str, ...]


def try_edit(context: JobContext, recipe: Recipe, choice: PassChoice) -> PassChoice:
    """Applies the edit after the recipe's step, and returns it with its options typed. The worker keeps the step."""
    from onnxscope.engine.workflows import choose_edit

    chosen = choose_edit(choice)
    edited = context.replayer.step(replace(recipe, passes=(*recipe.passes, chosen)))
    if not edited.step.info.rewrites:
        raise UsageError("That changes nothing, so it was not added to the steps.")
    return chosen


def try_recipe(context: JobContext, recipe: Recipe, path: Path) -> RecipeTried:
    """Applies a recipe file's steps after the recipe's step. The error names each that no longer applies."""
    from onnxscope.engine.workflows import read_recipe, replay_steps

    saved = read_recipe(path)
    if not saved:
        raise UsageError(f"{path} has no steps.")

    def keep(choices: tuple[PassChoice, ...]) -> tuple[tuple[PassChoice, ...], list[StepInfo]]:
        last = context.replayer.step(replace(recipe, passes=(*recipe.passes, *choices)))
        return choices, [step.info for step in last.history[-len(choices) :]]

    replay = replay_steps(saved, lambda: context.replayer.step(recipe), keep)
    return RecipeTried(replay.result, replay.warnings)


def export_model(context: JobContext, opened: Recipe, request: ExportRequest) -> ExportReport:
    """Writes the opened model after the request's steps."""
    from onnxscope.engine.workflows import export_with_recipes

    return export_with_recipes(context.replayer, opened, request)


def quantize_model(
    context: JobContext, opened: Recipe, search: QuantizeRequest, request: ExportRequest
) -> tuple[Quantization | None, ExportReport | None]:
    """Searches for a quantized form of the opened model, and writes it."""
    from onnxscope.engine.workflows import quantize_and_export

    return quantize_and_export(context.replayer, opened, search, request)
