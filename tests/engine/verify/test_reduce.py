"""Shrinking a failing model to a bug report."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, InputOptions, RunOptions, UsageError
from onnxscope.engine.backends import selection
from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from support.models import make_model, noise, on_onnxruntime, save_model
from support.planting import Plant, PlantedBackend, planted
from support.real_faults import with_a_disputed_pool

ORT = RunOptions(backend="onnxruntime")
ODD_NAME = "p'\"\"\"\n__import__('os')._exit(7) {0} \x1b[31m é"


@pytest.fixture(autouse=True)
def backends(monkeypatch):
    monkeypatch.setitem(selection.BACKENDS, "planted", PlantedBackend)
    monkeypatch.setattr(OrtBackend, "can_crash", False)  # A process of its own takes a second to start.


@pytest.fixture
def document(tmp_path):
    return Document(save_model(tmp_path, with_a_disputed_pool()))


def run_script(folder):
    """Runs it from another folder, where importing onnxscope or onnx fails."""
    elsewhere = folder.parent / "elsewhere"
    elsewhere.mkdir(exist_ok=True)
    for package in ("onnxscope", "onnx"):
        (elsewhere / f"{package}.py").write_text("raise SystemExit(9)")
    environment = {**os.environ, "PYTHONPATH": str(elsewhere)}
    command = [sys.executable, folder / "reproduce.py"]
    return subprocess.run(command, capture_output=True, text=True, cwd=elsewhere, env=environment)


def test_the_script_shows_a_real_fault_and_names_stay_data(tmp_path):
    model = with_a_disputed_pool()
    model.graph.node[2].name = model.graph.node[2].output[0] = model.graph.node[3].input[0] = ODD_NAME
    document = Document(save_model(tmp_path, model))
    folder = tmp_path / "report"
    reduction = document.reduce(folder, ORT)
    assert sorted(reduction.files) == sorted(file.name for file in folder.iterdir())
    reduced = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(reduced, full_check=True)
    assert [node.name for node in reduced.graph.node] == [ODD_NAME]
    assert np.array_equal(np.load(folder / "inputs.npz")["s"], document.tensor("s", RunOptions(backend="numpy")))
    assert "_exit" not in (folder / "reproduce.py").read_text("utf-8")
    done = run_script(folder)
    assert done.returncode == 1, done.stderr
    assert f"FAULT: {ODD_NAME!a}" in done.stdout

    # A runtime that gave the expected outputs would pass.
    (actual,) = on_onnxruntime(reduced, dict(np.load(folder / "inputs.npz")))
    np.savez(folder / "expected.npz", **{ODD_NAME: actual})
    assert run_script(folder).returncode == 0


def test_the_script_shows_an_error_that_the_runtime_raises(tmp_path):
    body = "a = Abs(x) c = Cast<to=5>(a) w = Where(mask, c, c) y = Cast<to=1>(w)"
    document = Document(save_model(tmp_path, make_model(body, {"x": noise(4)}, {"mask": noise(4) > 0})))
    assert document.reduce(tmp_path / "report", ORT).fault.nodes == ("w",)
    done = run_script(tmp_path / "report")
    assert done.returncode == 1
    assert "Where" in done.stdout


def test_a_fused_group_comes_out_of_its_branch_and_still_fails(tmp_path):
    body = """r = Relu(x)
        y = If(c) <then_branch = a () => (float[4,8] t) { s = Cos(r) [m] m = MatMul(s, w) [e] e = Exp(m) t = Neg(e) },
                   else_branch = b () => (float[4,8] f) { f = Sin(r) }>"""
    model = make_model(body, {"x": noise(4, 8)}, {"w": noise(8, 8), "c": np.array(True)})
    options = planted(Plant("m", fused_with=("e",)))
    reduction = Document(save_model(tmp_path, model)).reduce(tmp_path / "report", options)
    assert reduction.script is None
    reduced = Document(tmp_path / "report" / "model.onnx")
    reduced.set_inputs(InputOptions(sources=(str(tmp_path / "report" / "inputs.npz"),)))
    assert [node.name for node in reduced.graph().nodes] == ["m", "e"]
    assert reduced.verify(options).verdict == "failed"
    assert reduced.verify(ORT).verdict == "passed"


def test_only_an_untouched_earlier_reduction_is_replaced(document, tmp_path):
    folder = tmp_path / "report"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    assert document.reduce(folder, ORT).written
    assert document.reduce(folder, ORT).written
    assert (folder / "notes.txt").read_text() == "mine"
    (folder / "reproduce.py").write_text("edited")
    with pytest.raises(UsageError, match=r"replaced: reproduce\.py\."):
        document.reduce(folder, ORT)
    assert (folder / "reproduce.py").read_text() == "edited"


@pytest.mark.parametrize("name", ["model.onnx", "inputs.npz", "case.json"])
def test_a_users_file_of_the_same_name_is_kept(document, tmp_path, name):
    folder = tmp_path / "theirs"
    folder.mkdir()
    (folder / name).write_text("{}")
    with pytest.raises(UsageError, match="of your own"):
        document.reduce(folder, ORT)
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(name, "{}")]


def test_the_source_and_a_file_are_no_targets(document, tmp_path):
    with pytest.raises(UsageError, match="would replace"):
        document.reduce(tmp_path, ORT)
    with pytest.raises(UsageError, match="not a folder"):
        document.reduce(tmp_path / "model.onnx", ORT)


def test_the_commands_name_the_node_and_exit_as_documented(quick, tmp_path):
    path = save_model(tmp_path, with_a_disputed_pool())
    on_ort = "--backend", "onnxruntime"
    assert "'pool' (MaxPool): kernel fault" in quick("verify", path, *on_ort, status=1).stdout
    result = quick.json("reduce", path, *on_ort, "-o", tmp_path / "report")
    assert result["nodes"] == ["pool"]
    assert result["fault"]["cause"] == "kernel"
    case = json.loads((tmp_path / "report" / "case.json").read_text("utf-8"))
    assert case["settings"]["provider"] == "CPUExecutionProvider"
    # Both levels of ONNX Runtime agree with each other.
    done = quick("reduce", path, *on_ort, "--reference", "level-none", "-o", tmp_path / "none", status=1)
    assert "Nothing was written. Verification passed" in done.stdout
    assert not (tmp_path / "none").exists()
    assert "only one" in quick("verify", path, "--against", path, "--reference", "cpu", status=2).stderr
