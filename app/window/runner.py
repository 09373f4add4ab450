"""Calls jobs in a worker from a thread, so that the window never waits."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from onnxscope.app.worker.process import Worker
from onnxscope.engine.records.errors import OnnxscopeError

_SLICE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.015, 0.25


class Runner(QObject):
    """Jobs run in order. Callbacks and signals arrive on the GUI thread, and never from a cancelled job."""

    received = Signal(object)
    failed = Signal(str)
    busy_changed = Signal(bool)
    _delivered = Signal(int, object)

    def __init__(self, parent: QObject, preload: str) -> None:
        super().__init__(parent)
        self._preload = preload
        self._thread = ThreadPoolExecutor(1, "onnxscope-runner")
        self._lock = threading.Lock()
        self.generation = self._running_generation = self._pending = self._quiet = 0
        self._resumed_at, self._closed = 0.0, False
        self.worker: Worker | None = None
        self._inbox: deque[tuple[int, Callable[[], None]]] = deque()
        # One delivery for each turn of the event loop, so that a burst of them lets input and painting through.
        self._pump = QTimer(self, interval=1)
        self._pump.timeout.connect(self._deliver)
        self._delivered.connect(self._enqueue, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._pending > 0

    @property
    def idle(self) -> bool:
        return not self._pending and not self._quiet

    def submit(
        self,
        call: Callable[[Worker], Any],
        done: Callable[[Any], None] = lambda _: None,
        refused: Callable[[str], None] | None = None,
        *,
        quiet: bool = False,
    ) -> None:
        """A `quiet` job is one that the user did not ask for, and does not make the runner busy."""
        if not self._closed:
            self._count(1, quiet)
            self._thread.submit(self._run, self.generation, call, done, refused or self.failed.emit, quiet)

    def cancel(self) -> None:
        """Ends the worker. The next job starts another, which rebuilds its document from the job's recipe."""
        with self._lock:
            self.generation += 1
            worker, self.worker = self.worker, None
        if worker is not None:
            threading.Thread(target=worker.stop).start()
        self._quiet = 0
        self._count(-self._pending, quiet=False)

    def close(self) -> None:
        self._closed = True
        self.cancel()
        self._thread.shutdown(cancel_futures=True)

    def _run(
        self,
        generation: int,
        call: Callable[[Worker], Any],
        done: Callable[[Any], None],
        refused: Callable[[str], None],
        quiet: bool,
    ) -> None:
        try:
            with self._lock:
                if generation != self.generation:
                    return
                if self.worker is None or not self.worker.alive:
                    self.worker = Worker(self._forward, preload=self._preload, pause=self._pause)
                worker, self._running_generation = self.worker, generation
            outcome = partial(done, call(worker))
        except (OnnxscopeError, OSError) as error:
            outcome = partial(refused, str(error))
        self._delivered.emit(generation, partial(self._finish, outcome, quiet))

    def _pause(self) -> None:
        """Lets the window catch up on its events while a large message is unpickled."""
        if time.perf_counter() - self._resumed_at > _SLICE_SECONDS and self._running_generation == self.generation:
            # A full collection would walk every record so far with the window held. They have no cycles.
            gc.freeze()
            self._delivered.emit(self._running_generation, (caught_up := threading.Event()).set)
            caught_up.wait(_LONGEST_PAUSE_SECONDS)
            self._resumed_at = time.perf_counter()

    def _forward(self, message: object) -> None:
        self._delivered.emit(self._running_generation, partial(self.received.emit, message))

    def _enqueue(self, generation: int, action: Callable[[], None]) -> None:
        self._inbox.append((generation, action))
        if not self._pump.isActive():
            self._pump.start()

    def _deliver(self) -> None:
        generation, action = self._inbox.popleft()
        if not self._inbox:
            self._pump.stop()
        if generation == self.generation:
            action()

    def _finish(self, outcome: Callable[[], None], quiet: bool) -> None:
        generation = self.generation
        try:
            outcome()
        finally:
            self._count(-(generation == self.generation), quiet)

    def _count(self, change: int, quiet: bool) -> None:
        was_busy = self.busy
        self._quiet, self._pending = self._quiet + change * quiet, self._pending + change * (not quiet)
        if self.busy != was_busy:
            self.busy_changed.emit(self.busy)
