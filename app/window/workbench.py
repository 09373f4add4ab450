"""The panes, kept in step with the session and with one another."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QTabWidget, QWidget

from onnxscope.app.window.colourer import Colourer, needs_forecast
from onnxscope.app.window.comparer import Comparer
from onnxscope.app.window.inspection import Inspection
from onnxscope.app.window.session import Session
from onnxscope.app.window.step_rows import step_rows
from onnxscope.app.window.steps import Results
from onnxscope.app.window.tasks import Tasks
from onnxscope.app.worker import drawing_jobs
from onnxscope.engine.records.inputs import dynamic_axes
from onnxscope.engine.records.steps import Declined, Rewrite
from onnxscope.views.graph.layout.compound import Layout
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.topology import Figure, Topology
from onnxscope.views.graph.panel import GraphPanel, Side
from onnxscope.views.panes.accuracy import AccuracyPane
from onnxscope.views.panes.buffers import BuffersPane
from onnxscope.views.panes.descriptors import DescriptorsPane
from onnxscope.views.panes.diff import DiffPane
from onnxscope.views.panes.findings import FindingsPane
from onnxscope.views.panes.kernels import KernelsPane
from onnxscope.views.panes.outputs import OutputsPane
from onnxscope.views.panes.pane import ControlledPane, Pane
from onnxscope.views.panes.passes import PassesPane
from onnxscope.views.panes.roofline import RooflinePane
from onnxscope.views.panes.sweep import SweepPane
from onnxscope.views.panes.timeline import TimelinePane
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import DARK, current_theme


class Workbench(QObject):
    changed = Signal()
    pane_raised = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session, self.tasks = session, Tasks(session)
        self.selection: Selection | None = None
        self.colour_mode, self.side_by_side = "Kind", False
        self._earlier_selection: Selection | None = None
        self._earlier: tuple[Figure, Results] | None = None
        self._selected_in: tuple[Topology, Topology | None] | None = None
        self._colourers = Colourer(before=False), Colourer(before=True)
        self.inspection = Inspection(session, self.tasks)
        self.inspector, self.tensor = self.inspection.inspector, self.inspection.tensor
        self.graph, self.passes, self.diff, self.outputs = (
            GraphPanel(self._lay_out),
            PassesPane(),
            DiffPane(),
            OutputsPane(),
        )
        self.kernels, self.buffers, self.descriptors = KernelsPane(), BuffersPane(), DescriptorsPane()
        self.timeline, self.roofline, self.findings = TimelinePane(), RooflinePane(), FindingsPane()
        self.comparer, self.sweep = Comparer(session), SweepPane()
        self.compare, self.accuracy = self.comparer.pane, AccuracyPane()
        self._profile_panes = (
            self.kernels,
            self.timeline,
            self.roofline,
            self.buffers,
            self.descriptors,
            self.findings,
        )
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.setAccessibleName("Results")
        self.tabs.setMinimumWidth(480)  # Or the widest pane, even hidden, would widen the window.
        self.panes: tuple[Pane | ControlledPane, ...] = (
            self.diff,
            *self._profile_panes,
            self.compare,
            self.sweep,
            self.accuracy,
            self.outputs,
            self.tensor,
        )
        for pane in self.panes:
            self.tabs.addTab(pane, pane.title)

        self.graph.picked.connect(lambda selection, earlier: self.select(selection, reveal=False, earlier=earlier))
        self.graph.tensor_picked.connect(self.inspection.show_tensor)
        self.diff.line_chosen.connect(self._show_line)
        for source in self._profile_panes:
            source.picked.connect(self.select)
        self.compare.picked.connect(self.select)
        self.accuracy.picked.connect(self.select)
        self.accuracy.against_original.clicked.connect(lambda: self.diagnose(None))
        self.accuracy.apply.clicked.connect(session.convert_keeping)
        self.tasks.diagnosed.connect(self._show_diagnosis)
        self.comparer.shown.connect(lambda: self.raise_pane(self.compare))
        self.buffers.tensor_picked.connect(self.inspection.show_tensor)
        self.findings.remedy_chosen.connect(session.apply_next)
        self.sweep.requested.connect(self.tasks.sweep)
        self.passes.table.step_chosen.connect(session.go_to)
        self.passes.table.toggled.connect(session.toggle_pass)
        self.passes.table.moved.connect(session.move_pass)
        session.changed.connect(self.refresh)
        session.opened.connect(self._start_over)
        session.stepped.connect(self._show_changes)
        self.tasks.profiled.connect(self._show_times)
        self.tasks.compared.connect(self._show_other_file)
        self.tasks.ran.connect(lambda: self.raise_pane(self.outputs))
        self.inspection.tensor_shown.connect(lambda: self.raise_pane(self.tensor))

    @property
    def is_settled(self) -> bool:
        parts = (self.graph, *self._profile_panes)
        return self._session.runner.idle and self._session.drawer.idle and all(part.is_settled for part in parts)

    def raise_pane(self, pane: QWidget) -> None:
        self.tabs.setCurrentWidget(pane)
        self.pane_raised.emit()

    def set_colour_mode(self, mode: str) -> None:
        self.colour_mode = mode
        self._provide_for_colours(again=True)
        self.refresh()

    def set_side_by_side(self, wanted: bool) -> None:
        self.side_by_side = wanted
        if not wanted and self._session.other:
            self.colour_mode = "Kind"
            self._session.set_other(self._session.step, None)
        self.set_colour_mode("Changes" if wanted else self.colour_mode)

    def hide_unchanged_passes(self, hidden: bool) -> None:
        self.passes.hide_unchanged = hidden
        self.refresh()

    def select(self, selection: Selection | None, reveal: bool = True, *, earlier: bool = False) -> None:
        """With `earlier`, the selection is one of the graph on the left."""
        if self._session.model is None:
            return
        other, figure = self._session.other, self._session.step.figure
        if earlier and self._earlier:
            before = selection and selection.within(self._earlier[0])
            self._share(_counterpart(before, figure, other and other.names_in_step), before, reveal)
        else:
            after = selection and selection.within(figure)
            self._share(
                after, self._earlier and _counterpart(after, self._earlier[0], other and other.own_names), reveal
            )

    def diagnose(self, reference: Path | None) -> None:
        self.tasks.diagnose(reference, self.accuracy.samples.text().strip(), self.accuracy.tolerance.text().strip())

    def export_picture(self, path: Path) -> None:
        request, dark = self.graph.after.request, current_theme() is DARK
        assert request is not None
        self._session.drawer.submit(
            lambda worker: worker.call(
                drawing_jobs.draw,
                request.figure,
                request.colouring.picklable(),
                request.folding,
                request.parent_node,
                dark,
                path,
            ),
            self._session.announcing(path),
        )

    def refresh(self) -> None:
        session = self._session
        if session.model is not None:
            step, results, other = session.step, session.results, session.other
            self._show_graphs()
            self.passes.show_steps(step_rows(session), session.current)
            self.diff.show_step(
                other.changes if other else step.info if session.current else None, of_files=bool(other)
            )
            self.outputs.show_outputs(session.inputs, results.outputs)
            self.findings.can_apply = session.can_run
            for pane in self._profile_panes:
                pane.show_profile(results.profile)
            self.comparer.refresh()
            self.accuracy.show_state(
                results.diagnosis, idle=session.can_run and not session.runner.busy, has_passes=session.current > 0
            )
            dimensions = list(dict.fromkeys(dynamic_axes(session.inputs).values()))
            self.sweep.show_state(dimensions, session.can_run and not session.runner.busy, results.sweep)
            outlines = step.figure.topology, self._earlier and self._earlier[0].topology
            if outlines != self._selected_in:
                self._selected_in = outlines
                self.select(self.selection, reveal=False)
            self._inspect()
            if not session.runner.busy:
                self._provide_for_colours()
        self.changed.emit()

    def _show_graphs(self) -> None:
        session, (after, before), mode = self._session, self._colourers, self.colour_mode
        step, other, left = session.step, session.other, None
        diff = other.changes.diff if other else step.info.diff if session.current else None
        title = f"Step {session.current}, {step.info.name}" if session.current else session.recipe.path.name
        title = f"{other.own_name}, step {session.current}" if other else title
        right = Side(
            title, step.figure, after.colouring(mode, step.figure, session.results, diff), other and other.own_names
        )
        self._earlier = None
        if other:
            self._earlier = other.figure, Results()
            left = Side(
                other.name,
                other.figure,
                before.colouring(mode, *self._earlier, other.own_diff),
                other.names_in_step,
            )
        elif self.side_by_side and session.current:
            previous = session.steps[session.current - 1]
            self._earlier = previous.figure, previous.results[session.options]
            left = Side(f"Before {step.info.name}", previous.figure, before.colouring(mode, *self._earlier, diff))
        self.graph.show_sides(right, left)

    def _share(self, after: Selection | None, before: Selection | None, reveal: bool) -> None:
        self.selection, self._earlier_selection = after, before
        self.graph.select(after, before, reveal=reveal)
        self.diff.select(after or before)
        self.compare.select(after)
        self.accuracy.select(after)
        for pane in self._profile_panes:
            pane.select(after)
        self._inspect()
        self.changed.emit()

    def _inspect(self) -> None:
        if self._earlier and self._earlier_selection and (not self.selection or self.graph.before.view.hasFocus()):
            self.inspection.show(self._earlier_selection, *self._earlier)
        else:
            self.inspection.show(self.selection, self._session.step.figure, self._session.results)

    def _provide_for_colours(self, *, again: bool = False) -> None:
        session = self._session
        for back in range(2 if self.side_by_side and session.current and not session.other else bool(session.model)):
            if self.colour_mode == "Error" and (back or not session.results.diagnosis):
                self.tasks.provide("errors", back=back, again=again)
            elif needs_forecast(self.colour_mode, session.steps[session.current - back].results[session.options]):
                self.tasks.provide("forecast", back=back, again=again)

    def _lay_out(
        self, topology: Topology, folding: Folding, parent_node: int, done: Callable[[Layout | None], None]
    ) -> None:
        def refused(message: str) -> None:
            self._session.failed.emit(f"The graph could not be laid out. {message}")
            done(None)

        self._session.drawer.submit(
            lambda worker: worker.call(drawing_jobs.lay_out, topology, folding, parent_node), done, refused
        )

    def _show_line(self, line: Rewrite | Declined) -> None:
        if isinstance(line, Declined):
            self.select(Selection(line.node))
            return
        self.set_side_by_side(self.side_by_side or bool(line.removed))
        other, after = self._session.other, Selection.of_nodes((*line.added, *line.changed))
        changed = (other.own_names[name] for name in line.changed) if other else line.changed
        before = Selection.of_nodes((*line.removed, *changed))
        self._share(
            after and after.within(self._session.step.figure),
            self._earlier and before and before.within(self._earlier[0]),
            True,
        )

    def _start_over(self, again: bool) -> None:
        self.side_by_side, self._selected_in = False, None
        if not again:
            self.selection, self.colour_mode = None, "Kind"
            self.graph.reset(self._session.step.figure)
            self.tabs.setCurrentWidget(self.diff)
        if self._session.captured_devices:
            self.colour_mode = "Time"
            self.tabs.setCurrentWidget(self.kernels)

    def _show_changes(self) -> None:
        self.raise_pane(self.diff)
        if self.colour_mode in ("Kind", "Changes", "Time"):
            self.colour_mode = "Changes" if self._session.step.info.rewrites else "Kind"

    def _show_diagnosis(self) -> None:
        self.raise_pane(self.accuracy)
        found = self._session.results.diagnosis
        self.set_colour_mode("Error" if found and found.drift else self.colour_mode)

    def _show_other_file(self) -> None:
        self.raise_pane(self.diff)
        self.set_side_by_side(True)
        if lines := [line for line in self.diff.table.records if line.removed or line.added or line.changed]:
            self._show_line(lines[0])

    def _show_times(self) -> None:
        self.raise_pane(
            next(
                (pane for pane in (*self._profile_panes, self.compare) if pane is self.tabs.currentWidget()),
                self.kernels,
            )
        )
        self.set_colour_mode("Time" if self.colour_mode in ("Kind", "Changes") else self.colour_mode)


def _counterpart(selection: Selection | None, figure: Figure, names: Mapping[str, str] | None) -> Selection | None:
    """`names` pairs the nodes of two files. Between steps, all that share an origin belong together."""
    if selection is None or selection.role not in ("node", "nodes"):
        return selection and selection.within(figure)
    if names is not None:
        selection = Selection.of_nodes(names[name] for name in selection.members if name in names)
    elif selection.name not in figure.index.by_name:
        selection = replace(selection, role="nodes")
    return selection and selection.within(figure)
