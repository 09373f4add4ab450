"""Removes the scratch folders that a worker leaves behind.

A worker that crashes or is killed cannot do that itself, and Windows has no gentler way to end one.
"""

import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from onnxscope.engine.graph.scratch import remove_folder

# The worker's own children may have files open, and end a moment after it.
_PATIENCE_SECONDS = 3.0
_PAUSE_SECONDS = 0.05


class Janitor:
    """Notes the folders that a worker announces, and removes them once the worker's end of the line has closed."""

    def __init__(self, announcements: Connection) -> None:
        self._announcements = announcements
        self._thread = threading.Thread(target=self._work, name="onnxscope-janitor", daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Returns when the folders of a worker that has ended are removed."""
        self._thread.join(2 * _PATIENCE_SECONDS)

    def _work(self) -> None:
        folders: list[str] = []
        with self._announcements, suppress(EOFError, OSError):
            while True:
                folders.append(self._announcements.recv())
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while folders := [folder for folder in folders if not remove_folder(folder)]:
            if time.monotonic() > deadline:
                return
            time.sleep(_PAUSE_SECONDS)
