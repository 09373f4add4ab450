"""Starts Qt and the window."""

import gc
import importlib
import signal
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from onnxscope.app.window.main_window import MainWindow


def new_application() -> QApplication:
    application = QApplication(["onnxscope"])
    application.setStyle("Fusion")  # The one style that follows a palette on every system.
    importlib.import_module("numpy.ma")  # np.unique would import it in the middle of the first paint.
    return application


def launch(file: Path | None) -> int:
    application, window = new_application(), MainWindow()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: application.exit(128 + caught))
    # Python sees a signal only while it runs, which it does not while Qt waits.
    pulse = QTimer(application, interval=250)
    pulse.timeout.connect(lambda: None)
    pulse.start()
    gc.freeze()  # Qt's bindings would otherwise be walked at each full collection, with the window held.
    window.show()
    if file is not None:
        window.open(file)
    status = application.exec()
    window.close()
    return status
