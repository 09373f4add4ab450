"""Runs a backend in a process of its own, so that a crash or a hang is a result and not the end of the search.

The same module is that process. It reads pickled requests from its standard input, and answers each.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from onnxscope.engine.backends.base import Backend, Session
from onnxscope.engine.backends.processes import child_environment, describe_ending, take_standard_input
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.save import commit_model, save
from onnxscope.engine.graph.scratch import ScratchFolder
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import DeviceError, InternalError, ModelError, OnnxscopeError, reportable

# Opening a session or one run that takes longer than this counts as a hang.
HANG_SECONDS = 600.0


class RuntimeCrashed(DeviceError):
    """The runtime's process died, or was ended because it hung."""


@dataclass(frozen=True)
class _Reply:
    result: Any = None
    error: OnnxscopeError | None = None


class IsolatedRuntime:
    """Opens sessions in another process, which is started again after a crash. Only the latest session can run."""

    def __init__(self, backend: type[Backend], options: RunOptions) -> None:
        self._backend = backend
        self._options = options
        self._folder = ScratchFolder("onnxscope-")
        self._process: subprocess.Popen[bytes] | None = None

    def open(self, program: Program) -> Session:
        assert program.model is not None
        path = Path(self._folder.name) / "model.onnx"
        if self._process is None:
            self._start()
        self.ask("close")
        with StagedFile(path) as staged:
            save(with_definitions(program.model), staged)
            commit_model(staged)
        self.ask("open", path)
        return _IsolatedSession(self)

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of the other process's `_Server`."""
        process = self._process
        assert process is not None
        assert process.stdin is not None
        assert process.stdout is not None
        watchdog = threading.Timer(HANG_SECONDS, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump((method, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            reply: _Reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            watchdog.join(0.1)  # If it has ended the process, it has finished by now.
            ending = describe_ending(status) if watchdog.is_alive() else f"hung for {HANG_SECONDS:,.0f} seconds"
            self._stop()
            raise RuntimeCrashed(f"The runtime's process {ending}.") from None
        finally:
            watchdog.cancel()
        if reply.error is not None:
            if isinstance(reply.error, DeviceError):
                self._stop()  # A lost device stays lost.
            raise reply.error
        return reply.result

    def _start(self) -> None:
        # A crash must leave no temporary files behind.
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._folder.name)
        environment = child_environment() | temporary
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            # Or Ctrl-C would look like a crash.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        try:
            self.ask("start", self._backend, self._options)
        except RuntimeCrashed as error:
            raise DeviceError(f"The runtime could not be started. {error}") from None

    def _stop(self) -> None:
        if self._process is not None:
            # Leaving the block closes its pipes, one of which may hold what it never read.
            with suppress(OSError), self._process:
                self._process.kill()
            self._process = None


class _IsolatedSession(Session):
    def __init__(self, runtime: IsolatedRuntime) -> None:
        self._runtime = runtime

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        outputs: list[Value] = self._runtime.ask("run", arguments, seed)
        return outputs


class _Server:
    """The other process's backend, with its one session."""

    def start(self, backend: type[Backend], options: RunOptions) -> None:
        self._backend = backend.from_options(options)

    def close(self) -> None:
        self._session: Session | None = None

    def open(self, path: Path) -> None:
        try:
            model = load(path, keep_initializer_inputs=True).model
        except ModelError as error:
            raise InternalError(f"A model that onnxscope wrote cannot be read back: {error}") from error
        self._session = self._backend.open(flatten(model))

    def run(self, arguments: Sequence[Value], seed: int) -> list[Value]:
        assert self._session is not None
        return self._session.run(arguments, seed)


def _read_requests(pipe: BinaryIO, requests: SimpleQueue[tuple[str, tuple[object, ...]]]) -> None:
    """Reads on a thread of its own, so that the process ends with its parent even while the runtime hangs."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(1)


def serve() -> None:
    """The other process's main function."""
    # Runtimes print to the standard output, which must carry only the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests: SimpleQueue[tuple[str, tuple[object, ...]]] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(take_standard_input(), requests), daemon=True).start()
    server = _Server()
    while True:
        method, arguments = requests.get()
        try:
            reply = _Reply(getattr(server, method)(*arguments))
        except Exception as error:
            reply = _Reply(error=reportable(error))
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
