"""Copies what is selected on the graph."""

from PySide6.QtWidgets import QApplication, QWidget

from onnxscope.app.state.window_state import WindowState
from onnxscope.engine.text.wording import printable
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes.details import Details
from onnxscope.views.selection import Selection


class ClipboardController:
    def __init__(self, window: QWidget, state: WindowState) -> None:
        self._window = window
        self._state = state

    def can_copy(self) -> bool:
        return self._picked() is not None

    def copy_names(self) -> None:
        """Copies the name of the selected node or terminal, or those of several nodes in running order, one a line."""
        picked = self._picked()
        if picked is None:
            return
        selection, figure = picked
        names = [selection.name]
        if selection.role in ("nodes", "group"):
            names = sorted(selection.members, key=figure.index.numbers.__getitem__)
        self.copy_text("\n".join(names))

    def copy_details(self) -> None:
        """Copies all that the Inspector says about the selection."""
        details = self._window.findChild(Details)
        assert details is not None
        self.copy_text(details.text())

    def copy_text(self, text: str) -> None:
        QApplication.clipboard().setText("\t".join(map(printable, text.split("\t"))))

    def _picked(self) -> tuple[Selection, Figure] | None:
        """The selection on the side where the user made it."""
        state = self._state
        selection = state.selection
        if selection.earlier and (selection.current is None or selection.was_picked_earlier) and state.earlier:
            return selection.earlier, state.earlier.figure
        if selection.current and state.is_open:
            return selection.current, state.steps.current.figure
        return None
