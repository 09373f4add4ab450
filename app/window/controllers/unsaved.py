"""Asks about unsaved measurements before they would be lost."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox, QWidget

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.exports import ExportController
from onnxscope.engine.text.wording import counted

_Button = QMessageBox.StandardButton


class UnsavedController:
    def __init__(self, window: QWidget, state: WindowState, exports: ExportController) -> None:
        self._window = window
        self._state = state
        self._exports = exports

    def ask_before(self, proceed: Callable[[], object]) -> None:
        """Proceeds at once if nothing would be lost, and else after Discard, or once Save has written a capture."""
        count = self._state.count_unsaved()
        if count == 0:
            proceed()
            return
        box = QMessageBox(self._window)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.setWindowTitle("Unsaved Measurements")
        box.setText(f"This would discard {counted(count, 'unsaved measurement')}. Save a capture first?")
        box.setInformativeText(self._exports.describe_left_out())
        box.setStandardButtons(_Button.Save | _Button.Discard | _Button.Cancel)
        box.setDefaultButton(_Button.Save)
        box.button(_Button.Discard).setText("Discard")

        def answered() -> None:
            answer = box.standardButton(box.clickedButton())
            if answer == _Button.Discard:
                proceed()
            elif answer == _Button.Save:
                self._exports.save_capture(then=proceed)

        box.finished.connect(answered)
        box.open()
