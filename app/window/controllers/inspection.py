"""Fetches a tensor's values, and the documentation of operators."""

import re
from functools import partial

from onnxscope.app.state.inspection import OperatorKey, ShownTensor
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.passes import CAPTURE_CANNOT_RUN
from onnxscope.app.window.file_dialogs import FileDialogs, FileType
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import drawing_jobs, workflows
from onnxscope.app.worker.process import Worker
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.tensors import SliceChoice
from onnxscope.engine.records.visualizations import VisualizationChoice
from onnxscope.engine.text.backends import RUNTIME_TITLES
from onnxscope.engine.text.wording import describe_inputs

_ARRAYS = FileType("NumPy arrays", (".npy",))
_MAX_NAME_IN_FILE_NAME = 80


class InspectionController:
    def __init__(self, state: WindowState, workers: Workers, files: FileDialogs) -> None:
        self._state = state
        self._workers = workers
        self._files = files

    def selected_result(self) -> str | None:
        """The name of the tensor that is selected, or that the selected node makes."""
        selection = self._state.selection.current
        if selection is None or selection.role in ("group", "nodes"):
            return None
        if selection.role != "node":
            return selection.name
        node = self._state.steps.current.figure.index.by_name[selection.name]
        return next((name for name in node.outputs if name), None)

    def show_selected_result(self) -> None:
        if name := self.selected_result():
            self.show_tensor(name)

    def show_tensor(self, name: str) -> None:
        state = self._state
        if not state.can_run:
            state.activity.note(CAPTURE_CANNOT_RUN)
            return
        if name not in state.steps.current.figure.index.graph.tensors:
            state.activity.note(f"That is working memory of {name}, and no tensor of the graph.")
            return
        recipe = state.current_recipe
        options = state.backends.options
        origin = self._describe_origin(name)

        def fetch(worker: Worker) -> ShownTensor:
            statistics, first_slice = worker.run(recipe, workflows.describe_tensor, name, options)
            visualizations = worker.run(recipe, workflows.offer_visualizations, name, options)
            return ShownTensor(
                name, recipe, options, origin, statistics, first_slice, visualizations, visualizations.first
            )

        self._workers.engine.submit(fetch).then(state.inspection.set_tensor)

    def load_visualization(self, choice: VisualizationChoice) -> None:
        inspection = self._state.inspection
        if tensor := inspection.tensor:
            job = self._workers.engine.submit(
                lambda worker: worker.run(
                    tensor.recipe, workflows.visualize_tensor, tensor.name, tensor.options, choice
                ),
                in_background=True,
            )
            job.then(partial(inspection.set_visualization, tensor))

    def load_slice(self, choice: SliceChoice) -> None:
        inspection = self._state.inspection
        if tensor := inspection.tensor:
            job = self._workers.engine.submit(
                lambda worker: worker.run(tensor.recipe, workflows.slice_tensor, tensor.name, tensor.options, choice),
                in_background=True,
            )
            job.then(partial(inspection.set_slice, tensor))

    def save_tensor(self) -> None:
        """Saves the tensor that is on show."""
        if tensor := self._state.inspection.tensor:
            self._save(tensor.name, tensor.recipe, tensor.options)

    def save_selected_result(self) -> None:
        if name := self.selected_result():
            self.save_named_tensor(name)

    def save_named_tensor(self, name: str) -> None:
        self._save(name, self._state.current_recipe, self._state.backends.options)

    def _save(self, name: str, recipe: Recipe, options: RunOptions) -> None:
        safe_name = re.sub(r"[^\w.-]+", "_", name).strip("_.")[-_MAX_NAME_IN_FILE_NAME:]
        if target := self._files.ask_to_save("Save the tensor", f"{safe_name}.npy", _ARRAYS):
            job = self._workers.engine.run(recipe, workflows.save_tensor, name, options, target.path)
            job.then(lambda _: self._state.activity.report_written(target.path))

    def load_documentation(self, operator: OperatorKey) -> None:
        job = self._workers.layout_worker.call(drawing_jobs.documentation, *operator)
        job.then(partial(self._state.inspection.set_documentation, operator))

    def _describe_origin(self, name: str) -> str:
        state = self._state
        index = state.steps.current.figure.index
        if index.graph.tensors[name].constant:
            return f"A weight at step {state.steps.number}."
        inputs = describe_inputs(any(each.generated for each in state.inputs))
        if lies_in_subgraph(index, name):
            backend = "NumPy, and from the last iteration if it is in a loop"
        else:
            backend = RUNTIME_TITLES[state.backends.options.backend]
        return f"At step {state.steps.number}, on {inputs}, with {backend}."


def lies_in_subgraph(index: GraphIndex, tensor: str) -> bool:
    """Whether the tensor exists only inside the body of an If, a Loop or a Scan. A function's body does not count."""
    parent = _parent_of(index, tensor)
    while parent is not None:
        if not all(body.is_function for body in index.graph.bodies[parent]):
            return True
        parent = index.by_name[parent].parent
    return False


def _parent_of(index: GraphIndex, tensor: str) -> str | None:
    """The node in whose body the tensor is made, or is an input."""
    graph = index.graph
    for node in graph.nodes:
        if tensor in node.outputs:
            return node.parent
    if tensor in graph.inputs:
        return None
    for parent, bodies in graph.bodies.items():
        if any(tensor in body.inputs for body in bodies):
            return parent
    return None
