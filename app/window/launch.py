"""Starts Qt and the window."""

import importlib
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from onnxscope.app.interrupts import orderly_exit
from onnxscope.app.window.main_window import MainWindow
from onnxscope.engine.graph.collector import never_collected


def new_application() -> QApplication:
    application = QApplication(["onnxscope"])
    application.setDesktopFileName("onnxscope")  # Wayland finds the window's icon by it.
    application.setStyle("Fusion")  # The one style that follows a palette on every system.
    importlib.import_module("numpy.ma")  # np.unique would import it in the middle of the first paint.
    return application


def launch(file: Path | None) -> int:
    application = new_application()
    with orderly_exit() as interrupt:
        with never_collected():  # A full collection would walk Qt's bindings, with the window held.
            window = MainWindow()
        if interrupt.status:
            window.controllers.workers.close()
            return interrupt.status
        # Python sees a signal only while it runs, and Qt forgets an exit that is asked for before its loop starts.
        pulse = QTimer(application, interval=100)
        pulse.timeout.connect(lambda: application.exit() if interrupt.status else None)
        pulse.start()
        window.show()
        if file is not None:
            window.open(file)
        status = application.exec()
        window.close()
    return status
