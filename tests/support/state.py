"""Feeds the window's state with the records of a small model, with no Qt and no worker."""

from pathlib import Path

from onnxscope.app.worker.window_jobs import Opened, StepReady
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.recipe import Recipe
from onnxscope.views.graph.layout.topology import Figure

NUMPY = RunOptions(backend="numpy")
RUNTIME = RunOptions(backend="onnxruntime")


# The first removes `i`, the second changes nothing, and the third fuses `c` and `y`.
NAMES = ["clean-up", "fold-bn", "fuse-conv"]


def figure_of(document, number):
    return Figure.of(document.graph(step=number)) if number == 0 or document.steps[number].rewrites else None


def opened(document, name="model.onnx"):
    original = StepReady(0, document.steps[0], figure_of(document, 0))
    return Opened(Recipe(Path(name)), document.info, document.inputs, (), original)


def names_of(entries):
    return [entry.choice.name for entry in entries if entry.enabled]


DEFAULT_NAMES = [name for name, each in PASSES.items() if each.default]
