"""The only private names that the pins need. When the code moves, change this file and no other."""

import threading
from contextlib import contextmanager

from onnxscope.app.commands.application import COMMANDS, application_with
from onnxscope.engine.profile.reports.capture import read_capture

__all__ = ["application", "opened_window", "read_capture"]

application = application_with(COMMANDS)


@contextmanager
def opened_window(qtbot):
    """Shows the window as it starts, at the size that it chooses. Yields it with a function that opens a file."""
    from onnxscope.app.window.main_window import MainWindow

    earlier = set(threading.enumerate())  # A worker that the tests share has a thread too.
    window = MainWindow()
    window.show()
    qtbot.waitExposed(window)

    def open_file(path):
        window.open(path)
        qtbot.waitUntil(lambda: path.name in window.windowTitle(), timeout=120_000)
        qtbot.waitUntil(lambda: window.is_settled, timeout=120_000)

    try:
        yield window, open_file
    finally:
        window.close()
        window.deleteLater()
        qtbot.waitUntil(
            lambda: not any(each.name.startswith("onnxscope") for each in set(threading.enumerate()) - earlier)
        )
