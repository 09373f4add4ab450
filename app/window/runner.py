"""Calls jobs in the worker from a thread, so that the window never waits."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from onnxscope.app.worker.process import Worker
from onnxscope.engine.records.errors import OnnxscopeError


class Runner(QObject):
    """Jobs run in order. Callbacks and signals arrive on the GUI thread, and never from a cancelled job."""

    received = Signal(object)
    failed = Signal(str)
    busy_changed = Signal(bool)
    _delivered = Signal(int, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = ThreadPoolExecutor(1, "onnxscope-runner")
        self._lock = threading.Lock()
        self._generation = self._running_generation = self._pending = 0
        self.worker: Worker | None = None
        self._delivered.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._pending > 0

    def submit(
        self,
        call: Callable[[Worker], Any],
        done: Callable[[Any], None] = lambda _: None,
        refused: Callable[[str], None] | None = None,
    ) -> None:
        self._set_pending(self._pending + 1)
        self._thread.submit(self._run, self._generation, call, done, refused or self.failed.emit)

    def cancel(self) -> None:
        """Ends the worker. The next job starts another, which rebuilds its document from the job's recipe."""
        with self._lock:
            self._generation += 1
            worker, self.worker = self.worker, None
        if worker is not None:
            threading.Thread(target=worker.stop).start()
        self._set_pending(0)

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown(cancel_futures=True)

    def _run(
        self,
        generation: int,
        call: Callable[[Worker], Any],
        done: Callable[[Any], None],
        refused: Callable[[str], None],
    ) -> None:
        try:
            with self._lock:
                if generation != self._generation:
                    return
                if self.worker is None or not self.worker.alive:
                    self.worker = Worker(self._forward)
                worker, self._running_generation = self.worker, generation
            outcome = partial(done, call(worker))
        except (OnnxscopeError, OSError) as error:
            outcome = partial(refused, str(error))
        self._delivered.emit(generation, partial(self._finish, outcome))

    def _forward(self, message: object) -> None:
        self._delivered.emit(self._running_generation, partial(self.received.emit, message))

    def _deliver(self, generation: int, action: Callable[[], None]) -> None:
        if generation == self._generation:
            action()

    def _finish(self, outcome: Callable[[], None]) -> None:
        try:
            outcome()
        finally:
            self._set_pending(max(self._pending - 1, 0))

    def _set_pending(self, count: int) -> None:
        was_busy, self._pending = self.busy, count
        if self.busy != was_busy:
            self.busy_changed.emit(self.busy)
