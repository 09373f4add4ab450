"""Fills the Inspector and the Tensor pane, and fetches what they lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from onnxscope.app.window.session import Session
from onnxscope.app.window.steps import Results
from onnxscope.app.window.tasks import Tasks
from onnxscope.app.worker import drawing_jobs, workflows
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.graph import GraphIndex, NodeInfo
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics
from onnxscope.engine.text.wording import describe_inputs
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes.inspector import Inspector
from onnxscope.views.panes.tensor import TensorPane
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import current_theme

# On a larger graph, costs take so long that they would hold up what the user asks for next.
_MAX_NODES_COSTED_UNASKED = 6000
# Costing unpacks weights of under 8 bits.
_MAX_PACKED_BYTES, _PACKED_TYPES = 2**26, ("int2", "uint2", "int4", "uint4", "float4_e2m1fn")


@dataclass(frozen=True)
class TensorQuery:
    recipe: Recipe
    options: RunOptions
    name: str


class Inspection(QObject):
    tensor_shown = Signal()

    def __init__(self, session: Session, tasks: Tasks) -> None:
        super().__init__(session)
        self._session, self._tasks = session, tasks
        self.inspector, self.tensor = Inspector(), TensorPane()
        self.query: TensorQuery | None = None
        self._subject: tuple[Selection | None, Figure, Results] | None = None
        self._shown_for: Sequence[object] = []
        self._documentation: dict[tuple[str, str, int], str | None] = {}
        self._inputs_of_tensor: object = None
        self.inspector.currentChanged.connect(self._fill_page)
        self.inspector.details.tensor_picked.connect(self._show_tensor_of_subject)
        self.tensor.slice_requested.connect(self._ask_for_slice)

    def show(self, selection: Selection | None, figure: Figure, results: Results) -> None:
        session = self._session
        if self.query and (
            self.query.recipe.sha256 != session.recipe.sha256 or self._inputs_of_tensor is not session.inputs
        ):
            self.query = None
            self.tensor.show_summary(None)
        problem = results.problems.get("forecast")
        state = [selection, figure, results.profile, results.forecast, problem, session.inputs, current_theme()]
        if len(state) == len(self._shown_for) and all(a is b for a, b in zip(state, self._shown_for, strict=True)):
            return
        self._subject, self._shown_for = (selection, figure, results), state
        self._fill_details(selection, figure, results)
        self._fill_page()

    def show_tensor(self, name: str) -> None:
        session = self._session
        if session.refuses_to_run():
            return
        graph = session.step.figure.index.graph
        if name not in graph.tensors:
            session.noted.emit(f"That is working memory of {name}, and no tensor of the graph.")
            return
        query, inputs = TensorQuery(session.recipe_of(session.current), session.options, name), session.inputs
        origin = f"A weight at step {session.current}."
        if not graph.tensors[name].constant:
            fed = describe_inputs(any(each.generated for each in inputs))
            where = {"numpy": "NumPy", "onnxruntime": "ONNX Runtime"}.get(session.options.backend, "wgpu")
            if _lies_in_a_subgraph(session.step.figure.index, name):
                where = "NumPy, and from the last trip if it is in a loop"
            origin = f"At step {session.current}, on {fed}, with {where}."

        def done(result: tuple[TensorStatistics, TensorSlice]) -> None:
            self.query, self._inputs_of_tensor = query, inputs
            self.tensor.show_tensor(name, origin, *result)
            self.tensor_shown.emit()

        session.runner.submit(
            lambda worker: worker.run(query.recipe, workflows.describe_tensor, query.name, query.options), done
        )

    def save_tensor(self, path: Path) -> None:
        if query := self.query:
            self._session.runner.submit(
                lambda worker: worker.run(query.recipe, workflows.save_tensor, query.name, query.options, path),
                self._session.announcing(path),
            )

    def _show_tensor_of_subject(self, name: str) -> None:
        if self._subject and self._subject[1].topology is self._session.step.figure.topology:
            self.show_tensor(name)
        else:
            self._session.noted.emit("That tensor belongs to the graph on the left. Go back to it, or open its file.")

    def _ask_for_slice(self, choice: SliceChoice) -> None:
        def done(piece: TensorSlice) -> None:
            if query is self.query:
                self.tensor.show_slice(piece)

        if query := self.query:
            self._session.runner.submit(
                lambda worker: worker.run(query.recipe, workflows.slice_tensor, query.name, query.options, choice),
                done,
                quiet=True,
            )

    def _fill_details(self, selection: Selection | None, figure: Figure, results: Results) -> None:
        details, graph, session = self.inspector.details, figure.index.graph, self._session
        assert session.model is not None
        if selection is None:
            details.show_model(session.model, figure, session.inputs)
        elif selection.role in ("input", "output"):
            used = next((each for each in session.inputs if each.name == selection.name), None)
            details.show_terminal(selection.role, graph.tensors[selection.name], graph, used)
        else:
            kernels = (
                [each for each in results.profile.kernels if each.name in selection.members] if results.profile else []
            )
            if selection.role == "node":
                details.show_node(
                    figure.index.by_name[selection.name], figure, selection.members, kernels, results.forecast
                )
            else:
                groups = (each.label for each in figure.topology.groups if each.key == selection.name)
                details.show_nodes(next(groups, "Selection"), figure, selection.members, kernels, results.forecast)

    def _fill_page(self) -> None:
        if self._subject is None:
            return
        (selection, figure, results), page = self._subject, self.inspector.currentWidget()
        node = figure.index.by_name[selection.name] if selection and selection.role == "node" else None
        wanted = page is self.inspector.wgsl or _is_cheap_to_cost(figure)
        if selection and selection.members and wanted and results is self._session.results and not results.profile:
            self._tasks.provide("forecast", again="forecast" not in results.problems, quiet=True)
        if page is self.inspector.documentation:
            self._fill_documentation(node, figure)
        elif page is self.inspector.wgsl:
            self._fill_shaders(node, results)

    def _fill_documentation(self, node: NodeInfo | None, figure: Figure) -> None:
        if node is None:
            self.inspector.show_documentation(None, "Select a node to read about its operator.")
            return
        key = node.op, node.domain, figure.index.graph.opsets.get(node.domain, 1)
        if key in self._documentation:
            self.inspector.show_documentation(self._documentation[key], "ONNX does not document this operator.")
            return

        def done(text: str | None) -> None:
            self._documentation[key] = text
            self._fill_page()

        self.inspector.show_documentation(None, "Looking it up…")
        self._session.drawer.submit(lambda worker: worker.call(drawing_jobs.documentation, *key), done)

    def _fill_shaders(self, node: NodeInfo | None, results: Results) -> None:
        profile, forecast = results.profile, results.forecast
        sources, why_none = [], "This node dispatches no shader. It is a view, shape arithmetic, or runs on the CPU."
        if node is None:
            why_none = "Select a node to see its shaders."
        elif profile and profile.adapter:
            used = dict.fromkeys(each.pipeline for each in profile.kernels if each.name == node.name)
            sources = [profile.shaders[number] for number in used if number is not None]
        elif forecast and node.name in forecast.costs:
            sources = [forecast.shaders[number] for number in forecast.costs[node.name].shaders]
        elif forecast:
            why_none = "This node's shapes depend on data. Profile on a wgpu adapter to see its shaders."
        else:
            if results is self._session.results:
                self._tasks.provide("forecast", quiet=True)
            why_none = results.problems.get("forecast", "Planning this step…")
        self.inspector.show_shaders(sources, why_none)


def _lies_in_a_subgraph(index: GraphIndex, tensor: str) -> bool:
    holders = (holder for holder, bodies in index.graph.bodies.items() for body in bodies if tensor in body.inputs)
    name = next(
        (node.parent for node in index.graph.nodes if tensor in node.outputs),
        None if tensor in index.graph.inputs else next(holders, None),
    )
    while name is not None and not index.by_name[name].has_subgraphs:
        name = index.by_name[name].parent
    return name is not None


def _is_cheap_to_cost(figure: Figure) -> bool:
    packed = (each.bytes for each in figure.index.graph.tensors.values() if each.dtype in _PACKED_TYPES)
    return figure.topology.nodes <= _MAX_NODES_COSTED_UNASKED and sum(packed) <= _MAX_PACKED_BYTES
