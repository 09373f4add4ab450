"""A reader that has left changes neither a command's work nor its exit status."""

import os
import subprocess

import numpy as np
import pytest

from support.command import COMMAND, HEADLESS, on_linux
from support.models import make_model, noise, save_model


@pytest.fixture
def folder(tmp_path):
    model = make_model("y = Mul(x, w)", {"x": noise(4)}, {"w": noise(4)})
    model.graph.input.add().CopyFrom(model.graph.input[0])
    model.graph.input[1].name = "w"  # This draws a warning before the work starts.
    save_model(tmp_path, model)
    np.savez(tmp_path / "wrong.npz", y=noise(4) + 9)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("verify model.onnx --against wrong.npz --json", 1),
        ("run model.onnx --backend numpy -o out.npz", 0),
        ("run --no-such-option", 2),
    ],
)
def test_a_closed_pipe(folder, arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND, *arguments.split()], cwd=folder, env=HEADLESS, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == status
    assert (folder / "out.npz").exists() == (status == 0)


@on_linux
def test_streams_that_are_closed_from_the_start(folder):
    command = ["sh", "-c", '"$0" run model.onnx --backend numpy -o out.npz --json >&- 2>&-', COMMAND]
    assert subprocess.run(command, cwd=folder, env=HEADLESS).returncode == 0
    assert (folder / "out.npz").exists()
