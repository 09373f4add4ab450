"""Each workflow gives the same on every front."""

import subprocess
import sys
from dataclasses import replace

import pytest

from onnxscope.engine import (
    Document,
    InputOptions,
    ModelError,
    RunOptions,
    UsageError,
    check_budgets,
    read_capture,
    workflows,
)
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.verify.verifier import Verifier
from onnxscope.engine.workflows.replay import Replayer
from support.command import CNN
from support.models import make_model, noise, save_model


def test_python_applies_the_default_pipeline_as_the_command_does(quick, tmp_path):
    printed = quick.json("optimize", CNN, "-o", tmp_path / "out.onnx", "--target", "engine")["passes"]
    document = Document(CNN)
    steps = document.optimize()
    assert [(step.name, step.nodes_after) for step in steps] == [
        (each["name"], each["nodes_after"]) for each in printed
    ]
    assert {step.verification.verdict for step in steps} == {"passed"}
    assert document.steps[1:] == steps


def test_optimizing_stops_after_a_step_that_fails():
    document = Document(CNN)
    steps = document.optimize("clean-up,to-float16,fuse-conv", tolerance=1e-6)
    assert [step.verification.verdict for step in steps] == ["passed", "failed"]
    assert len(document.steps) == 3


def test_every_front_saves_verdicts_in_its_captures(quick, tmp_path):
    quick("profile", CNN, "--passes", "fold-bn,fold-bn", "--backend", "numpy", "--runs", 1, "-o", tmp_path / "cli.oxs")
    document = Document(CNN)
    document.apply("fold-bn")
    document.apply("fold-bn")
    document.capture(tmp_path / "python.oxs")
    for name in ("cli.oxs", "python.oxs"):
        steps = read_capture(str(tmp_path / name)).steps
        assert [step.info.verification.verdict for step in steps[1:]] == ["passed", "passed"]
        assert [step.graph is None for step in steps] == [False, False, True]


def test_a_step_is_verified_once_for_each_set_of_inputs(monkeypatch):
    checked = []
    check = Verifier.check

    def counting(*arguments, **keywords):
        checked.append(arguments)
        return check(*arguments, **keywords)

    monkeypatch.setattr(Verifier, "check", counting)
    document = Document(CNN)
    document.optimize("fold-bn,fold-bn")
    document.verify()
    assert len(checked) == 1
    document.set_inputs(InputOptions(seed=1))
    assert document.steps[-1].verification is None
    document.verify()
    assert len(checked) == 2


def test_a_replay_does_only_what_differs(tmp_path):
    path = save_model(tmp_path, make_model("i = Identity(x) y = Neg(i)", {"x": noise(2)}, shapes={"x": ["n"]}))
    done = []
    replayer = Replayer(done.append)
    passes = (PassChoice("clean-up"), PassChoice("freeze-shapes"))
    opened = replayer.step(Recipe(path, InputOptions(dims={"n": 2}), passes))
    assert done == [f"Reading {path.name}", "Applying clean-up", "Applying freeze-shapes"]

    done.clear()
    recipe = Recipe(path, InputOptions(dims={"n": 5}), passes, opened.workspace.info.sha256)
    assert workflows.step_graph(replayer.step(recipe)).tensors["x"].shape == (5,)
    assert replayer.step(replace(recipe, passes=passes[:1])).passes == ("clean-up",)
    assert done == ["Applying freeze-shapes"]
    with pytest.raises(ModelError, match="has changed"):
        replayer.step(replace(recipe, sha256="0"))


def modules_after(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_the_command_line_starts_without_the_engine():
    imported = modules_after("from onnxscope.app.commands.application import *; application_with(COMMANDS)")
    assert "onnxscope.app.commands.generate" in imported
    assert not {"onnx", "wgpu", "numpy", "PySide6", "PIL", "jinja2", "tokenizers", "onnxruntime"} & imported


def test_a_command_starts_without_the_other_commands():
    imported = modules_after("from onnxscope.app.commands.application import *; application_with(['info'])")
    assert "onnxscope.app.commands.info" in imported
    assert not {f"onnxscope.app.commands.{name}" for name in ("profile", "edit", "generate", "quantize")} & imported


def test_the_worker_starts_without_the_libraries_that_only_some_commands_need():
    imported = modules_after("import onnxscope.engine.workflows")
    assert "onnx_ir" in imported
    assert not {"onnxruntime", "tokenizers", "soundfile", "scipy", "nncf", "cffi", "PySide6"} & imported


def test_python_gates_against_a_capture_and_writes_reports(tmp_path):
    numpy = RunOptions(backend="numpy")
    document = Document(save_model(tmp_path, make_model("i = Identity(x) y = Neg(i)", {"x": noise(4)})))
    document.apply("clean-up")
    gain = document.gain(numpy, runs=1)
    profile = document.profile(numpy, runs=1)
    document.capture(tmp_path / "baseline.oxs", [profile])
    assert read_capture(tmp_path / "baseline.oxs").steps[1].gains == (gain,)

    larger = make_model("i = Identity(x) y = Add(i, w)", {"x": noise(4)}, {"w": noise(4)})
    candidate = Document(save_model(tmp_path, larger, "larger.onnx"))
    candidate.apply("clean-up")
    comparison = candidate.compare(tmp_path / "baseline.oxs", runs=1)
    assert not comparison.mismatches
    assert check_budgets(comparison, ["size=0%"]).verdict == "failed"
    assert check_budgets(comparison, ["size=1MiB"]).verdict == "passed"

    document.report(tmp_path / "kernels.csv", profile, kind="csv")
    assert "Neg" in (tmp_path / "kernels.csv").read_text("utf-8")
    with pytest.raises(UsageError, match="kind is one of"):
        document.report(tmp_path / "kernels.pdf", profile, kind="pdf")
