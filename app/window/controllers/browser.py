"""Edits and remembers the browser backend's options, and installs onnxruntime-web for it."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget
from shiboken6 import isValid

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.engine.records.backends import OrtWebSearch
from onnxscope.views.dialogs.browser import BrowserDialog


class BrowserController:
    def __init__(self, window: QWidget, state: WindowState, workers: Workers, settings: Settings) -> None:
        self._window = window
        self._state = state
        self._engine = workers.engine
        self._settings = settings
        state.backends.remembered = settings.browser_options

    def edit_options(self) -> None:
        backends = self._state.backends
        options = next(each.options for each in backends.available if each.uses_browser)
        dialog = BrowserDialog(options, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(backends.configure)
        dialog.submitted.connect(self._settings.set_browser_options)
        dialog.folder_changed.connect(lambda: self._search(dialog))
        dialog.install_requested.connect(lambda: self._install(dialog))
        self._search(dialog)
        dialog.open()

    def _search(self, dialog: BrowserDialog) -> None:
        folder = dialog.folder
        near = self._state.recipe.path.parent
        job = self._engine.submit(
            lambda worker: worker.run_function(workflows.search_for_ort_web, folder, near), in_background=True
        )
        job.then(lambda search: _show(dialog, search))

    def _install(self, dialog: BrowserDialog) -> None:
        dialog.show_package("npm is installing it…")
        self._engine.run_function(workflows.install_ort_web).then(
            lambda _: self._search(dialog) if isValid(dialog) else None,
            failed=lambda problem: self._fail(dialog, problem),
        )

    def _fail(self, dialog: BrowserDialog, problem: str) -> None:
        _show(dialog, OrtWebSearch(problem, can_install=True))
        self._state.activity.fail(problem)


def _show(dialog: BrowserDialog, search: OrtWebSearch) -> None:
    if isValid(dialog):  # It may have been closed in the meantime.
        dialog.show_package(search.description, search.can_install)
