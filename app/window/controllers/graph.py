"""Keeps the graph in the middle of the window in step with the state."""

from collections.abc import Callable
from dataclasses import replace

from onnxscope.app.state.events import GRAPHS_SWITCHED, PROFILE_SWITCHED, Event
from onnxscope.app.state.graphs import ShownGraph
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.colour_modes import colour_graph
from onnxscope.app.window.controllers.inspection import InspectionController
from onnxscope.app.window.file_dialogs import FileDialogs, FileType
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import drawing_jobs
from onnxscope.views.graph.colouring import with_untaken_branches
from onnxscope.views.graph.layout.compound import Layout
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.topology import Topology
from onnxscope.views.graph.panel import GraphPanel, Side
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import DARK, current_theme

_IMAGES = (FileType("SVG", (".svg",)), FileType("PNG", (".png",)))
_COLOURS = (
    Event.COLOUR_MODE
    | Event.BACKEND
    | PROFILE_SWITCHED
    | Event.COST_ESTIMATE
    | Event.NODE_ERRORS
    | Event.DIAGNOSIS
    | Event.PLACEMENT
)
# The panel has another figure or colouring after these.
GRAPH_REDRAWN = GRAPHS_SWITCHED | _COLOURS | Event.SHAPES | Event.THEME


class GraphController:
    def __init__(
        self, state: WindowState, workers: Workers, files: FileDialogs, inspection: InspectionController
    ) -> None:
        self._state = state
        self._layout_worker = workers.layout_worker
        self._files = files
        self._follows_rewrites = False  # whether the selection is a rewrite that the user did not pick
        self.panel = GraphPanel(self._lay_out)
        self.panel.picked.connect(self._pick)
        self.panel.tensor_picked.connect(inspection.show_tensor)
        state.events.subscribe(Event.MODEL_OPENED, lambda: self.panel.reset(state.steps.current.figure))
        state.events.subscribe(GRAPH_REDRAWN, self._show_graphs)
        state.events.subscribe(Event.SELECTION, self._show_selection)
        state.events.subscribe(Event.CURRENT_STEP, self._follow_rewrites)

    def start_search(self) -> None:
        self.panel.search.setFocus()
        self.panel.search.selectAll()

    def fold_all(self) -> None:
        self.panel.set_folding(replace(self.panel.folding.with_all(folded=True), frames=True))

    def unfold_all(self) -> None:
        self.panel.set_folding(replace(self.panel.folding.with_all(folded=False), frames=True))

    def toggle_groups(self) -> None:
        self.panel.set_folding(replace(self.panel.folding, frames=not self.panel.folding.frames))

    def toggle_shape_arithmetic(self) -> None:
        self.panel.set_folding(replace(self.panel.folding, hide_shapes=not self.panel.folding.hide_shapes))

    def toggle_side_by_side(self) -> None:
        """Splits or joins the view. Split, it goes to the rewrite of the selected node, or else to the first."""
        state = self._state
        state.set_side_by_side(state.earlier is None)
        if state.earlier is not None:
            self._go_to_rewrite(state.selection.current)

    def _follow_rewrites(self) -> None:
        state = self._state
        is_split = state.is_open and state.earlier is not None and state.other_file is None
        if is_split and (self._follows_rewrites or state.selection.current is None):
            self._go_to_rewrite(None)

    def _go_to_rewrite(self, near: Selection | None) -> None:
        state = self._state
        earlier = state.earlier
        assert earlier is not None
        drawn_now = state.shown.figure.index.by_name
        drawn_before = earlier.figure.index.by_name
        rewrites = state.steps.current.info.rewrites
        chosen = None
        if near is not None:
            chosen = next((each for each in rewrites if not near.members.isdisjoint(each.added + each.changed)), None)
        if chosen is None:
            # A rewrite of constants alone has no node to go to.
            drawn = (
                each
                for each in rewrites
                if any(name in drawn_now or name in drawn_before for name in each.removed + each.added + each.changed)
            )
            chosen = next(drawn, None)
        if chosen is not None:
            state.selection.select_rewrite(chosen, state.shown, earlier)
            self._follows_rewrites = True

    def export(self) -> None:
        """Writes the graph as it is shown to an image file."""
        target = self._files.ask_to_save("Export the graph", "svg", *_IMAGES)
        if target is None:
            return
        shown = self.panel.after.request
        assert shown is not None
        job = self._layout_worker.call(
            drawing_jobs.draw,
            shown.figure,
            shown.colouring.picklable(),
            shown.folding,
            shown.parent_node,
            dark=current_theme() is DARK,
            path=target.path,
        )
        job.then(lambda _: self._state.activity.report_written(target.path))

    def _pick(self, selection: Selection | None, is_earlier: bool) -> None:
        self._follows_rewrites = False
        if is_earlier:
            self._state.select_earlier(selection)
        else:
            self._state.select(selection, reveal=False)

    def _show_graphs(self) -> None:
        state = self._state
        if not state.is_open:
            return
        name = state.steps.current.info.name
        earlier_title = f"Before {name}"
        if other := state.other_file:
            title = f"{other.own_name}, step {state.steps.number}"
            earlier_title = other.name
        elif state.steps.number > 0:
            title = f"Step {state.steps.number}, {name}"
        else:
            title = state.recipe.path.name
        earlier = state.earlier
        left = None if earlier is None else self._side(earlier_title, earlier, is_earlier=True)
        self.panel.show_sides(self._side(title, state.shown, is_earlier=False), left)

    def _side(self, title: str, graph: ShownGraph, *, is_earlier: bool) -> Side:
        colouring = colour_graph(self._state.view.colour_mode, graph, is_earlier=is_earlier)
        if graph.results.shown_profile is not None:
            colouring = with_untaken_branches(colouring, graph.figure, graph.results.shown_profile)
        return Side(title, graph.figure, colouring, graph.counterparts)

    def _show_selection(self) -> None:
        selection = self._state.selection
        if self._state.is_open:
            self.panel.select(selection.current, selection.earlier, reveal=selection.reveal)

    def _lay_out(
        self, topology: Topology, folding: Folding, parent_node: int, done: Callable[[Layout | None], None]
    ) -> None:
        def failed(problem: str) -> None:
            self._state.activity.fail(f"The graph could not be laid out. {problem}")
            done(None)

        self._layout_worker.call(drawing_jobs.lay_out, topology, folding, parent_node).then(done, failed=failed)
