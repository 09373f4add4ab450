"""Edits as steps: their verdicts, and what follows them."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import InputOptions, RunOptions, read_capture
from onnxscope.engine.records.errors import UsageError
from support.edits import B, W, X, exported, opened, shapes_of
from support.models import floats, ints, make_model, noise

NUMPY = RunOptions(backend="numpy")
Y = np.maximum(X @ W + B, 0)


def test_a_renamed_model_takes_the_inputs_by_either_name(tmp_path):
    document = opened(tmp_path)
    document.set_inputs(arrays={"x": X})
    document.apply("rename", old=("x", "y", "z"), new=("data", "z", "y"))
    assert document.verify().verdict == "passed"
    np.testing.assert_allclose(document.run(NUMPY)["z"], Y, atol=1e-6)

    np.savez(tmp_path / "new.npz", data=X[:1])
    document.set_inputs(InputOptions(sources=(str(tmp_path / "new.npz"),)))
    np.testing.assert_allclose(document.run(NUMPY)["y"], -Y[:1], atol=1e-6)
    np.testing.assert_allclose(document.run(NUMPY, step=0)["y"], Y[:1], atol=1e-6)

    with pytest.raises(UsageError, match=r"Its inputs are: x\. After the edits: .* Its inputs are: data"):
        document.set_inputs(arrays={"other": X})


def test_passes_follow_a_cut_and_are_checked_against_it(tmp_path):
    document = opened(tmp_path)
    document.set_inputs(arrays={"x": X})
    document.apply("cut", inputs=("m",), outputs=("y", "a"))
    steps = document.optimize()
    assert {(each.verification.verdict, each.verification.reference_step) for each in steps} == {("passed", 1)}
    np.testing.assert_allclose(document.run(NUMPY)["y"], Y, atol=1e-6)
    model, outputs = exported(document, tmp_path, {"m": X @ W}, verify=True)
    assert shapes_of(model.graph.input) == {"m": ("n", 3)}
    assert list(outputs) == ["y", "a"]
    assert [each.name for each in model.graph.initializer] == ["b"]
    np.testing.assert_allclose(outputs["y"], Y, atol=1e-6)


def test_a_step_after_edits_is_profiled_captured_and_reported(tmp_path):
    document = opened(tmp_path)
    document.edit("insert", op="Tanh", after="a", verify=False)
    document.edit("rename", old="m", new="layer", what="node", verify=False)
    document.edit("cut", inputs="a", verify=False)
    assert document.gain(NUMPY, runs=2).after.dispatches == 3
    profile = document.profile(NUMPY, runs=2)
    assert [kernel.op for kernel in profile.kernels] == ["Tanh", "Relu", "Neg"]
    document.report(tmp_path / "report.html", profile)
    document.capture(tmp_path / "run.oxs", [profile])
    assert read_capture(tmp_path / "run.oxs").latest_profile.passes == ("insert", "rename", "cut")
    assert "through step 1 (insert)" in document.verify(NUMPY).note


def test_renaming_a_weight_leaves_the_step_before_as_it_was(tmp_path):
    model = make_model("m = MatMul(x, large) y = Add(m, sparse)", {"x": X}, {"large": noise(4, 300)}, "float[2,300] y")
    values = onnx.numpy_helper.from_array(floats(5), "sparse")
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(ints(7)), [300])
    )
    document = opened(tmp_path, model)
    document.edit("rename", old="large,sparse", new="first,second", verify=False)
    for step, names in [(0, ["large", "sparse"]), (1, ["first", "second"])]:
        graph = onnx.load(document.export(tmp_path / "out.onnx", step=step, verify=False).path).graph
        assert [graph.initializer[0].name, graph.sparse_initializer[0].values.name] == names


def test_an_edit_after_engine_passes_reaches_a_standard_export(tmp_path):
    document = opened(tmp_path)
    document.optimize(verify=False)
    document.apply("rename", old=("x", "y"), new=("data", "scores"))
    document.set_inputs(arrays={"data": X})
    report = document.export(tmp_path / "out.onnx")
    assert report.verification.verdict == "passed"
    assert report.verification.judges == ("numpy", "onnxruntime")
    assert not report.verification.generated_inputs
