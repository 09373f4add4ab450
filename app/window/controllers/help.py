"""The commands that need no model: Help's, and New Window."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from PySide6.QtCore import QProcess, Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QMessageBox, QWidget

from onnxscope import resources
from onnxscope.app.desktop_entry import describe_installation, install_desktop_entry
from onnxscope.app.relaunch import START_ARGUMENTS
from onnxscope.app.state.activity import Activity
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.records.backends import KernelFamily
from onnxscope.engine.records.doctor import DoctorReport
from onnxscope.engine.records.errors import UsageError
from onnxscope.views.dialogs.doctor import DoctorDialog
from onnxscope.views.dialogs.keys import KeyBinding, KeysDialog

_LIBRARIES = ("onnx", "numpy", "wgpu")
_NO_MANUAL = (
    "The manual is not installed with the program. It is the docs folder of onnxscope's source, "
    "and starts at first-steps.md.\n\n"
    "Without it, File > Close leads to the welcome page, which starts each job on a sample. "
    "Help > Keyboard Shortcuts lists the window's commands, and “onnxscope --help” those of the terminal."
)


class HelpController:
    def __init__(self, window: QWidget, activity: Activity, workers: Workers) -> None:
        self._workers = workers
        self._window = window
        self._activity = activity

    def open_new_window(self) -> None:
        """Starts another process, so that neither window's painting can hold the other."""
        started, _ = QProcess.startDetached(sys.executable, START_ARGUMENTS)
        if not started:
            self._activity.fail(f"A new window could not be started with {sys.executable}.")

    def show_manual(self) -> None:
        """Hands the manual's first page to the desktop, or else its folder, if no program there reads Markdown."""
        page = resources.find_manual()
        if page is None:
            self._show_text("Manual", _NO_MANUAL)
        elif not _open_on_desktop(page) and not _open_on_desktop(page.parent):
            self._show_text("Manual", f"No program here opens the manual. It is plain text, and starts at {page}.")

    def show_about(self) -> None:
        libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
        text = f"onnxscope {version('onnxscope')}\nA profiler and visualizer for ONNX models.\n\n{libraries}"
        self._show_text("About onnxscope", text)

    def show_keys(self, bindings: Sequence[KeyBinding]) -> None:
        dialog = KeysDialog(bindings, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.show()

    def check_machine(self, kernels: KernelFamily) -> None:
        self._workers.engine.run_function(workflows.check_machine, None, kernels, report_progress).then(
            self._show_report
        )

    def add_to_desktop(self) -> None:
        try:
            self._show_text("Desktop entry", describe_installation(install_desktop_entry()))
        except UsageError as error:
            self._activity.fail(str(error))

    def _show_report(self, report: DoctorReport) -> None:
        dialog = DoctorDialog(report, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.show()

    def _show_text(self, title: str, text: str) -> None:
        box = QMessageBox(self._window)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.setWindowTitle(title)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        box.setText(text)
        box.open()


def _open_on_desktop(path: Path) -> bool:
    return QDesktopServices.openUrl(QUrl.fromLocalFile(path))
