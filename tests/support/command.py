"""The installed command, run as a user runs it, and a quicker way for tests of many commands."""

import io
import json
import logging
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from onnxscope.app.commands import terminal
from onnxscope.app.commands.application import dispatch
from onnxscope.app.worker.process import Worker
from onnxscope.resources import SAMPLES

COMMAND = str(Path(sys.executable).with_name("onnxscope"))
CNN = SAMPLES[0].path
HEADLESS = {
    name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
}
NO_DRIVER = {"VK_ICD_FILENAMES": os.devnull, "VK_DRIVER_FILES": os.devnull}
on_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="uses Linux's Vulkan loader, desktop, signals, rlimits, shell scripts or /proc"
)


def onnxscope(*arguments, status=0, caps=None, **environment):
    """Runs the installed command. `caps` are resource limits by name, such as {"AS": bytes}."""

    def cap():
        import resource

        for kind, limit in caps.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (limit, limit))

    done = subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=HEADLESS | environment,
        preexec_fn=cap if caps else None,
    )
    assert done.returncode == status, done.stderr
    assert "--debug" in arguments or "Traceback" not in done.stderr
    return done


def as_json(*arguments, run=onnxscope, **options):
    result = json.loads(run(*arguments, "--json", **options).stdout, parse_constant=pytest.fail)
    assert result["format_version"] == 1
    return result


def _adopt(_, folder, log_level):
    os.chdir(folder)
    logging.getLogger("onnxscope").setLevel(log_level)


class SharedWorker:
    """Runs commands in this process with one worker, because starting one takes most of a command's time."""

    def __init__(self):
        self._listener = None
        self.worker = Worker(lambda message: self._listener(message))

    def _borrow(self, listener, log_level):
        self._listener = listener
        self.worker.call(_adopt, os.getcwd(), log_level)
        return SimpleNamespace(
            call=self.worker.call, run=self.worker.run, run_function=self.worker.run_function, stop=lambda: None
        )

    def __call__(self, *arguments, status=0):
        """Runs a command, and checks its exit status unless `status` is None."""
        with (
            mock.patch.object(terminal, "Worker", self._borrow),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
            pytest.raises(SystemExit) as ended,
        ):
            dispatch([str(each) for each in arguments])
        assert status in (None, ended.value.code), err.getvalue()
        assert "Internal error" not in err.getvalue()
        return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())

    def json(self, *arguments, status=0):
        return as_json(*arguments, run=self, status=status)
