"""The jobs that only the window calls. They send each piece as soon as it is ready."""

import gc
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import final

from onnxscope import engine
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import JobContext, Recipe
from onnxscope.engine.graph.collector import without_garbage_collection
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import Capture
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import GraphIndex, ModelInfo
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.steps import Gain, GraphDiff, Rewrite, StepInfo, Verification
from onnxscope.views.graph.layout.topology import Figure


@dataclass(frozen=True)
class StepReady:
    number: int
    info: StepInfo
    figure: Figure | None  # None where the pass changed nothing


@dataclass(frozen=True)
class Opened:
    recipe: Recipe
    model: ModelInfo
    inputs: tuple[InputInfo, ...]
    input_problems: tuple[str, ...]
    original: StepReady


@dataclass(frozen=True)
class CaptureOpened:
    path: Path
    capture: Capture
    figures: tuple[Figure | None, ...]


@dataclass(frozen=True)
class ShapesReady:
    index: GraphIndex  # the original's, which was first sent without shapes


@dataclass(frozen=True)
class StepVerified:
    number: int
    verification: Verification


@dataclass(frozen=True)
class GainMeasured:
    number: int
    options: RunOptions
    gain: Gain


@final
@dataclass(frozen=True, eq=False)
class OtherFile:
    """A baseline to show beside a step. `changes` tells the way from it to the step, in the step's names."""

    name: str
    own_name: str  # that of the step's file
    figure: Figure
    changes: StepInfo
    own_diff: GraphDiff
    names_in_step: Mapping[str, str]
    own_names: Mapping[str, str]


@without_garbage_collection()
def open_model(context: JobContext, recipe: Recipe) -> None:
    """Inputs that no longer fit the file give way to generated ones."""
    document = context.document(replace(recipe, inputs=InputOptions()))
    inputs, problems = tuple[InputInfo, ...](), []
    for options in (recipe.inputs, InputOptions())[: 1 + (recipe.inputs != InputOptions())]:
        try:
            context.set_inputs(document, options)
            inputs = document.inputs
            break
        except UsageError as error:
            problems.append(str(error))
    original = StepReady(0, document.steps[0], Figure.of(document.graph(shapes=False)))
    recipe = replace(recipe, inputs=context.inputs, sha256=document.info.sha256)
    context.send(Opened(recipe, document.info, inputs, tuple(problems), original))
    infer_shapes(context, recipe)
    gc.collect()  # A graph is full of cycles, and the model before this one may hold gigabytes of weights.


def open_capture(context: JobContext, path: Path) -> None:
    from onnxscope.engine.profile.reports.capture import read_capture

    context.progress(f"Reading {path.name}")
    capture = read_capture(path)
    context.send(
        CaptureOpened(path, capture, tuple(Figure.of(each.graph) if each.graph else None for each in capture.steps))
    )


def infer_shapes(context: JobContext, recipe: Recipe) -> None:
    document = context.document(recipe)
    context.progress("Inferring shapes")
    context.send(ShapesReady(GraphIndex(document.graph(step=0))))


def advance(context: JobContext, recipe: Recipe, first: int, once: bool = False) -> None:
    """Applies and verifies passes from step `first` on, until one fails or, with `once`, has something to show."""
    verification = None
    for number in range(first, len(recipe.passes) + 1):
        partial = replace(recipe, passes=recipe.passes[:number])
        document = context.document(partial)
        info = document.steps[number]
        context.send(StepReady(number, info, Figure.of(document.graph(step=number)) if info.rewrites else None))
        if info.rewrites or verification is None:
            verification = jobs.verify(context, partial, None, None)
        context.send(StepVerified(number, verification))
        if verification.verdict == "failed" or (once and info.is_eventful):
            return


def verify_steps(context: JobContext, recipe: Recipe) -> None:
    verification = None
    for number, step in enumerate(context.document(recipe).steps[1 : len(recipe.passes) + 1], 1):
        if step.rewrites or verification is None:
            verification = jobs.verify(context, replace(recipe, passes=recipe.passes[:number]), None, None)
        context.send(StepVerified(number, verification))


def measure_gains(context: JobContext, recipe: Recipe, options: RunOptions, numbers: list[int]) -> None:
    document = context.document(recipe)
    for number in numbers:
        context.progress(f"Measuring {document.steps[number].name}")
        context.send(GainMeasured(number, options, document.gain(options, step=number)))


def compare_with(context: JobContext, recipe: Recipe, path: Path) -> OtherFile:
    document = context.document(recipe)
    context.progress(f"Comparing with {path.name}")
    other, name = engine.Document(path), _distinct_name(path, recipe.path)
    found, names = document.match(other, step=len(recipe.passes))
    removed, added = (tuple(each.node for each in lone) for lone in (found.removed, found.added))
    lines = (
        *(Rewrite((), (), (), change) for change in found.interface),
        *(Rewrite((), (), (each.after,), "; ".join(each.changes)) for each in found.changed),
        *(Rewrite((each.node,), (), (), f"this {each.op} is only in {name}") for each in found.removed),
        *(Rewrite((), (each.node,), (), f"this {each.op} is not in {name}") for each in found.added),
    )
    diff = GraphDiff(removed, added, tuple(each.after for each in found.changed))
    changes = StepInfo(f"From {name}", other.info.nodes, document.steps[len(recipe.passes)].nodes_after, diff, lines)
    own_diff = replace(diff, changed=tuple(each.before for each in found.changed))
    return OtherFile(
        name,
        _distinct_name(recipe.path, path),
        Figure.of(other.graph()),
        changes,
        own_diff,
        names,
        {b: a for a, b in names.items()},
    )


def _distinct_name(path: Path, other: Path) -> str:
    """As many of its last parts as tell it from the other."""
    count = next((n for n in range(1, len(path.parts) + 1) if path.parts[-n:] != other.parts[-n:]), 1)
    return str(Path(*path.parts[-count:]))
