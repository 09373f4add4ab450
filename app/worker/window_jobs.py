"""The jobs that only the window calls. They add figures to the workflows' results, and send each as it is ready.

The workflows are imported inside the jobs, because the window imports this module too.
"""

import gc
import hashlib
import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, final

from onnxscope.app.worker.context import JobContext
from onnxscope.engine.graph.collector import without_garbage_collection
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import Capture
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import GraphIndex, ModelInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import Gain, GraphDiff, PassChoice, PassKind, Rewrite, StepInfo, Verification
from onnxscope.views.graph.layout.topology import Figure

if TYPE_CHECKING:
    from onnxscope.engine.workflows.workspace import StepContext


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
    inputs_digest: str = ""


@dataclass(frozen=True)
class InputsRead:
    infos: tuple[InputInfo, ...]
    digest: str  # of the values
    need_an_edit: bool = False  # whether they fit the model only after an edit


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
class InputsEdited:
    number: int  # of the edit
    infos: tuple[InputInfo, ...]


@dataclass(frozen=True)
class GainMeasured:
    number: int
    options: RunOptions
    gain: Gain


@dataclass(frozen=True)
class TotalMeasured:
    side: PassKind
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
    """Sends the original's graph, and then its shapes. Inputs that no longer fit give way to generated ones."""
    from onnxscope.engine.workflows import step_graph

    original = context.replayer.step(recipe.original())
    model = original.workspace.info
    opened = recipe.original().pinned_to(model)
    inputs = InputsRead((), "")
    problems = []
    attempts = [recipe.inputs] if recipe.inputs == opened.inputs else [recipe.inputs, opened.inputs]
    for options in attempts:
        try:
            inputs = set_inputs(context, replace(opened, inputs=options))
        except UsageError as error:
            problems.append(str(error))
        else:
            opened = replace(opened, inputs=options)
            break
    figure = Figure.of(step_graph(original, shapes=False))
    step = StepReady(0, original.step.info, figure)
    context.send(Opened(opened, model, inputs.infos, tuple(problems), step, inputs.digest))
    infer_shapes(context, opened)
    gc.collect()  # A graph is full of cycles, and the model before this one may hold gigabytes of weights.


def open_capture(context: JobContext, path: Path) -> None:
    from onnxscope.engine.profile.reports.capture import read_capture

    context.progress(f"Reading {path.name}")
    capture = read_capture(path)
    figures = tuple(Figure.of(step.graph) if step.graph else None for step in capture.steps)
    context.send(CaptureOpened(path, capture, figures))


def set_inputs(context: JobContext, recipe: Recipe) -> InputsRead:
    """Reads the recipe's inputs, even if its options are those in use, since their files may have changed."""
    feeder = context.replayer.set_inputs(recipe).workspace.feeder
    feeds = feeder.feeds
    edited = feeder.feeds_of_an_edit
    edited_values = edited.values if edited else ()
    digest = hashlib.sha256()
    # Straight into the hash, which spares a copy of the values.
    pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5).dump((feeds.values, feeds.seed, edited_values))
    return InputsRead(feeds.infos, digest.hexdigest(), edited is not None)


def infer_shapes(context: JobContext, recipe: Recipe) -> None:
    """Sends the original's graph again, with its shapes."""
    from onnxscope.engine.workflows import step_graph

    original = context.replayer.step(recipe).earlier(0)
    context.progress("Inferring shapes")
    context.send(ShapesReady(GraphIndex(step_graph(original))))


def actual_shapes(context: JobContext, recipe: Recipe) -> GraphIndex:
    """The step's graph with the shapes at the recipe's inputs."""
    from onnxscope.engine.workflows import step_graph

    return GraphIndex(step_graph(context.replayer.step(recipe), actual_shapes=True))


def advance(context: JobContext, recipe: Recipe, first: int, once: bool = False) -> None:
    """Applies and verifies passes from step `first` on, until one fails or, with `once`, has something to show."""
    from onnxscope.engine.workflows import step_graph
    from onnxscope.engine.workflows.optimize import verify_in_order

    def apply_and_send(number: int) -> "StepContext":
        applied = context.replayer.step(replace(recipe, passes=recipe.passes[:number]))
        info = applied.step.info
        context.send(StepReady(number, info, Figure.of(step_graph(applied)) if info.rewrites else None))
        _send_edited_inputs(context, applied)
        return applied

    steps = map(apply_and_send, range(first, len(recipe.passes) + 1))
    for number, info in enumerate(verify_in_order(steps), first):
        assert info.verification is not None
        context.send(StepVerified(number, info.verification))
        if once and info.is_eventful:
            return


def verify_steps(context: JobContext, recipe: Recipe, numbers: list[int]) -> None:
    """Sends the verdict of each of these steps, as after a change of inputs."""
    from onnxscope.engine.workflows import verify_step

    last = context.replayer.step(recipe)
    for number in numbers:
        _send_edited_inputs(context, last.earlier(number))
        context.send(StepVerified(number, verify_step(last.earlier(number))))


def _send_edited_inputs(context: JobContext, step: "StepContext") -> None:
    if step.step.edit is not None:
        with suppress(UsageError):  # The verdict says why the edited model cannot be fed.
            context.send(InputsEdited(step.number, step.inputs))


def measure_gains(
    context: JobContext,
    recipe: Recipe,
    options: RunOptions,
    measuring: MeasureOptions,
    numbers: list[int],
    sides: list[PassKind],
) -> None:
    """Sends the gain of each of these steps, and then the total of each of these sides of the standard export."""
    from onnxscope.engine.workflows import measure_gain
    from onnxscope.engine.workflows.export import step_for_target

    last = context.replayer.step(recipe)
    for number in numbers:
        context.send(GainMeasured(number, options, measure_gain(last.earlier(number), options, measuring)))
    exported, _ = step_for_target(last, (), "standard")
    pairs = {"standard": last.earlier(0).followed_by(exported.step), "engine": exported.followed_by(last.step)}
    for side in sides:
        context.send(TotalMeasured(side, options, measure_gain(pairs[side], options, measuring)))


def count_exported_nodes(context: JobContext, recipe: Recipe) -> int:
    """The nodes that the step has when it is exported as standard ONNX."""
    from onnxscope.engine.workflows.export import step_for_target

    exported, _ = step_for_target(context.replayer.step(recipe), (), "standard")
    return exported.step.info.nodes_after


def compare_pipelines(
    context: JobContext,
    recipe: Recipe,
    baseline: tuple[PassChoice, ...],
    candidate: tuple[PassChoice, ...],
    options: RunOptions,
    measuring: MeasureOptions,
) -> Comparison:
    """Measures the model after each of two lists of passes, interleaved. It reuses the recipe's steps."""
    from onnxscope.engine.workflows import compare_steps

    own = context.replayer.step(recipe)

    def after(passes: tuple[PassChoice, ...]) -> "StepContext":
        step = own.earlier(0)
        for count, choice in enumerate(passes, 1):
            step = own.earlier(count) if passes[:count] == recipe.passes[:count] else step.then(choice)
        return step

    result = compare_steps(after(candidate), after(baseline), options, measuring)
    return replace(result, size_bytes=None)  # The file's size says nothing of what the passes did.


def compare_with(context: JobContext, recipe: Recipe, path: Path) -> OtherFile:
    """Opens another model, and tells its differences from the step as if they were a pass's rewrites."""
    from onnxscope.engine.workflows import match_steps, step_graph
    from onnxscope.engine.workflows.replay import Replayer

    own = context.replayer.step(recipe)
    other = Replayer(context.progress).step(Recipe(path))
    context.progress(f"Comparing with {path.name}")
    found, names = match_steps(own, other)
    name = _distinct_name(path, recipe.path)
    rewrites = (
        *(Rewrite((), (), (), change) for change in found.interface),
        *(Rewrite((), (), (each.after,), "; ".join(each.changes)) for each in found.changed),
        *(Rewrite((each.node,), (), (), f"this {each.op} is only in {name}") for each in found.removed),
        *(Rewrite((), (each.node,), (), f"this {each.op} is not in {name}") for each in found.added),
    )
    diff = GraphDiff(
        removed=tuple(each.node for each in found.removed),
        added=tuple(each.node for each in found.added),
        changed=tuple(each.after for each in found.changed),
    )
    return OtherFile(
        name=name,
        own_name=_distinct_name(recipe.path, path),
        figure=Figure.of(step_graph(other)),
        changes=StepInfo(f"From {name}", other.workspace.info.nodes, own.step.info.nodes_after, diff, rewrites),
        own_diff=replace(diff, changed=tuple(each.before for each in found.changed)),
        names_in_step=names,
        own_names={in_step: in_other for in_other, in_step in names.items()},
    )


def _distinct_name(path: Path, other: Path) -> str:
    """As many of a path's last parts as tell it from the other."""
    count = next((n for n in range(1, len(path.parts) + 1) if path.parts[-n:] != other.parts[-n:]), 1)
    return str(Path(*path.parts[-count:]))
