"""The commands, as a user types them."""

import os
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from support.command import CNN, NO_DRIVER, as_json, on_linux, onnxscope
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model, with_bodies


@pytest.mark.parametrize("backend", ["numpy", "wgpu"])
def test_run_saves_outputs_by_name_in_order(tmp_path, backend, adapter):
    inputs = {"image": noise(2, 3, 64, 64)}
    np.savez(tmp_path / "in.npz", **inputs)
    how = ("--backend", backend, "--passes", "default")
    onnxscope("run", CNN, "--input", tmp_path / "in.npz", *how, "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as outputs:
        assert list(outputs) == ["mask", "label"]
        assert_same(list(outputs.values()), on_onnxruntime(CNN, inputs))


def test_the_html_report_has_the_graph_and_the_gains_from_a_model_and_from_its_capture(tmp_path):
    how = ("--backend", "numpy", "--runs", 1, "--passes", "fold-bn")
    onnxscope("profile", CNN, *how, "-o", tmp_path / "run.oxs", "--html", tmp_path / "model.html")
    onnxscope("profile", tmp_path / "run.oxs", "--html", tmp_path / "capture.html")
    report = (tmp_path / "model.html").read_text("utf-8")
    assert "<title>decoder/up\nConvTranspose" in report
    assert "1 fold-bn" in report
    assert "not measured" not in report
    assert report == (tmp_path / "capture.html").read_text("utf-8")


def test_profile_keeps_the_json_contract(adapter):
    result = as_json("profile", CNN, "--backend", "wgpu", "--runs", 2, "--dim", "batch=2")
    assert result["backend"] == "wgpu"
    assert result["passes"] == []
    assert result["model"]["inputs"][0]["shape"] == [2, 3, 64, 64]
    contract = {
        "adapter": "name type api",
        "model": "sha256 inputs",
        "versions": "onnxscope wgpu",
        "latency_ms": "median p10 p90 samples",
        "memory": "peak_bytes weight_bytes activation_bytes activation_lower_bound_bytes",
        "descriptors": "bind_groups bindings pipelines created_per_run",
    }
    for part, fields in contract.items():
        assert result[part].keys() >= set(fields.split())
    assert result["gpu_span_ms"] > 0
    for kernel in result["kernels"]:
        assert kernel.keys() >= {"name", "op", "nodes", "flops", "bytes"}
        assert kernel["device"] == "gpu"
        assert kernel["clock"] == "gpu"
        assert kernel["time_ms"] > 0


def test_optimize_reports_each_pass(tmp_path):
    result = as_json("optimize", CNN, "-o", tmp_path / "out.onnx")
    step = next(step for step in result["passes"] if step["name"] == "fold-bn")
    assert step["nodes_before"] - step["nodes_after"] == 5
    assert step["verdict"] == "passed"
    assert step["declined"] == []
    assert step["error"] < 1e-5
    assert step["rewrites"][0].keys() >= {"removed", "added", "reason"}
    assert "fuse-conv" in result["left_out"]
    assert "BatchNormalization" not in as_json("info", tmp_path / "out.onnx")["operators"]


def test_optimize_writes_nothing_when_verification_fails(quick, tmp_path):
    done = quick("optimize", CNN, "-o", tmp_path / "out.onnx", "--tolerance", 0, "-v", status=1)
    assert "Nothing was written" in done.stderr
    assert "fold-bn: removed encoder/1/norm" in done.stderr
    assert "at fault is rewrite" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_optimize_freezes_converts_and_measures_and_diff_tells(quick, tmp_path, adapter):
    options = ["--freeze", "--dim=batch=2", "--opset=21", "--target=engine", "--measure", "--backend=wgpu", "--runs=1"]
    out = tmp_path / "out.onnx"
    result = quick.json("optimize", CNN, "-o", out, "--passes", "fold-bn,fuse-conv", *options)
    gain = result["passes"][-1]["gain"]
    assert result["verdict"] == "passed"
    assert gain["before"]["dispatches"] - gain["after"]["dispatches"] == 6
    difference = as_json("diff", CNN, out)
    assert "opset ai.onnx: 20 → 21" in difference["interface"]
    assert "float32 2×3×64×64" in difference["interface"][0]
    assert "5 × BatchNormalization" in quick("diff", CNN, out).stdout


def test_verify(quick, adapter):
    assert quick.json("verify", CNN, "--backend", "wgpu", "--passes", "default")["verdict"] == "passed"
    result = quick.json("verify", CNN, "--passes", "fold-bn", "--tolerance", 0, status=1)
    assert result["culprits"][0]["node"] == "encoder/1/conv"


def test_listings(adapter):
    assert as_json("adapters")["adapters"][0]["name"] == adapter.info.name
    assert {each["name"]: each["kind"] for each in as_json("passes")["passes"]}["fuse-conv"] == "engine"
    assert onnxscope("--version").stdout.startswith("onnxscope 0.")


def test_a_fallback_is_never_silent_and_names_stay_text(quick, tmp_path, adapter):
    model = make_model("y = Det(x)", {"x": noise(2, 2)})
    model.graph.node[0].name = "[bold]\x1b[2J"
    path = save_model(tmp_path, model)
    shown = "[bold]\\x1b[2J"
    assert f"there is no GPU kernel for Det ({shown})" in quick("info", path).stdout
    assert f"no GPU kernel for Det: {shown}" in quick("run", path, "--backend", "wgpu").stderr
    assert f"no GPU kernel for Det: {shown}" in quick("profile", path, "--runs", 1).stdout
    assert shown in quick("run", path, "--no-fallback", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.onnx"], "missing.onnx: No such file"),
        (["run", CNN, "--shape", "image=1x3x9x9"], "takes batch×3×64×64"),
        (["run", CNN, "--passes", "fuse"], "There is no pass 'fuse'"),
        (["run", CNN, "--passes", "default", "--set", "fold-bn.fast=1"], "no option 'fast'"),
        (["run", CNN, "-o", "no/such/folder/out.npz"], "cannot write"),
        (["optimize", CNN, "-o", "out.onnx", "--passes", "fuse-conv"], "--target engine"),
        (["run", CNN, "-o", CNN], "must not replace a model"),
        (["run", CNN, "--channel-order", "BGR", "-o", "out.npy"], "name it out.npz"),
        (["profil"], "No such command"),
    ],
)
def test_bad_usage_exits_2(quick, arguments, message):
    assert message in quick(*arguments, status=2).stderr


def test_debug_shows_the_traceback():
    assert "load.py" in onnxscope("info", "missing.onnx", "--debug", status=2).stderr


@on_linux
def test_without_an_adapter():
    assert "No GPU adapter was found, so this runs on NumPy" in onnxscope("run", CNN, **NO_DRIVER).stderr
    assert as_json("profile", CNN, "--runs", 1, **NO_DRIVER)["backend"] == "numpy"
    assert as_json("info", CNN, **NO_DRIVER)["fallbacks"] == []
    assert "mesa-vulkan-drivers" in onnxscope("run", CNN, "--backend", "wgpu", status=3, **NO_DRIVER).stderr


def test_a_profile_is_kept_exported_shown_again_and_gated(quick, tmp_path):
    capture = tmp_path / "a.oxs"
    trace = tmp_path / "t.json"
    table = tmp_path / "k.csv"
    report = tmp_path / "r.html"
    files = ("-o", capture, "--trace", trace, "--csv", table, "--html", report)
    brief = ("--backend", "numpy", "--runs", 5)
    taken = quick.json("profile", CNN, *brief, "--sweep", "batch=1,2", *files)
    assert [point["size"] for point in taken["sweep"]["points"]] == [1, 2]
    assert all(path.stat().st_size > 1000 for path in (capture, trace, table, report))
    assert quick.json("profile", capture) == taken
    assert "encoder/2 " in quick("profile", capture, "--by", "scope").stdout
    same = quick.json("compare", capture, capture, "--max-increase", "latency=0%,memory=0")
    assert same["verdict"] == "passed"
    assert same["regression"] is False
    assert len(same["checks"]) == 2
    other = ("compare", capture, CNN, "--runs", 5, "--dim", "batch=2", "--max-increase", "memory=1KiB")
    assert "input shapes: 1×3×64×64 → 2×3×64×64" in quick(*other, status=2).stderr
    assert "larger in memory" in quick(*other, "--allow-different", status=1).stdout
    assert "must not replace" in quick("profile", CNN, "--csv", tmp_path / "model.onnx", status=2).stderr


def test_two_models_are_gated_on_latency_size_and_results(quick, tmp_path):
    def model(name, body, **weights):
        return save_model(tmp_path, make_model(body, {"x": noise(96, 96)}, {"w": noise(96, 96), **weights}), name)

    # No matmul, because on a busy machine BLAS can wait longer for its threads than all the padding takes.
    plain = model("plain.onnx", "y = Sub(x, w)")
    padding = " ".join(f"n{at + 1} = Neg(n{at})" for at in range(600))
    candidates = {
        "slower": model("slow.onnx", f"n0 = Sub(x, w) {padding} y = Identity(n600)"),
        "larger": model("large.onnx", "y = Sub(x, w)", unused=noise(96, 96)),
        "results differ": model("other.onnx", "y = Sub(w, x)"),
    }
    gate = (
        "--backend=numpy",
        "--runs=80",
        "--max-increase=latency=300%",
        "--max-increase=size=50%",
        "--tolerance=1e-4",
    )
    assert as_json("compare", plain, plain, *gate)["verdict"] == "passed"
    for word, candidate in candidates.items():
        checks = quick.json("compare", plain, candidate, *gate, status=1)["checks"]
        (failure,) = [each for each in checks if each["verdict"] != "passed"]
        assert word in failure["message"]


def test_verify_against_a_model_over_a_folder_of_samples(quick, tmp_path):
    old = save_model(tmp_path, make_model("a = Abs(x) y = Neg(a)", {"x": noise(8)}), "Abs.onnx")
    new = save_model(tmp_path, make_model("a = Relu(x) y = Neg(a)", {"x": noise(8)}), "Relu.onnx")
    (tmp_path / "samples").mkdir()
    for seed in range(3):
        np.savez(tmp_path / "samples" / f"{seed}.npz", x=noise(8, seed=seed))
    found = quick.json("verify", new, "--against", old, "--input", tmp_path / "samples", status=1)
    assert found["verdict"] == "failed"
    assert found["samples"] == 3
    assert found["culprits"][0]["node"] == "a"
    shown = quick("verify", new, "--against", old, status=1)
    assert "meets the tolerance: a." in shown.stdout
    assert "to-float16" not in shown.stdout
    assert "inputs were generated" in shown.stderr


def test_render_draws_every_body_without_a_display(tmp_path):
    model = save_model(tmp_path, with_bodies())
    assert as_json("render", model, "-o", tmp_path / "g.svg")["nodes"] == 6
    texts = {each.text for each in ElementTree.parse(tmp_path / "g.svg").iter()}
    assert texts >= {"Relu", "If", "Twice", "Cos", "Exp", "Add", "then_branch of y"}
    onnxscope("render", CNN, "-o", tmp_path / "g.PNG", "--passes", "default", "--dark")
    assert (tmp_path / "g.PNG").read_bytes().startswith(b"\x89PNG")
    assert ".svg or .png" in onnxscope("render", model, "-o", model, status=2).stderr


def test_render_gives_symbolic_shapes_unless_asked_for_actual_ones(tmp_path):
    model = save_model(tmp_path, make_model("y = Relu(x)", {"x": noise(2, 3)}, shapes={"x": ["n", 3]}))
    for flags, expected in (((), "n×3"), (("--shapes", "actual", "--dim", "n=5"), "5×3")):
        onnxscope("render", model, "-o", tmp_path / "g.svg", *flags)
        assert expected in {each.text for each in ElementTree.parse(tmp_path / "g.svg").iter()}


@on_linux
def test_without_a_display_it_profiles_a_sample_and_never_imports_qt(tmp_path):
    (tmp_path / "PySide6.py").write_text("raise SystemExit('Qt was imported')")
    assert "FusedConv" in onnxscope(PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])).stdout
    assert "there is no display" in onnxscope(CNN, status=2).stderr
    assert "Qt could not start" in onnxscope(CNN, status=2, QT_QPA_PLATFORM="nonesuch").stderr


def test_images_are_inputs_and_samples(tmp_path):
    (tmp_path / "my photos").mkdir()
    for colour in ("red", "navy"):
        Image.new("RGB", (9, 7), colour).save(tmp_path / "my photos" / f"{colour}.png")
    path = save_model(tmp_path, make_model("y = Relu(x)", {"x": noise(1, 3, 2, 2)}), "Модель.ONNX")
    out = tmp_path / "o.npz"
    how = ("--mean", "0,0,55", "--scale", 100, "--channel-order", "bgr")
    shown = onnxscope(
        "run", path, "--input", tmp_path / "my photos" / "red.png", *how, "-o", out, PYTHONIOENCODING="ascii"
    )
    assert np.load(out)["y"][0, :, 0, 0].tolist() == [0, 0, 2]
    assert "stretched from 7\\xd79, BGR" in shown.stdout
    assert as_json("verify", path, "--against", path, "--input", tmp_path / "my photos")["samples"] == 2
