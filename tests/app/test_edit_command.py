"""`edit`, and the recipes of `edit` and `optimize`."""

import json

import numpy as np
import onnx
import pytest

from support.edits import B, W, X, layer_model, shapes_of
from support.models import make_model, on_onnxruntime, save_model


@pytest.fixture(autouse=True)
def beside_a_model(tmp_path, monkeypatch):
    save_model(tmp_path, layer_model())
    monkeypatch.chdir(tmp_path)


def test_flags_use_the_files_names_whatever_their_order(quick, tmp_path):
    source = (tmp_path / "model.onnx").read_bytes()
    np.save("b.npy", 2 * B)
    np.savez("inputs.npz", data=X.astype(np.float16))
    flags = (
        "--rename x=data --rename a=scores --rename-node m=layer --outputs a --add-output m --set-weight b=b.npy "
        "--insert a=Clip(-1,1) --insert m=Softmax(axis=0) --set-shape x=batch,4 --input-type x=float16 "
        "--set-metadata task=test --input inputs.npz"
    )
    result = quick.json("edit", "model.onnx", "-o", "out.onnx", *flags.split())
    assert [(step["name"], step["verdict"]) for step in result["passes"]] == [
        ("cut", "passed"),
        ("set-weight", "changed"),
        ("insert", "changed"),
        ("insert", "changed"),
        ("set-shapes", "passed"),
        ("set-input-type", "passed"),
        ("rename", "passed"),
        ("rename", "passed"),
        ("set-metadata", "passed"),
    ]
    assert not any(step["generated_inputs"] for step in result["passes"])
    model = onnx.load("out.onnx")
    assert shapes_of(model.graph.output) == {"scores": ("batch", 3), "m": ("batch", 3)}
    assert model.graph.node[1].name == "layer"
    powers = np.exp(X.astype(np.float16) @ W)
    scores, _ = on_onnxruntime(model, {"data": X.astype(np.float16)})
    np.testing.assert_allclose(scores, np.clip(powers / powers.sum(0) + 2 * B, -1, 1), atol=1e-5)
    assert (tmp_path / "model.onnx").read_bytes() == source


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name at least one edit"),
        ("--rename y", "--rename is written OLD=NEW"),
        ("--rewire a.0=z", "rewire is refused: the graph has a cycle"),
        ("--set-attribute m.axis=1", "MatMul has no attribute 'axis'"),
        ("--set-weight w=missing.npy", "missing.npy: No such file"),
        ("--remove y --save-recipe model.onnx", "A recipe must not replace a model"),
        ("--remove y --save-recipe weight.npy", "A recipe must not replace arrays"),
    ],
)
def test_a_slip_is_named_and_nothing_is_written(quick, tmp_path, flags, message):
    assert message in quick("edit", "model.onnx", "-o", "out.onnx", *flags.split(), status=2).stderr
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


def test_a_recipe_is_replayed_on_the_next_export_and_names_what_no_longer_applies(quick, tmp_path):
    (tmp_path / "old").mkdir()
    np.save("old/b.npy", 2 * B)
    edits = ["--set-weight", "b=old/b.npy", "--remove", "y", "--rename", "z=out", "--no-verify"]
    quick("edit", "model.onnx", "-o", "first.onnx", *edits, "--save-recipe", "old/steps.json")
    (tmp_path / "old").rename(tmp_path / "moved")
    assert json.loads((tmp_path / "moved/steps.json").read_text("utf-8"))["steps"][0]["options"]["file"] == "b.npy"

    body = "m = MatMul(x, w) a = Add(m, b) i = Identity(a) y = Tanh(i) z = Neg(y)"
    save_model(tmp_path, make_model(body, {"x": X}, {"w": 3 * W, "b": B}, "z"), "next.onnx")
    replay = ["-o", "out.onnx", "--no-verify", "--recipe"]
    quick("optimize", "next.onnx", *replay, "moved/steps.json", "--passes", "clean-up", "--save-recipe", "all.json")
    np.testing.assert_allclose(on_onnxruntime(onnx.load("out.onnx"), {"x": X})[0], -(3 * X @ W + 2 * B), atol=1e-5)

    done = quick("optimize", "model.onnx", *replay, "all.json")
    assert "Step 4 of the recipe, clean-up, changes nothing in this model" in done.stderr
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes()

    np.save("moved/b.npy", B)
    save_model(tmp_path, make_model("z = Add(x, b)", {"x": X[:, :3]}, {"b": B}, "z"), "other.onnx")
    message = quick("edit", "other.onnx", *replay, "all.json", status=2).stderr
    assert "Step 1 of the recipe, set-weight, no longer applies" in message
    assert "b.npy has changed" in message
    assert "Step 2 of the recipe, remove, no longer applies" in message
    assert "Step 3" not in message


def test_a_dynamic_batch_and_folded_preprocessing(quick, tmp_path):
    inputs = {"x": np.zeros((1, 3, 2, 2), np.float32)}
    save_model(tmp_path, make_model("y = Reshape(x, t)", inputs, {"t": np.array([1, 12])}))
    flags = "--dynamic-batch --set-dim batch=2 --fold-preprocessing --pixel-layout nhwc --pixel-order bgr --mean 1,2,3"
    result = quick.json("edit", "model.onnx", "-o", "out.onnx", *flags.split())
    assert [step["verdict"] for step in result["passes"]] == ["passed"] * 3
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)
    (y,) = on_onnxruntime(tmp_path / "out.onnx", {"x": pixels})
    expected = ((pixels[..., ::-1] - (1, 2, 3)) / 255).transpose(0, 3, 1, 2).reshape(2, 12)
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_the_last_line_leads_with_changed_results(quick, tmp_path):
    source = save_model(tmp_path, layer_model())
    last = quick("edit", source, "-o", tmp_path / "out.onnx", "--remove", "y").stdout.split("Wrote")[-1]
    assert "with changed results" in " ".join(last.split()).partition("passed")[0]


def test_a_nodes_name_may_look_like_a_setting(quick, tmp_path):
    model = make_model("y = Softmax(x)", {"x": X})
    model.graph.node[0].name = "head.k=3/Softmax"
    save_model(tmp_path, model)
    quick.json("edit", "model.onnx", "-o", "out.onnx", "--set-attribute", "head.k=3/Softmax.axis=0")
    assert onnx.load("out.onnx").graph.node[0].attribute == [onnx.helper.make_attribute("axis", 0)]
