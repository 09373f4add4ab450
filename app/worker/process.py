"""Starts the worker process and calls jobs in it."""

import gc
import importlib
import io
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from onnxscope.app.worker.context import JobContext, LogLine
from onnxscope.app.worker.janitor import Janitor
from onnxscope.app.worker.rlimits import apply_rlimits
from onnxscope.engine.backends.processes import describe_ending
from onnxscope.engine.backends.scope import request_scope
from onnxscope.engine.graph.collector import never_collected
from onnxscope.engine.graph.scratch import announce_folders_to, remove_scratch_folders
from onnxscope.engine.records.errors import DeviceError, OnnxscopeError, reportable
from onnxscope.engine.records.recipe import Recipe

if TYPE_CHECKING:
    from onnxscope.engine.workflows.workspace import StepContext

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_PROCESSES = multiprocessing.get_context("spawn")
# Time to end by itself before it is killed.
_GRACE_SECONDS = 0.3
_SMALL_MESSAGE = 2**16
_MAX_ORDINARY_STATUS = 255
_ADVICE_BY_SIGNAL = {
    "SIGKILL": "It may have run out of memory.",
    "SIGBUS": "The model's external data may have changed during the run. Open the model again.",
}

# In a worker, its one context.
_serving: list[JobContext] = []


class WorkerDied(DeviceError):
    """The process ended during a job."""


@dataclass(frozen=True)
class _Finished:
    result: Any = None
    error: OnnxscopeError | None = None


class _InPieces(io.BytesIO):
    """A message that pauses between its frames of 64 KiB, since unpickling holds the interpreter's lock."""

    def __init__(self, data: bytes, pause: Callable[[], None]) -> None:
        super().__init__(data)
        self._pause = pause

    def read(self, size: int | None = -1) -> bytes:
        if self.tell() > _SMALL_MESSAGE:
            self._pause()
        return super().read(size)


class Worker:
    """A process in which the engine runs one job at a time."""

    def __init__(
        self,
        listener: Callable[[object], None],
        log_level: int = logging.WARNING,
        preload: str = "onnxscope.engine.workflows",
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts the process.

        `listener` gets whatever a job sends before its result, and `pause` is called between the pieces of a large
        message, both on the calling thread.
        """
        self._listener = listener
        self._pause = pause
        self._connection, far_end = _PROCESSES.Pipe()
        announcements, announcer = _PROCESSES.Pipe(duplex=False)
        self._process = _PROCESSES.Process(
            target=_serve, args=(far_end, announcer, log_level, preload), name="onnxscope-worker", daemon=True
        )
        with _ctrl_c_held_back():
            self._process.start()
        far_end.close()
        announcer.close()
        self._janitor = Janitor(announcements)

    @property
    def pid(self) -> int | None:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def run(
        self,
        recipe: Recipe,
        workflow: Callable[Concatenate["StepContext", _Arguments], _Result],
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> _Result:
        """Runs a workflow on the step that the recipe describes."""
        result: _Result = self.call(_on_step, recipe, workflow, arguments, keywords)
        return result

    def run_function(
        self, function: Callable[_Arguments, _Result], *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> _Result:
        """Runs a function that needs no open model. `report_progress` may be among its arguments."""
        result: _Result = self.call(_alone, function, arguments, keywords)
        return result

    def call(
        self,
        job: Callable[Concatenate[JobContext, _Arguments], _Result],
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> _Result:
        """Runs a job that needs the worker's context, such as one that sends its results piece by piece."""
        try:
            self._connection.send((job, arguments, keywords))
            message = self._receive()
            while not isinstance(message, _Finished):
                self._listener(message)
                message = self._receive()
        except (EOFError, OSError):
            self._process.join(1)
            self._janitor.wait()
            raise WorkerDied(_describe_death(self._process.exitcode)) from None
        if message.error is not None:
            if isinstance(message.error, DeviceError):
                self.stop()  # A lost device stays lost, and a new process gets all the memory back.
            raise message.error
        result: _Result = message.result
        return result

    def _receive(self) -> object:
        return pickle.load(_InPieces(self._connection.recv_bytes(), self._pause))

    def stop(self) -> None:
        """Ends the process, from any thread. A call in progress then raises WorkerDied."""
        self._process.terminate()
        self._process.join(_GRACE_SECONDS)
        self._process.kill()
        self._process.join()
        self._janitor.wait()


def report_progress(text: str) -> None:
    """Tells the caller what the worker is doing. A caller can pass this to a function that the worker runs."""
    for context in _serving:
        context.progress(text)


def report_early(result: object) -> None:
    """Sends the caller a part of the result before the job ends. It can be passed on as `report_progress` can."""
    for context in _serving:
        context.send(result)


def _on_step(context: JobContext, recipe: Recipe, workflow: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    return workflow(context.replayer.step(recipe), *arguments, **keywords)


def _alone(_: JobContext, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    return function(*arguments, **keywords)


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Blocks Ctrl-C. A child inherits that, and so prints no traceback for one that comes while it starts."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _describe_death(exit_code: int | None) -> str:
    if exit_code is None or 0 <= exit_code <= _MAX_ORDINARY_STATUS:
        return f"The engine's process ended unexpectedly with status {exit_code}."
    name = signal.Signals(-exit_code).name if exit_code < 0 else ""
    advice = _ADVICE_BY_SIGNAL.get(name, "If the GPU driver crashed, NumPy avoids it.")
    return f"The engine's process {describe_ending(exit_code)}. {advice}"


class _Forwarder(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.send(LogLine(record.levelno, record.getMessage()))


def _serve(connection: Connection, announcer: Connection, log_level: int, preload: str) -> None:
    gc.set_threshold(50_000)  # At the default, collecting doubles the time to load a large graph.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    signal.signal(signal.SIGTERM, lambda *_: _end())
    announce_folders_to(announcer.send)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logger = logging.getLogger("onnxscope")
    logger.setLevel(log_level)
    logger.addHandler(_Forwarder(connection))
    context = JobContext(connection.send)
    _serving.append(context)
    with suppress(EOFError, ConnectionError):
        with never_collected():
            importlib.import_module(preload)
        apply_rlimits()
        while True:
            job, arguments, keywords = connection.recv()
            connection.send(_run(job, context, arguments, keywords))
    _end()


def _end() -> NoReturn:
    """Exits at once. An import or a finalizer could lose a SystemExit, and drivers can hang when torn down."""
    try:
        remove_scratch_folders()
    finally:
        os._exit(0)


def _run(job: Callable[..., object], context: JobContext, arguments: Any, keywords: Any) -> _Finished:
    try:
        with request_scope():
            return _Finished(job(context, *arguments, **keywords))
    except Exception as error:
        failure = reportable(error)
        failure.add_note(traceback.format_exc())
        return _Finished(error=failure)


def _end_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        _end()
