"""The panes, kept in step with the session and with one another."""

from dataclasses import replace

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QTabWidget

from onnxscope.app.window.session import Session, StepState
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.views.buffers_pane import BuffersPane
from onnxscope.views.descriptors_pane import DescriptorsPane
from onnxscope.views.diff_pane import DiffPane
from onnxscope.views.graph.colouring import Colouring, by_change, by_kind, by_time
from onnxscope.views.graph.view import GraphView
from onnxscope.views.inspector import Inspector
from onnxscope.views.kernels_pane import KernelsPane
from onnxscope.views.outputs_pane import OutputsPane
from onnxscope.views.passes_pane import PassesPane, StepRow
from onnxscope.views.selection import Selection

COLOUR_MODES = ("Kind", "Changes", "Time")


class Workbench(QObject):
    colour_mode_changed = Signal(str)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session
        self.selection: Selection | None = None
        self.colour_mode = "Kind"
        self.graph, self.passes, self.inspector = GraphView(), PassesPane(), Inspector()
        self.diff, self.outputs = DiffPane(), OutputsPane()
        self.kernels, self.buffers, self.descriptors = KernelsPane(), BuffersPane(), DescriptorsPane()
        self._profile_panes = (self.kernels, self.buffers, self.descriptors)
        self.tabs = QTabWidget(documentMode=True)
        for pane in (self.diff, *self._profile_panes, self.outputs):
            self.tabs.addTab(pane, pane.title)

        self.graph.picked.connect(lambda selection: self.select(selection, reveal=False))
        for source in (self.diff, *self._profile_panes):
            source.picked.connect(self.select)
        self.passes.step_chosen.connect(session.go_to)
        self.diff.before_toggled.connect(self._toggle_before)
        session.changed.connect(self.refresh)
        session.opened.connect(self._start_over)
        session.stepped.connect(self._show_changes)
        session.profiled.connect(self._show_times)
        session.ran.connect(lambda: self.tabs.setCurrentWidget(self.outputs))

    def set_colour_mode(self, mode: str) -> None:
        self.colour_mode = mode
        self.colour_mode_changed.emit(mode)
        self.refresh()

    def select(self, selection: Selection | None, reveal: bool = True) -> None:
        if self._session.model is None:
            return
        shown = self._shown_step()
        self.selection = selection and _counterpart(selection, shown.index)
        self.graph.select(self.selection, reveal=reveal)
        for pane in (self.diff, *self._profile_panes):
            pane.select(self.selection)
        self._inspect(shown)

    def refresh(self) -> None:
        session = self._session
        if session.model is None:
            return
        shown, step = self._shown_step(), session.step
        self.graph.show_graph(shown.index, shown.layout, keep_place=True)
        self.graph.set_colouring(self._colouring(shown))
        self.passes.show_steps(self._step_rows(), session.current)
        self.diff.show_step(step.info if session.current else None)
        self.outputs.show_outputs(session.inputs, step.outputs.get(session.options))
        for pane in self._profile_panes:
            pane.show_profile(step.profiles.get(session.options))
        self.select(self.selection, reveal=False)

    def _shown_step(self) -> StepState:
        return self._session.steps[max(self._session.current - self.diff.before.isChecked(), 0)]

    def _colouring(self, shown: StepState) -> Colouring:
        session = self._session
        if self.colour_mode == "Changes" and session.current:
            return by_change(shown.index, session.step.info.diff, before=shown is not session.step)
        return (by_time if self.colour_mode == "Time" else by_kind)(shown.index, shown.profiles.get(session.options))

    def _step_rows(self) -> list[StepRow]:
        session = self._session
        summaries = {each.name: each.summary for each in session.catalog}
        names = [
            ("original", "The model as it is in the file"),
            *((p.name, summaries[p.name]) for p in session.pipeline),
        ]
        rows = [StepRow(number, name, summary, None, None) for number, (name, summary) in enumerate(names)]
        for number, step in enumerate(session.steps):
            profile = step.profiles.get(session.options)
            rows[number] = replace(
                rows[number],
                step=step.info,
                latency_ms=profile.latency_ms.median if profile and (step.info.rewrites or not number) else None,
            )
        return rows

    def _inspect(self, shown: StepState) -> None:
        session, selection, graph = self._session, self.selection, shown.index.graph
        assert session.model is not None
        if selection is None:
            self.inspector.show_model(session.model, session.inputs)
        elif selection.role == "node":
            profile = shown.profiles.get(session.options)
            kernels = [kernel for kernel in (profile.kernels if profile else ()) if selection.covers(kernel)]
            self.inspector.show_node(shown.index.by_name[selection.name], graph, kernels)
        else:
            used = next((each for each in session.inputs if each.name == selection.name), None)
            self.inspector.show_terminal(selection.role, graph.tensors[selection.name], used)

    def _start_over(self) -> None:
        self.selection = None
        self.graph.show_graph(self._session.step.index, self._session.step.layout, keep_place=False)
        self.diff.before.setChecked(False)
        self.tabs.setCurrentWidget(self.diff)
        self.set_colour_mode("Kind")

    def _toggle_before(self, before: bool) -> None:
        self.set_colour_mode("Changes" if before else self.colour_mode)

    def _show_changes(self) -> None:
        self.diff.before.setChecked(False)
        self.tabs.setCurrentWidget(self.diff)
        self.set_colour_mode("Changes" if self._session.step.info.rewrites else "Kind")

    def _show_times(self) -> None:
        self.diff.before.setChecked(False)
        if self.tabs.currentWidget() not in self._profile_panes:
            self.tabs.setCurrentWidget(self.kernels)
        self.set_colour_mode("Time")


def _counterpart(selection: Selection, index: GraphIndex) -> Selection | None:
    if selection.role != "node":
        return selection
    node = index.find(selection.name, selection.origins)
    return Selection(node.name, node.origins) if node else None
