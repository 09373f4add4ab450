"""The jobs that only the window calls. They send each piece as soon as it is ready."""

from dataclasses import dataclass, replace

from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import JobContext, Recipe
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.steps import StepInfo, Verification
from onnxscope.views.graph.layout import Layout, lay_out


@dataclass(frozen=True)
class StepReady:
    number: int
    info: StepInfo
    graph: GraphSnapshot | None  # None where the pass changed nothing
    layout: Layout | None


@dataclass(frozen=True)
class Opened:
    recipe: Recipe
    model: ModelInfo
    inputs: tuple[InputInfo, ...]
    input_problem: str | None
    original: StepReady


@dataclass(frozen=True)
class ShapesReady:
    graph: GraphSnapshot  # the original's, which was first sent without shapes


@dataclass(frozen=True)
class StepVerified:
    number: int
    verification: Verification


def open_model(context: JobContext, recipe: Recipe) -> None:
    document = context.document(recipe)
    try:
        inputs, problem = document.inputs, None
    except UsageError as error:
        inputs, problem = (), str(error)
    context.progress("Laying out the graph")
    graph = document.graph(shapes=False)
    original = StepReady(0, document.steps[0], graph, lay_out(graph))
    context.send(Opened(replace(recipe, sha256=document.info.sha256), document.info, inputs, problem, original))
    context.progress("Inferring shapes")
    context.send(ShapesReady(document.graph()))


def advance(context: JobContext, recipe: Recipe, first: int, once: bool = False) -> None:
    """Applies and verifies passes from step `first` on, until one fails or, with `once`, has something to show."""
    verification = None
    for number in range(first, len(recipe.passes) + 1):
        partial = replace(recipe, passes=recipe.passes[:number])
        document = context.document(partial)
        info = document.steps[number]
        graph = document.graph(step=number) if info.rewrites else None
        context.send(StepReady(number, info, graph, lay_out(graph) if graph else None))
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
