"""The jobs that look into one step: its costs, errors and tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxscope.app.worker.context import JobContext, Recipe
from onnxscope.app.worker.jobs import open_document
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import CostEstimate, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import ARRAY_SUFFIXES
from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics


@dataclass(frozen=True)
class TensorQuery:
    recipe: Recipe
    options: RunOptions
    name: str


def forecast(context: JobContext, recipe: Recipe, options: RunOptions) -> CostEstimate:
    document = context.document(recipe)
    context.progress("Working out each node's cost")
    return document.forecast(step=len(recipe.passes), adapter=options.adapter, by_node=True)


def errors(context: JobContext, recipe: Recipe, options: RunOptions) -> dict[str, float]:
    document = context.document(recipe)
    context.progress("Comparing each node with the original")
    return document.errors(options, step=len(recipe.passes))


def diagnose(
    context: JobContext,
    recipe: Recipe,
    against: Path | None,
    options: RunOptions | None,
    samples: Path | None,
    tolerance: float | None,
    seconds: float = 60,
) -> Diagnosis:
    """A model is told from saved outputs by its name."""
    document, saved = (
        open_document(context, recipe),
        against and (against.is_dir() or against.suffix.lower() in ARRAY_SUFFIXES),
    )
    reference = against if saved or against is None else open_document(JobContext(context.send), Recipe(against))
    step = len(recipe.passes)
    return document.diagnose(
        reference, options, step=step, samples=samples, tolerance=tolerance, seconds=seconds, progress=context.progress
    )


def cut(context: JobContext, recipe: Recipe, nodes: Sequence[str], path: Path) -> Path:
    document = context.document(recipe)
    context.progress("Computing the cut's inputs")
    return document.cut(nodes, path, step=len(recipe.passes))


def describe_tensor(context: JobContext, query: TensorQuery) -> tuple[TensorStatistics, TensorSlice]:
    from onnxscope.engine.graph.statistics import first_slice, slice_of, statistics_of

    array = _fetch(context, query)
    return statistics_of(array), slice_of(array, first_slice(array.shape))


def slice_tensor(context: JobContext, query: TensorQuery, choice: SliceChoice) -> TensorSlice:
    from onnxscope.engine.graph.statistics import slice_of

    return slice_of(_fetch(context, query), choice)


def save_tensor(context: JobContext, query: TensorQuery, path: Path) -> None:
    from onnxscope.engine.graph.save import save_array

    if path.suffix.lower() != ".npy":
        raise UsageError(f"A tensor is saved as a .npy file, not as {path.name}.")
    save_array(path, query.name, _fetch(context, query))


def _fetch(context: JobContext, query: TensorQuery) -> Any:
    if context.tensor is None or context.tensor[0] != query:
        document = context.document(query.recipe)
        context.progress("Computing the tensor")
        value = document.tensor(query.name, query.options, step=len(query.recipe.passes))
        if value is None or isinstance(value, list):
            what = "an empty optional" if value is None else f"a sequence of {len(value)}"
            raise UsageError(f"'{query.name}' is {what}, not a tensor. Look at a node that reads from it.")
        context.tensor = query, value
    return context.tensor[1]
