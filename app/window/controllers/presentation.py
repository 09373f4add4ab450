"""Requests the actual shapes of the graphs on show, and makes and removes the user's groups."""

from dataclasses import replace
from functools import partial

from PySide6.QtWidgets import QInputDialog

from onnxscope.app.state.events import GRAPHS_SWITCHED, Event
from onnxscope.app.state.presentation import Variants
from onnxscope.app.state.results import Status
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import drawing_jobs, window_jobs
from onnxscope.views.graph.layout.grouping import Group
from onnxscope.views.graph.layout.topology import Topology
from onnxscope.views.graph.panel import GraphPanel
from onnxscope.views.selection import Selection

# On a larger graph, inference takes so long that it would hold up what the user asks for next. It waits for a run.
_MAX_NODES_INFERRED_UNASKED = 6000


class PresentationController:
    def __init__(self, state: WindowState, workers: Workers, panel: GraphPanel) -> None:
        self._state = state
        self._presentation = state.presentation
        self._workers = workers
        self._panel = panel
        self._new_group: str | None = None  # its name, until it has been drawn
        state.events.subscribe(GRAPHS_SWITCHED | Event.SHAPES, self._request_groups)
        state.events.subscribe(GRAPHS_SWITCHED | Event.SHAPES | Event.BUSY, self._request_shapes)

    def toggle_actual_shapes(self) -> None:
        self._presentation.toggle_actual_shapes()
        self._request_shapes(is_asked=True)

    def can_group(self) -> bool:
        selection = self._state.selection.current
        return selection is not None and selection.role in ("nodes", "group")

    def ask_to_group(self) -> None:
        name, accepted = QInputDialog.getText(self._panel, "Group the Selection", "Name of the group")
        if accepted and name.strip() and self.can_group():
            self.group_selection(name.strip())

    def group_selection(self, name: str) -> None:
        selection = self._state.selection.current
        assert selection is not None
        index = self._state.shown.figure.index
        origins = frozenset(origin for member in selection.members for origin in index.by_name[member].origins)
        self._new_group = name
        self._presentation.set_group_edits(self._presentation.group_edits.with_group(name, origins))

    def selected_group(self) -> Group | None:
        """The selected group, unless it is a subgraph or a function's body."""
        selection = self._state.selection.current
        if selection is None or selection.role != "group":
            return None
        groups = self._state.shown.figure.topology.groups
        return next((group for group in groups if group.key == selection.name and group.parent_node is None), None)

    def ungroup(self) -> None:
        if group := self.selected_group():
            self._presentation.set_group_edits(self._presentation.group_edits.without(group))

    def _steps_on_show(self) -> list[int]:
        state = self._state
        if not state.is_open:
            return []
        if state.earlier is None or state.other_file is not None:
            return [state.steps.number]
        return [state.steps.number, state.steps.number - 1]

    def _request_shapes(self, *, is_asked: bool = False) -> None:
        state = self._state
        if not (state.can_start_job and state.inputs and self._presentation.shows_actual_shapes):
            return
        if state.steps.awaits_shapes or not self._has_dynamic_inputs():
            return
        wanted = (Status.UNREQUESTED, Status.CANCELLED, Status.FAILED) if is_asked else (Status.UNREQUESTED,)
        for number in self._steps_on_show():
            figure = state.steps[number].figure
            results = state.results_of(number)
            has_run = results.shown_profile is not None or results.outputs is not None
            is_affordable = is_asked or has_run or figure.topology.nodes <= _MAX_NODES_INFERRED_UNASKED
            if is_affordable and self._presentation.variants_of(figure).actual.status in wanted:
                self._infer_shapes(number)

    def _has_dynamic_inputs(self) -> bool:
        declared = {tensor.name: tensor.shape for tensor in self._state.declared_inputs}
        return any(declared.get(fed.name) != fed.shape for fed in self._state.inputs)

    def _infer_shapes(self, number: int) -> None:
        result = self._presentation.variants_of(self._state.steps[number].figure).actual
        recipe = self._state.recipe_of(number)

        def failed(problem: str) -> None:
            result.fail(problem)
            self._state.activity.note(f"The graph shows symbolic shapes, since the actual ones are unknown. {problem}")

        result.start()
        engine = self._workers.engine
        job = engine.submit(lambda worker: worker.call(window_jobs.actual_shapes, recipe), in_background=True)
        job.then(partial(self._presentation.set_actual_shapes, result), failed=failed, cancelled=result.cancel)

    def _request_groups(self) -> None:
        edits = self._presentation.group_edits
        for number in self._steps_on_show():
            figure = self._state.steps[number].figure
            variants = self._presentation.variants_of(figure)
            if variants.requested_edits != edits:
                variants.requested_edits = edits
                job = self._workers.layout_worker.call(drawing_jobs.regroup, figure.index.graph, edits)
                job.then(partial(self._show_groups, variants))

    def _show_groups(self, variants: Variants, topology: Topology) -> None:
        """Shows a new grouping, in which a group that was just made is folded and selected."""
        self._presentation.set_regrouped(variants, topology)
        made = [group for group in topology.groups if group.scope[-1:] == (self._new_group,)]
        if made and self._state.is_open and self._state.shown.figure.topology is topology:
            self._new_group = None
            self._panel.set_folding(replace(self._panel.folding, frames=True).with_folded(made, folded=True))
            self._state.select(Selection(made[0].key, role="group"))
