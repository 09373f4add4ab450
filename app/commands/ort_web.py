"""Installs onnxruntime-web for the browser backend, when the user asks or agrees."""

import sys
from collections.abc import Callable

from typer import confirm

from onnxscope.app.commands.terminal import warn, working
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.records.errors import OrtWebMissingError

_OFFER = "onnxruntime-web was not found. Let npm install a copy (about 150 MB)?"


def install_ort_web() -> None:
    with working() as worker:
        folder = worker.run_function(workflows.install_ort_web, report_progress)
    warn(f"onnxruntime-web is now in {folder}", "note")


def offering_ort_web(run_command: Callable[[], None]) -> None:
    """Runs a command. If it lacks the package and a user is there to agree, installs it and runs the command again."""
    try:
        run_command()
    except OrtWebMissingError:
        has_user = all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))
        if not has_user or not confirm(_OFFER, err=True):
            raise
        install_ort_web()
        run_command()
