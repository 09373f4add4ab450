"""The queue that calls jobs in a worker process, from a thread, so that the window never waits."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from onnxscope.app.window.failures import describe, guard, is_expected, report
from onnxscope.app.worker.context import JobContext
from onnxscope.app.worker.process import Worker
from onnxscope.engine.records.recipe import Recipe

if TYPE_CHECKING:
    from onnxscope.engine.workflows.workspace import StepContext

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SLICE_SECONDS = 0.015
_MAX_PAUSE_SECONDS = 0.25


@dataclass(eq=False)
class Job(Generic[_Result]):
    """A call that has been queued."""

    call: Callable[[Worker], _Result]
    in_background: bool
    done: Callable[[_Result], object] | None = None
    failed: Callable[[str], object] | None = None
    cancelled: Callable[[], object] | None = None
    is_cancelled: bool = False

    def then(
        self,
        done: Callable[[_Result], object],
        *,
        failed: Callable[[str], object] | None = None,
        cancelled: Callable[[], object] | None = None,
    ) -> None:
        """Sets the callbacks. Without `failed`, an error goes to the queue's `on_failure`, as a bug always does."""
        self.done = done
        self.failed = failed
        self.cancelled = cancelled


class JobQueue(QObject):
    """Runs jobs in order. Callbacks arrive on the GUI thread, and none from a job once it is cancelled.

    They are plain calls and not signals, because Qt would only print an exception in a slot.
    """

    _posted = Signal(object, object)  # a job, and what to call for it on the GUI thread

    def __init__(
        self,
        parent: QObject,
        preload: str,
        *,
        on_message: Callable[[object], object],
        on_failure: Callable[[str], object],
        on_busy: Callable[[bool], object] = lambda _: None,
        deliver: Callable[[Callable[[], object]], object] = lambda callback: callback(),
    ) -> None:
        """Each worker imports the module `preload` as it starts. `on_message` gets what a job sends as it goes.

        Whatever comes from the worker is handled within a call of `deliver`.
        """
        super().__init__(parent)
        self._on_message = on_message
        self._on_failure = on_failure
        self._on_busy = on_busy
        self._deliver = deliver
        self.worker: Worker | None = None
        self._preload = preload
        self._thread = ThreadPoolExecutor(1, "onnxscope-jobs")
        self._worker_lock = threading.Lock()
        self._unfinished: list[Job[Any]] = []
        self._running: Job[Any] | None = None
        self._was_busy = False
        self._is_closed = False
        self._resumed_at = 0.0
        self._inbox: deque[tuple[Job[Any], Callable[[], object]]] = deque()
        # One delivery for each turn of the event loop, so that a burst of them lets input and painting through.
        self._pump = QTimer(self, interval=1)
        self._pump.timeout.connect(self._deliver_next)
        self._posted.connect(self._enqueue, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        """Whether a job that the user asked for is unfinished."""
        return any(not job.in_background for job in self._unfinished)

    @property
    def idle(self) -> bool:
        return not self._unfinished

    def run(
        self,
        recipe: Recipe,
        workflow: Callable[Concatenate["StepContext", _Arguments], _Result],
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> Job[_Result]:
        """Queues a workflow, to run on the step that the recipe describes."""
        return self.submit(lambda worker: worker.run(recipe, workflow, *arguments, **keywords))

    def run_function(
        self, function: Callable[_Arguments, _Result], *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> Job[_Result]:
        """Queues a workflow that needs no open model."""
        return self.submit(lambda worker: worker.run_function(function, *arguments, **keywords))

    def call(
        self,
        job: Callable[Concatenate[JobContext, _Arguments], _Result],
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> Job[_Result]:
        """Queues a job of `app/worker`, such as one that sends its results piece by piece."""
        return self.submit(lambda worker: worker.call(job, *arguments, **keywords))

    def submit(self, call: Callable[[Worker], _Result], *, in_background: bool = False) -> Job[_Result]:
        """Queues `call`, which runs on another thread and so must not read the window's state.

        A job `in_background` is one that the user did not ask for, and does not make the queue busy.
        """
        job = Job(call, in_background)
        if not self._is_closed:
            self._unfinished.append(job)
            self._thread.submit(self._run, job)
            self._announce_busy()
        return job

    def cancel(self) -> None:
        """Drops all jobs and ends the worker. The next job starts another, which rebuilds the model from its recipe."""
        jobs = self._unfinished
        self._unfinished = []
        with self._worker_lock:
            for job in jobs:
                job.is_cancelled = True
            worker = self.worker
            self.worker = None
        if worker is not None:
            threading.Thread(target=worker.stop).start()
        for job in jobs:
            if job.cancelled is not None:
                self._guard(job.cancelled)
        self._announce_busy()

    def close(self) -> None:
        self._is_closed = True
        self.cancel()
        self._thread.shutdown(cancel_futures=True)

    # On the queue's thread

    def _run(self, job: Job[Any]) -> None:
        try:
            with self._worker_lock:
                if job.is_cancelled:
                    return
                if self.worker is None or not self.worker.alive:
                    self.worker = Worker(self._forward, preload=self._preload, pause=self._pause)
                worker = self.worker
            self._running = job
            outcome = partial(self._succeed, job, job.call(worker))
        except Exception as error:
            outcome = partial(self._fail, job, error)
        self._posted.emit(job, partial(self._finish, job, outcome))

    def _forward(self, message: object) -> None:
        self._posted.emit(self._running, partial(self._on_message, message))

    def _pause(self) -> None:
        """Lets the window catch up on its events while a large message is unpickled."""
        job = self._running
        if job is None or job.is_cancelled or time.perf_counter() - self._resumed_at <= _SLICE_SECONDS:
            return
        # A full collection would walk every record so far with the window held. They have no cycles.
        gc.freeze()
        caught_up = threading.Event()
        self._posted.emit(job, caught_up.set)
        caught_up.wait(_MAX_PAUSE_SECONDS)
        self._resumed_at = time.perf_counter()

    # On the GUI thread

    def _enqueue(self, job: Job[Any], action: Callable[[], object]) -> None:
        self._inbox.append((job, action))
        if not self._pump.isActive():
            self._pump.start()

    def _deliver_next(self) -> None:
        job, action = self._inbox.popleft()
        if not self._inbox:
            self._pump.stop()
        if not job.is_cancelled:
            self._guard(partial(self._deliver, action))

    def _finish(self, job: Job[Any], outcome: Callable[[], object]) -> None:
        # The job still counts during its callback, so that one which queues another leaves no idle moment.
        self._guard(outcome)
        if not job.is_cancelled:
            self._unfinished.remove(job)
            self._announce_busy()

    def _succeed(self, job: Job[Any], result: object) -> None:
        if job.done is not None:
            job.done(result)

    def _fail(self, job: Job[Any], error: Exception) -> None:
        if job.failed is not None:
            job.failed(describe(error))
        if job.failed is None or not is_expected(error):
            report(error, self._on_failure)

    def _guard(self, callback: Callable[[], object]) -> None:
        guard(callback, self._on_failure)

    def _announce_busy(self) -> None:
        if self.busy != self._was_busy:
            self._was_busy = self.busy
            self._guard(partial(self._on_busy, self.busy))
