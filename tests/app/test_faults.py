"""A fault ends the work that it hits, and nothing else."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from onnxscope.app.worker.process import Worker, WorkerDied
from onnxscope.engine import InputOptions
from support.command import CNN, COMMAND, on_linux, onnxscope
from support.faults import be_terminated_while_writing, lose_the_device
from support.models import make_model, noise, save_model
from support.window import LEFT

INTERRUPTER = Path(__file__).parents[1] / "support" / "interrupter.py"
# Windows has no signals, so a killed process only has a status there.
KILLED = "ended unexpectedly with status" if sys.platform == "win32" else "SIGKILL"

# Its iterations, and the size of one tensor, depend on data.
MODEL = make_model(
    """i = Identity(x) size = Abs(n) zeros = ConstantOfShape(size) total = ReduceSum(zeros) start = Add(i, total)
    y = Loop(iterations, "", start) <body = b (int64 t, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c) w = Neg(v) }>""",
    {"x": noise(2), "iterations": np.array(1), "n": np.array([1])},
)


def members_of(group):
    """The command lines of the processes in that group which still run."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, its_group = (process / "stat").read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                found[int(process.name)] = (process / "cmdline").read_text()
    return found


def workers_of(command):
    return [pid for pid, line in members_of(command.pid).items() if "spawn_main" in line]


@contextmanager
def started(qtbot, *arguments, program=(COMMAND,), ctrl_c=signal.SIG_DFL):
    """Afterwards, it must have printed no traceback and left no process."""
    # A suite that was started in the background ignores SIGINT, and the command would inherit that.
    prepare = partial(signal.signal, signal.SIGINT, ctrl_c)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    options = {**pipes, "text": True, "preexec_fn": prepare, "start_new_session": True}
    with subprocess.Popen([*program, *map(str, arguments)], **options) as command:
        try:
            yield command
            qtbot.waitUntil(lambda: not members_of(command.pid), timeout=30_000)
            assert "Traceback" not in command.stderr.read()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)


@on_linux
@pytest.mark.parametrize(
    ("fault", "status"), [("Ctrl-C", 130), ("terminated", 143), ("worker killed", 3), ("command killed", -9)]
)
def test_a_command_at_work_ends_cleanly(qtbot, fault, status):
    with started(qtbot, "profile", CNN, "--backend", "numpy", "--runs", 10**6, "--passes", "clean-up", "-v") as command:
        assert "clean-up" in command.stderr.readline()
        if fault == "Ctrl-C":
            os.killpg(command.pid, signal.SIGINT)
        elif fault == "terminated":
            command.terminate()
        else:
            os.kill(workers_of(command)[0] if fault == "worker killed" else command.pid, signal.SIGKILL)
        assert command.wait(60) == status


@on_linux
@pytest.mark.parametrize(("arguments", "workers"), [(["info", CNN], 1), ([CNN], 2)], ids=["command", "window"])
def test_ctrl_c_while_the_workers_start(qtbot, arguments, workers):
    with started(qtbot, *arguments) as command:
        qtbot.waitUntil(lambda: len(workers_of(command)) == workers, timeout=60_000)
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait(60) == 130


@on_linux
@pytest.mark.parametrize(
    ("arguments", "moments"),
    [
        (["--version"], ["_get_module_lock.<locals>.cb"]),  # A finalizer of the import system.
        (["info", CNN], ["Worker.__init__"]),
        (["info", CNN], ["Worker.call", "Worker.stop"]),
        ([CNN], ["new_application"]),
        ([CNN], ["LabelItem.sizeHint"]),  # Qt calls it while the window is built.
        ([CNN], ["MainWindow.open"]),
        ([CNN], ["MainWindow._show_model", "MainWindow.closeEvent"]),
    ],
    ids=lambda value: "" if CNN in value else "+".join(value),
)
def test_ctrl_c_at_an_awkward_moment(qtbot, arguments, moments):
    with started(qtbot, *arguments, program=(sys.executable, INTERRUPTER, ",".join(moments))) as command:
        assert command.wait(60) == 130
        assert command.stdout.read().split() == moments


@on_linux
def test_a_background_job_ignores_ctrl_c(qtbot):
    program = (sys.executable, INTERRUPTER, "Worker.call")
    with started(qtbot, "passes", program=program, ctrl_c=signal.SIG_IGN) as command:
        first, *listing = command.stdout.read().split()
        assert command.wait(60) == 0
        assert first == "Worker.call"
        assert "clean-up" in listing


@on_linux
def test_a_worker_stopped_inside_a_finalizer_ends_quietly_and_tidies_up(tmp_path, capfd):
    target = tmp_path / "out.onnx"
    target.write_bytes(b"precious")
    with pytest.raises(WorkerDied, match="status 0"):
        Worker(print).call(be_terminated_while_writing, target)
    assert target.read_bytes() == b"precious"
    assert list(tmp_path.iterdir()) == [target]
    assert capfd.readouterr().err == ""


@on_linux
def test_a_full_disk_and_a_kill_leave_the_old_file(qtbot, tmp_path):
    target = tmp_path / "out.onnx"
    target.write_bytes(b"precious")
    failed = onnxscope("optimize", CNN, "-o", target, "--passes", "none", status=2, caps={"FSIZE": 50_000})
    assert f"cannot write {target}" in failed.stderr
    assert list(tmp_path.iterdir()) == [target]
    # The written file is verified before it is moved into place, which takes a while with so many iterations.
    with started(
        qtbot, "optimize", save_model(tmp_path, MODEL), "-o", target, "--passes", "none", "--input", "iterations=99999"
    ) as command:
        qtbot.waitUntil(lambda: any(tmp_path.glob(".*/out.onnx")), timeout=60_000)
        os.killpg(command.pid, signal.SIGKILL)
    assert target.read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("cancel", ""), ("kill", KILLED), ("memory", "out of memory"), ("lost device", "GPU")],
)
def test_the_window_says_so_keeps_its_work_and_runs_again(user, tmp_path, adapter, fault, message):
    def profile(*sources, wait=True):
        state.recipe = replace(state.recipe, inputs=InputOptions(sources=sources))
        user.press(user.actions.profile, wait)

    state = user.open(save_model(tmp_path, MODEL)).state
    if fault != "lost device":
        user.use_numpy()
    user.press(user.actions.step)
    profile("iterations=2")
    worker = user.engine.worker
    kept = state.results.profile
    options = state.backends.options
    if fault == "memory":
        profile("n=1000000000000000")
    elif fault == "lost device":
        user.engine.submit(lambda worker: worker.call(lose_the_device, options))
        user.wait()
        profile("iterations=2")
    else:
        profile("iterations=99999", wait=False)
        user.qtbot.waitUntil(lambda: "Planning" in user.window.status.activity.text(), timeout=60_000)
        assert not user.actions.profile.isEnabled()
        if fault == "cancel":
            user.qtbot.mouseClick(user.window.status.cancel_button, LEFT)
        else:
            psutil.Process(worker.pid).kill()
    user.wait()
    user.qtbot.waitUntil(lambda: not worker.alive)
    assert message in user.message
    assert bool(user.message) == bool(message)
    assert state.results.profile is kept

    profile("iterations=3")
    assert user.panes.kernels.profile.passes[-1] == "clean-up"
    assert [kernel.op for kernel in user.panes.kernels.profile.kernels].count("Neg") == 3
