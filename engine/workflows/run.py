"""Runs a step once."""

import logging
from pathlib import Path

import numpy as np

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.backends.sessions import run_session
from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.save import save_arrays
from onnxscope.engine.graph.summary import summarize_output
from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.summaries import RunSummary
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.workflows.assumed_sizes import assumed_sizes_context
from onnxscope.engine.workflows.workspace import StepContext, workflow

_log = logging.getLogger("onnxscope")


def backend_for(options: RunOptions) -> Backend:
    """The backend for work that is not timed. It warns if `auto` chose one that the user might not expect."""
    backend, note = choose_backend(options, measuring=False)
    if note:
        _log.warning(note)
    return backend


@workflow
def run_step(context: StepContext, options: RunOptions) -> dict[str, Array]:
    """The outputs by name and in order, with a sequence's items as NAME.0, NAME.1, …"""
    context.progress("Running")
    backend = backend_for(options)
    feeds = context.feeds()
    program = context.step.program
    with assumed_sizes_context(context):
        outputs = run_session(context.workspace.sessions.session(backend, program), feeds)
    # Copies, because an output may be a weight or an input.
    return {name: np.array(array) for name, array in named_arrays(program.outputs, outputs).items()}


@workflow
def run_and_summarize(context: StepContext, options: RunOptions, save_to: Path | None = None) -> RunSummary:
    """Runs, saves the outputs if asked to, and returns only their statistics."""
    if save_to is not None:
        _check_archive_name(save_to, Path(context.workspace.info.path))
    outputs = run_step(context, options)
    if save_to is not None:
        save_arrays(save_to, outputs)
    return RunSummary(context.inputs, tuple(summarize_output(name, array) for name, array in outputs.items()))


def _check_archive_name(path: Path, source: Path) -> None:
    if path.suffix.lower() == ".onnx" or is_same_file(path, source):
        raise UsageError(f"The outputs are saved as a .npz archive, which must not replace a model such as {path}.")
    if path.suffix.lower() in (".npy", ".pb"):
        raise UsageError(f"The outputs are saved as a .npz archive, so name it {path.with_suffix('.npz')}.")
