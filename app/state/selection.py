"""The selection that all panes share, with its counterpart in the earlier graph."""

from dataclasses import replace

from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.graphs import ShownGraph
from onnxscope.engine.records.steps import Rewrite
from onnxscope.views.selection import Selection


class SharedSelection:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.current: Selection | None = None
        self.earlier: Selection | None = None  # in the graph on the left
        self.was_picked_earlier = False  # whether the user picked it there
        self.reveal = False  # whether the graph should unfold and scroll to it

    def select(
        self, selection: Selection | None, shown: ShownGraph, earlier: ShownGraph | None, *, reveal: bool
    ) -> None:
        current = selection and selection.within(shown.figure)
        self._set(current, _counterpart(current, shown, earlier), reveal=reveal)

    def select_earlier(self, selection: Selection | None, shown: ShownGraph, earlier: ShownGraph) -> None:
        picked = selection and selection.within(earlier.figure)
        self._set(_counterpart(picked, earlier, shown), picked, reveal=False, was_picked_earlier=True)

    def select_rewrite(self, rewrite: Rewrite, shown: ShownGraph, earlier: ShownGraph | None) -> None:
        """Selects what a rewrite made, and in the earlier graph what it replaced."""
        changed = rewrite.changed
        if shown.counterparts is not None:
            changed = tuple(shown.counterparts[name] for name in changed)
        made = Selection.of_nodes((*rewrite.added, *rewrite.changed))
        replaced = Selection.of_nodes((*rewrite.removed, *changed))
        self._set(
            made and made.within(shown.figure),
            replaced.within(earlier.figure) if replaced and earlier else None,
            reveal=True,
        )

    def clear(self) -> None:
        self._set(None, None, reveal=False)

    def _set(
        self, current: Selection | None, earlier: Selection | None, *, reveal: bool, was_picked_earlier: bool = False
    ) -> None:
        self.was_picked_earlier = was_picked_earlier
        self.current = current
        self.earlier = earlier
        self.reveal = reveal
        self._events.emit(Event.SELECTION)


def _counterpart(selection: Selection | None, source: ShownGraph, target: ShownGraph | None) -> Selection | None:
    """Finds a selection of one graph in the other. Between steps, all nodes that share an origin belong together."""
    if selection is None or target is None:
        return None
    if selection.role not in ("node", "nodes"):
        return selection.within(target.figure)
    names = source.counterparts
    if names is not None:
        selection = Selection.of_nodes(names[name] for name in selection.members if name in names)
    elif selection.name not in target.figure.index.by_name:
        selection = replace(selection, role="nodes")
    return selection and selection.within(target.figure)
