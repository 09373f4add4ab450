"""Starts Qt and the window."""

import gc
import importlib
import signal
from pathlib import Path

from PySide6.QtWidgets import QApplication

from onnxscope.app.window.main_window import MainWindow


def new_application() -> QApplication:
    application = QApplication(["onnxscope"])
    application.setStyle("Fusion")  # The one style that follows a palette on every system.
    importlib.import_module("numpy.ma")  # np.unique would import it in the middle of the first paint.
    return application


def launch(file: Path | None) -> int:
    # Python's own handler cannot run while Qt waits. The worker ends by itself when this process does.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    application, window = new_application(), MainWindow()
    gc.freeze()  # Qt's bindings would otherwise be walked at each full collection, with the window held.
    window.show()
    if file is not None:
        window.open(file)
    return application.exec()
