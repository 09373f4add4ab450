"""Runs a model file on ONNX Runtime in a process of its own, which may crash or hang without harm.

The same module is that process: it takes the paths of a request and of its reply.
"""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime
from onnxscope.engine.backends.processes import child_environment, describe_ending, take_standard_input
from onnxscope.engine.graph.scratch import ScratchFolder

_COPYING_OPTIMIZERS = ("ConvAddFusion", "ConvBNFusion", "ConvMulFusion", "NchwcTransformer")

# A run's outputs by name, or why it failed.
Outcome = dict[str, Any] | str


@dataclass(frozen=True)
class Request:
    model: str
    feeds: Sequence[Mapping[str, Any]]
    optimized: bool  # whether ONNX Runtime applies its own graph optimizations, as it does by default
    spare_memory: bool = False  # leaves out those optimizations that copy every convolution's weights


def is_installed() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def run_isolated(request: Request, seconds: float) -> list[Outcome]:
    """One outcome for each set of feeds, on the CPU provider."""
    with ScratchFolder("onnxscope-") as folder:
        request_path = Path(folder) / "request"
        reply_path = Path(folder) / "reply"
        with request_path.open("wb") as file:
            pickle.dump(
                (request.model, request.feeds, request.optimized, request.spare_memory), file, pickle.HIGHEST_PROTOCOL
            )
        reply_path.touch()
        ending = _wait_for([sys.executable, "-P", "-m", __name__, str(request_path), str(reply_path)], seconds)
        outcomes = _read_outcomes(reply_path)
    return outcomes + [ending] * (len(request.feeds) - len(outcomes))


def _wait_for(command: list[str], seconds: float) -> str:
    """Runs the process, and says how it ended, for the runs that it did not get to."""
    quiet = subprocess.DEVNULL
    environment = child_environment()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=environment) as process:
        try:
            return f"its process {describe_ending(process.wait(seconds))}"
        except subprocess.TimeoutExpired:
            return f"it did not finish in {seconds:,.0f} seconds"
        finally:
            process.kill()


def _read_outcomes(path: Path) -> list[Outcome]:
    outcomes = []
    # A crash cuts the reply short, and the outcomes before it still count.
    with path.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            outcomes.append(pickle.load(file))
    return outcomes


def _outcomes(
    model: str, all_feeds: Sequence[Mapping[str, Any]], optimized: bool, spare_memory: bool
) -> Iterator[Outcome]:
    try:
        runtime = load_onnxruntime()
        settings = runtime.SessionOptions()
        settings.log_severity_level = 4
        # Packing would copy every weight once more, for a speed that a few runs do not need.
        settings.add_session_config_entry("session.disable_prepacking", "1")
        settings.enable_cpu_mem_arena = False
        if not optimized:
            settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        disabled = set(_COPYING_OPTIMIZERS) if spare_memory else set()
        session = runtime.InferenceSession(
            model, settings, providers=["CPUExecutionProvider"], disabled_optimizers=disabled
        )
    except Exception as error:  # Its errors share no base class.
        yield from [_describe(error)] * len(all_feeds)
        return
    names = [output.name for output in session.get_outputs()]
    for feeds in all_feeds:
        try:
            yield dict(zip(names, session.run(names, dict(feeds)), strict=True))
        except Exception as error:
            yield _describe(error)


def _describe(error: Exception) -> str:
    # The first part names the file, which may be a temporary one.
    text = re.sub(r"^.*?Load model from .*? failed:", "", " ".join(str(error).split()))
    return text[:400].strip().rstrip(".")


def _end_with_parent(pipe: BinaryIO) -> None:
    """Waits on the pipe that the parent holds open, and never writes to."""
    pipe.read(1)
    os._exit(1)


def _serve(request_path: str, reply_path: str) -> None:
    threading.Thread(target=_end_with_parent, args=(take_standard_input(),), daemon=True).start()
    with open(request_path, "rb") as file:
        request = pickle.load(file)
    with open(reply_path, "wb") as file:
        for outcome in _outcomes(*request):
            pickle.dump(outcome, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
