"""Rebuilds the step that a recipe describes."""

import logging
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.graph.data_files import require_unchanged
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.records.errors import ModelError, UsageError
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.workflows.workspace import StepContext, Workspace

_log = logging.getLogger("onnxscope")


class Replayer:
    """Keeps the last recipe's workspace, and does only the work in which the next recipe differs."""

    def __init__(self, progress: ReportProgress) -> None:
        self._progress = progress
        self._workspace: Workspace | None = None
        self._done = Recipe(Path())

    def step(self, recipe: Recipe) -> StepContext:
        workspace = self._open(recipe)
        if recipe.inputs != self._done.inputs:
            self._set_inputs(workspace, recipe)
        self._apply(workspace, recipe.passes)
        return workspace.at(len(recipe.passes), self._progress)

    def set_inputs(self, recipe: Recipe) -> StepContext:
        """Reads the recipe's inputs, even if its options are those in use. Returns the original step."""
        workspace = self._open(recipe)
        self._set_inputs(workspace, recipe)
        return workspace.at(0, self._progress)

    def original(self, recipe: Recipe) -> StepContext:
        """The recipe's model as it was read. The inputs stay as they are, and so do the samples and the calibration."""
        return self._open(recipe).at(0, self._progress)

    def close(self) -> None:
        """Lets go of the model and its files. The next recipe opens it again."""
        self._workspace = None

    def _set_inputs(self, workspace: Workspace, recipe: Recipe) -> None:
        try:
            workspace.set_inputs(recipe.inputs)
        except UsageError:
            # They may be for the inputs that an edit gives the model.
            edits = [count for count, choice in enumerate(recipe.passes, 1) if find_pass(choice.name).effect]
            if not edits:
                raise
            self._apply(workspace, recipe.passes[: edits[-1]])
            workspace.set_inputs(recipe.inputs)
        self._done = replace(self._done, inputs=recipe.inputs)
        # A step that froze the old shapes, or was calibrated on the old values, does not hold for the new ones.
        frozen = (number for number, step in enumerate(workspace.steps) if step.depends_on_inputs)
        self._keep_passes(workspace, next(frozen, len(workspace.steps)) - 1)

    def _open(self, recipe: Recipe) -> Workspace:
        if self._workspace is None or self._done.original() != recipe.original():
            require_unchanged(recipe.data_files)
            self._progress(f"Reading {recipe.path.name}")
            workspace = Workspace(recipe.path, recipe.keep_initializer_inputs)
            if recipe.sha256 not in (None, workspace.info.sha256):
                raise ModelError(f"{recipe.path} has changed since it was opened. Open it again.")
            self._workspace = workspace
            self._done = recipe.original().pinned_to(workspace.info)
        return self._workspace

    def _apply(self, workspace: Workspace, passes: tuple[PassChoice, ...]) -> None:
        """Steps beyond the wanted ones stay, as long as the way to them is the same."""
        for count, (done, wanted) in enumerate(zip(self._done.passes, passes, strict=False)):
            if done != wanted:
                self._keep_passes(workspace, count)
                break
        for choice in passes[len(self._done.passes) :]:
            workspace.apply(choice, self._progress)
            self._done = replace(self._done, passes=(*self._done.passes, choice))

    def _keep_passes(self, workspace: Workspace, count: int) -> None:
        workspace.keep_steps(count + 1)
        self._done = replace(self._done, passes=self._done.passes[:count])


def open_step(recipe: Recipe, progress: ReportProgress) -> StepContext:
    """Builds a step in a workspace of its own, and logs what is odd about the file."""
    context = Replayer(progress).step(recipe)
    for warning in context.workspace.info.warnings:
        _log.warning(warning)
    return context
