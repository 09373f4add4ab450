"""Tries edits before the window lists them, so that one which is refused changes nothing there."""

from dataclasses import dataclass, replace
from pathlib import Path

from onnxscope.app.worker.context import JobContext
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.steps import describe_idle_steps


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
    from onnxscope.engine.workflows import check_recipe, choose_edit, list_edits, read_recipe

    saved = read_recipe(path)
    if not saved:
        raise UsageError(f"{path} has no steps.")
    edits = {info.name for info in list_edits()}
    try:
        choices = tuple(choose_edit(each.choice) if each.choice.name in edits else each.choice for each in saved)
        last = context.replayer.step(replace(recipe, passes=(*recipe.passes, *choices)))
    except UsageError:
        check_recipe(context.replayer.step(recipe), saved)
        raise
    infos = [step.info for step in last.history[-len(saved) :]]
    return RecipeTried(choices, tuple(describe_idle_steps(saved, infos)))
