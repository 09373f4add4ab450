"""The Graph menu, and the bar of tools over the graph."""

from dataclasses import replace
from functools import partial

from PySide6.QtWidgets import QMenu

from onnxscope.app.window.menus import ActionMaker
from onnxscope.app.window.session import Session
from onnxscope.app.window.workbench import Workbench


class GraphActions:
    def __init__(self, make: ActionMaker, menu: QMenu, session: Session, bench: Workbench) -> None:
        self._bench, graph, add, switch = bench, bench.graph, partial(make.add, menu), partial(make.switch, menu)

        def opened() -> bool:
            return session.model is not None

        def grouped() -> bool:
            return opened() and bool(session.step.figure.topology.groups)

        def selected() -> bool:
            return bench.selection is not None

        def fold_all(folded: bool) -> None:
            graph.set_folding(replace(graph.folding.with_all(folded=folded), frames=True))

        self.find = add("&Search", "Ctrl+F", self._start_search, opened)
        self.next_match = add("&Next Match", "F3", partial(graph.search.step, 1), opened)
        add("&Previous Match", "Shift+F3", partial(graph.search.step, -1), opened)
        make.adopt(menu, graph.search.regex, "Alt+X", "regex")
        menu.addSeparator()
        self.back = add(
            "Go &Back", "Alt+Left", partial(graph.navigate, back=True), lambda: graph.history.earlier, "earlier"
        )
        self.forward = add(
            "Go For&ward", "Alt+Right", partial(graph.navigate, back=False), lambda: graph.history.later, "later"
        )
        add("Fold, Unfold or &Enter", "Alt+Down", graph.toggle_selected, selected)
        self.out = add("Go &Out", "Alt+Up", graph.go_out, lambda: selected() or graph.parent_node, "out")
        menu.addSeparator()
        self.upstream = add(
            "Trace P&roducers", "Ctrl+Up", partial(graph.trace, downstream=False), selected, "producers"
        )
        self.downstream = add(
            "Trace &Consumers", "Ctrl+Down", partial(graph.trace, downstream=True), selected, "consumers"
        )
        add("Select What Is Traced or Foun&d", "Ctrl+Shift+L", graph.select_emphasized, lambda: graph.has_emphasis)
        self.values = add("Show the Result's &Values", "Ctrl+T", self._show_values, lambda: self._result_name())
        menu.addSeparator()
        self.fold = add("&Fold All", "Ctrl+[", partial(fold_all, True), grouped, "fold")
        self.unfold = add("&Unfold All", "Ctrl+]", partial(fold_all, False), grouped, "unfold")
        self.groups = switch(
            "Show &Groups",
            "Ctrl+G",
            lambda: graph.folding.frames,
            lambda on: graph.set_folding(replace(graph.folding, frames=on)),
            grouped,
            "groups",
        )
        self.hide_shapes = switch(
            "&Hide Shape Arithmetic",
            "Ctrl+Shift+H",
            lambda: graph.folding.hide_shapes,
            lambda on: graph.set_folding(replace(graph.folding, hide_shapes=on)),
            opened,
            "shapes",
        )
        self.side_by_side = switch(
            "Before and &After",
            "Ctrl+B",
            lambda: opened() and graph.before.isVisibleTo(graph),
            bench.set_side_by_side,
            lambda: opened() and (session.current or session.other),
            "sides",
        )
        menu.addSeparator()
        add("Zoom &In", "Ctrl+=", partial(graph.view.zoom_by, 1.25), opened)
        add("&Zoom Out", "Ctrl+-", partial(graph.view.zoom_by, 0.8), opened)
        self.fit = add("Fi&t the Graph", "Ctrl+0", graph.view.fit, opened, "fit")

        graph.bar.addActions([self.back, self.forward, self.out])
        graph.bar.addWidget(graph.location)
        for group in ((self.upstream, self.downstream), (self.fold, self.unfold, self.groups, self.hide_shapes)):
            graph.bar.addActions(group)
            graph.bar.addSeparator()
        graph.bar.addActions([self.side_by_side, self.fit])

    def _start_search(self) -> None:
        self._bench.graph.search.setFocus()
        self._bench.graph.search.selectAll()

    def _result_name(self) -> str | None:
        selection = self._bench.selection
        if selection is None or selection.role in ("group", "nodes"):
            return None
        node = self._bench.graph.figure.index.by_name.get(selection.name) if selection.role == "node" else None
        return next(filter(None, node.outputs), None) if node else selection.name

    def _show_values(self) -> None:
        if name := self._result_name():
            self._bench.inspection.show_tensor(name)
