"""Measures how much a fresh process grows when it loads a model on ONNX Runtime and runs it.

Our own process holds the model already, and memory that it has freed would hide new allocations. The same module is
the fresh process, which therefore imports little. It takes the path of a request.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime, session_settings
from onnxscope.engine.backends.onnxruntime.providers import find_provider
from onnxscope.engine.backends.processes import child_environment
from onnxscope.engine.records.backends import RunOptions

# From its second run on, ONNX Runtime allocates by a plan that it has made of the first.
_RUNS = 3
_SAMPLING_SECONDS = 0.002
_READY = b"."


@dataclass(frozen=True)
class ProcessGrowth:
    """Resident memory, above that of the process with its libraries and its inputs."""

    load_peak_bytes: int
    loaded_bytes: int
    run_peak_bytes: int


def measure_growth(
    model: Path, options: RunOptions, outputs: Sequence[str], feeds: Mapping[str, Any]
) -> ProcessGrowth | None:
    """None if the process failed, as it may where a second copy of the model does not fit."""
    request = model.with_name("request")
    with request.open("wb") as file:
        pickle.dump((str(model), options, list(outputs), dict(feeds)), file, pickle.HIGHEST_PROTOCOL)
    environment = child_environment()
    command = [sys.executable, "-P", "-m", __name__, str(request)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as process:
        try:
            _, baseline = _watch_phase(process)
            load_peak, loaded = _watch_phase(process)
            run_peak, _ = _watch_phase(process)
        except (EOFError, OSError, psutil.Error):
            return None
        finally:
            process.kill()
            with suppress(PermissionError):  # Windows keeps it until the process has ended. Its folder goes later.
                request.unlink()
    return ProcessGrowth(*(max(size - baseline, 0) for size in (load_peak, loaded, run_peak)))


def _watch_phase(process: subprocess.Popen[bytes]) -> tuple[int, int]:
    """Lets the process do its next piece of work. Returns its highest size meanwhile, and its size afterwards."""
    assert process.stdin is not None
    assert process.stdout is not None
    watched = psutil.Process(process.pid)
    # On Windows, a virtual environment's Python only starts the real one.
    watched = next(iter(watched.children()), watched)
    sizes = []
    done = threading.Event()

    def sample() -> None:
        with suppress(psutil.Error):
            while not done.wait(_SAMPLING_SECONDS):
                sizes.append(watched.memory_info().rss)

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        os.write(process.stdin.fileno(), _READY)
        reply = process.stdout.readline()
    finally:
        done.set()
        sampler.join()
    if not reply:
        raise EOFError
    return max([*sizes, int(reply)]), int(reply)


def _serve(request: str) -> None:
    replies = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Providers print.

    def start_phase() -> None:
        if not os.read(sys.stdin.fileno(), 1):
            os._exit(1)  # The parent has gone.

    def end_phase() -> None:
        os.write(replies, b"%d\n" % psutil.Process().memory_info().rss)

    start_phase()
    load_onnxruntime()
    with open(request, "rb") as file:
        model, options, outputs, feeds = pickle.load(file)
    provider = find_provider(options.provider, options.provider_options)
    end_phase()

    start_phase()
    session = provider.open_session(model, session_settings(options))
    end_phase()

    start_phase()
    for _ in range(_RUNS):
        session.run(outputs, feeds)
    end_phase()
    os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
