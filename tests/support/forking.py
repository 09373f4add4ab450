"""Starts workers by forking a server that has imported the engine, since importing takes most of a window's test."""

import multiprocessing
import os
from types import SimpleNamespace

from onnxscope.app.worker import process

_PRELOADED = ["onnxscope.engine.workflows", "onnxscope.app.worker.drawing_jobs", "onnxscope.app.worker.window_jobs"]


def _run_in(environment, target, *arguments):
    """The server has the environment of the first test, and a worker needs that of its own."""
    os.environ.clear()
    os.environ.update(environment)
    target(*arguments)


def fork_workers(monkeypatch):
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(_PRELOADED)

    def new_process(target, args, **options):
        return server.Process(target=_run_in, args=(dict(os.environ), target, *args), **options)

    monkeypatch.setattr(process, "_PROCESSES", SimpleNamespace(Pipe=server.Pipe, Process=new_process))
