"""Processes and their output, under the rules of Windows."""

import errno
import io
import os
import signal
import subprocess
import sys
from unittest import mock

import pytest

from onnxscope.app import interrupts, streams
from onnxscope.app.commands import verify
from onnxscope.app.worker import drawing_jobs
from onnxscope.app.worker.process import Worker, WorkerDied, _describe_death
from onnxscope.engine import limits
from support.faults import write_and_wait
from support.windows import act_as_windows


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_worker_that_is_ended_without_warning_leaves_no_folder(tmp_path, ending):
    target = tmp_path / "out.onnx"
    target.write_bytes(b"precious")

    def end(_):
        assert len(os.listdir(tmp_path)) == 3
        if ending == "stopped":
            worker.stop()
        else:
            os.kill(worker.pid, signal.SIGTERM)

    worker = Worker(end, preload="os")
    with pytest.raises(WorkerDied):
        worker.call(write_and_wait, target)
    assert os.listdir(tmp_path) == ["out.onnx"]
    assert target.read_bytes() == b"precious"


def test_a_crash_gets_its_advice():
    assert "crashed with status 0xC0000005. If the GPU driver crashed" in _describe_death(0xC0000005)


def test_ctrl_break_is_deferred_as_ctrl_c_is(monkeypatch):
    ctrl_break = getattr(signal, "SIGBREAK", None) or signal.SIGWINCH
    monkeypatch.setattr(signal, "SIGBREAK", ctrl_break, raising=False)
    statuses = []
    monkeypatch.setattr(os, "_exit", statuses.append)
    with interrupts.orderly_exit():
        signal.raise_signal(ctrl_break)
        assert not statuses
    assert statuses == [128 + ctrl_break]


def test_the_memory_limit_needs_no_sysconf(monkeypatch):
    here = limits._machine_memory()
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(sys, "platform", "win32")
    assert limits._machine_memory.__wrapped__() == here


@pytest.mark.parametrize(("chosen", "expected"), [("", "é → 名".encode()), ("cp1252", b"\xe9 \\u2192 \\u540d")])
def test_redirected_output_keeps_every_name(tmp_path, monkeypatch, chosen, expected):
    act_as_windows(monkeypatch)
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    with (tmp_path / "log").open("w", encoding="cp1252") as file, streams._tolerant(file, file.fileno()) as stream:
        stream.write("é → 名")
    assert (tmp_path / "log").read_bytes() == expected


def test_a_closed_pipe_may_be_an_invalid_argument(tmp_path):
    class Closed(io.FileIO):
        def write(self, _):
            raise OSError(errno.EINVAL, "Invalid argument")

    class Output(streams._Output, Closed):
        pass

    with Output(tmp_path / "log", "w") as output:
        assert output.write(b"lost") == 4
    assert (tmp_path / "log").read_bytes() == b""


def test_a_suggested_option_is_quoted_for_cmd(monkeypatch):
    act_as_windows(monkeypatch)
    assert verify._quoted("keep=my node") == '"keep=my node"'


def test_images_are_drawn_with_fonts_also_where_the_offscreen_platform_has_none(monkeypatch):
    code = (
        "from onnxscope.app.worker.drawing_jobs import _start_qt; _start_qt();"
        "from PySide6.QtGui import QFontDatabase; print(len(QFontDatabase.families()))"
    )
    monkeypatch.delenv("QT_QPA_FONTDIR", raising=False)
    assert int(subprocess.check_output([sys.executable, "-c", code])) > 0

    act_as_windows(monkeypatch)
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setattr("PySide6.QtWidgets.QApplication", mock.Mock(instance=lambda: None))
    drawing_jobs._start_qt()
    assert os.environ["QT_QPA_PLATFORM"] == "windows"


def test_a_runtimes_process_reads_its_requests_from_a_descriptor_of_its_own():
    code = (
        "import os; from onnxscope.engine.backends.processes import take_standard_input;"
        "pipe = take_standard_input(); print(os.read(0, 9), pipe.read())"
    )
    done = subprocess.run([sys.executable, "-c", code], input=b"a\r\n\x1ab", capture_output=True, check=True)
    assert done.stdout.strip() == rb"b'' b'a\r\n\x1ab'"
