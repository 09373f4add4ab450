"""Looks at one weight, input or intermediate value."""

from functools import partial
from pathlib import Path

import numpy as np

from onnxscope.engine.backends.sessions import run_once
from onnxscope.engine.graph.save import save_array
from onnxscope.engine.graph.statistics import first_slice, slice_of, statistics_of
from onnxscope.engine.graph.values import Array
from onnxscope.engine.graph.visualizations import (
    InputImage,
    fitting_choice,
    looks_like_images,
    visualization_choices,
    visualization_of,
)
from onnxscope.engine.ops.maps import MapValue
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics
from onnxscope.engine.records.visualizations import Visualization, VisualizationChoice, VisualizationOffer
from onnxscope.engine.verify.probe import probe, weight_named
from onnxscope.engine.workflows.run import backend_for
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def fetch_value(context: StepContext, name: str, options: RunOptions) -> Value:
    """Any value by its name. One in a subgraph is taken from NumPy, and from a loop's last iteration."""
    step = context.step
    weight = weight_named(step.model, step.program, name)
    if weight is not None:
        return weight
    context.progress("Computing the tensor")
    return probe(step.program, [name], partial(run_once, backend_for(options)), context.feeds())[0]


@workflow
def describe_tensor(context: StepContext, name: str, options: RunOptions) -> tuple[TensorStatistics, TensorSlice]:
    """A tensor's statistics, and the slice of it to show first."""
    array = _fetch_tensor(context, name, options)
    return statistics_of(array), slice_of(array, first_slice(array.shape))


@workflow
def slice_tensor(context: StepContext, name: str, options: RunOptions, choice: SliceChoice) -> TensorSlice:
    return slice_of(_fetch_tensor(context, name, options), choice)


@workflow
def offer_visualizations(context: StepContext, name: str, options: RunOptions) -> VisualizationOffer:
    """The ways to visualize a tensor, with the visualization that fits it best. A weight is best seen as its values."""
    array = _fetch_tensor(context, name, options)
    if _is_weight(context, name):
        return VisualizationOffer(visualization_choices(array, None))
    image = _input_image(context, name, array)
    fitting = fitting_choice(array, image, is_output=name in context.step.program.outputs)
    return VisualizationOffer(
        visualization_choices(array, image), None if fitting is None else visualization_of(array, fitting, image)
    )


@workflow
def visualize_tensor(
    context: StepContext, name: str, options: RunOptions, choice: VisualizationChoice
) -> Visualization:
    array = _fetch_tensor(context, name, options)
    return visualization_of(array, choice, None if _is_weight(context, name) else _input_image(context, name, array))


@workflow
def save_tensor(context: StepContext, name: str, options: RunOptions, path: Path) -> None:
    if path.suffix.lower() != ".npy":
        raise UsageError(f"A tensor is saved as a .npy file, not as {path.name}.")
    save_array(path, name, _fetch_tensor(context, name, options))


def _is_weight(context: StepContext, name: str) -> bool:
    return weight_named(context.step.model, context.step.program, name) is not None


def _input_image(context: StepContext, name: str, array: Array) -> InputImage | None:
    """The input to show this tensor over: itself if it is an image, or else the largest that is one."""
    is_bgr = context.workspace.feeder.options.channel_order == "bgr"
    inputs = zip(context.step.program.inputs, context.feeds().values, strict=True)
    images = {key: value for key, value in inputs if isinstance(value, np.ndarray) and looks_like_images(value)}
    if name in images:
        return InputImage(name, array, is_bgr)
    largest = max(images, key=lambda key: images[key].size, default=None)
    return None if largest is None else InputImage(largest, images[largest], is_bgr)


def _fetch_tensor(context: StepContext, name: str, options: RunOptions) -> Array:
    """Computes a tensor once for all the slices that are asked of it."""
    workspace = context.workspace
    key = context.step, options, name
    if workspace.last_tensor is None or workspace.last_tensor[0] != key:
        value = fetch_value(context, name, options)
        if isinstance(value, MapValue):
            value = value.values
        if value is None or isinstance(value, list):
            what = "an empty optional" if value is None else f"a sequence of {len(value)}"
            raise UsageError(f"'{name}' is {what}, not a tensor. Look at a node that reads from it.")
        workspace.last_tensor = key, value
    return workspace.last_tensor[1]
