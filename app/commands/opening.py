"""Opens a command's model in the worker."""

from collections.abc import Sequence
from pathlib import Path

from onnxscope.app.commands.terminal import warn
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import Worker
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.recipe import Recipe


def open_model(
    worker: Worker,
    path: Path,
    inputs: InputOptions,
    keep_initializer_inputs: bool,
    passes: str = "none",
    settings: Sequence[str] | None = None,
) -> Recipe:
    """Reads the file once, shows its warnings, and returns the recipe for the step that the command works on."""
    choices = worker.run_function(workflows.choose_passes, passes, settings or ())
    recipe = Recipe(path, inputs, choices, keep_initializer_inputs=keep_initializer_inputs)
    model = worker.run(recipe.original(), workflows.model_info)
    for warning in model.warnings:
        warn(warning)
    return recipe.pinned_to(model)
