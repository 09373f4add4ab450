"""Asks about unsaved edits, quantization searches and measurements before they would be lost."""

from collections.abc import Callable
from functools import partial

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

    def ask_before(self, proceed: Callable[[], object], *, keeps_edits: bool = False) -> None:
        """Proceeds at once if nothing would be lost, and else after Discard, or once Save has written its file."""
        count = 0 if keeps_edits else self._state.pipeline.unsaved_edits
        then = partial(self._ask_about_search, proceed, keeps_steps=keeps_edits)
        if count == 0:
            then()
            return
        question = f"This would discard {counted(count, 'edit')} that no recipe or export holds. Save a recipe first?"
        self._ask("Unsaved Edits", question, "", self._exports.save_recipe, then)

    def _ask_about_search(self, proceed: Callable[[], object], *, keeps_steps: bool) -> None:
        then = partial(self._ask_about_measurements, proceed)
        if not self._state.would_lose_search(keeps_steps=keeps_steps):
            then()
            return
        question = "This would discard the quantized models that the search found."
        remark = "To keep one, apply it as steps in the Quantize pane. Then export it, or save a recipe."
        self._ask("Unsaved Quantization", question, remark, None, then)

    def _ask_about_measurements(self, proceed: Callable[[], object]) -> None:
        count = self._state.saved.count_unsaved()
        if count == 0:
            proceed()
            return
        question = f"This would discard {counted(count, 'unsaved measurement')}. Save a capture first?"
        left_out = self._exports.describe_left_out()
        self._ask("Unsaved Measurements", question, left_out, self._exports.save_capture, proceed)

    def _ask(
        self,
        title: str,
        question: str,
        remark: str,
        save: Callable[[Callable[[], object]], None] | None,
        proceed: Callable[[], object],
    ) -> None:
        box = QMessageBox(self._window)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.setWindowTitle(title)
        box.setText(question)
        box.setInformativeText(remark)
        if save is None:
            box.setStandardButtons(_Button.Discard | _Button.Cancel)
            box.setDefaultButton(_Button.Cancel)
        else:
            box.setStandardButtons(_Button.Save | _Button.Discard | _Button.Cancel)
            box.setDefaultButton(_Button.Save)
        box.button(_Button.Discard).setText("Discard")

        def answered() -> None:
            answer = box.standardButton(box.clickedButton())
            if answer == _Button.Discard:
                proceed()
            elif answer == _Button.Save and save is not None:
                save(proceed)

        box.finished.connect(answered)
        box.open()
