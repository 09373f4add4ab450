"""Edits as steps: their verdicts, and what follows them."""

import numpy as np
import pytest

from onnxscope.engine import InputOptions, RunOptions
from onnxscope.engine.records.errors import UsageError
from support.edits import B, W, X, exported, opened, shapes_of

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


def test_an_edit_after_engine_passes_reaches_a_standard_export(tmp_path):
    document = opened(tmp_path)
    document.optimize(verify=False)
    document.apply("rename", old=("x", "y"), new=("data", "scores"))
    document.set_inputs(arrays={"data": X})
    report = document.export(tmp_path / "out.onnx")
    assert report.verification.verdict == "passed"
    assert report.verification.judges == ("numpy", "onnxruntime")
    assert not report.verification.generated_inputs
