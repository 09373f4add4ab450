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
    graph: GraphSnapshot
    layout: Layout | None  # None where the pass changed nothing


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


def advance(context: JobContext, recipe: Recipe, first: int) -> None:
    """Applies and verifies the recipe's passes from step `first` on, and stops after one that fails."""
    verification = None
    for number in range(first, len(recipe.passes) + 1):
        partial = replace(recipe, passes=recipe.passes[:number])
        document = context.document(partial)
        info, graph = document.steps[number], document.graph(step=number)
        context.send(StepReady(number, info, graph, lay_out(graph) if info.rewrites else None))
        if info.rewrites or verification is None:
            verification = jobs.verify(context, partial, None, None)
        context.send(StepVerified(number, verification))
        if verification.verdict == "failed":
            return


def verify_steps(context: JobContext, recipe: Recipe) -> None:
    for number in range(1, len(recipe.passes) + 1):
        context.send(
            StepVerified(number, jobs.verify(context, replace(recipe, passes=recipe.passes[:number]), None, None))
        )
