"""Saving a model as it is makes its file no larger."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model

X = {"v0": noise(100)}


def assert_no_larger(folder, model):
    report = Document(save_model(folder, model)).export(folder / "out.onnx", verify=False)
    assert report.size_bytes <= report.source_size_bytes + 100
    assert_same(on_onnxruntime(folder / "out.onnx", X), on_onnxruntime(model, X))


def test_many_small_weights(tmp_path):
    body = " ".join(f"v{at + 1} = Add(v{at}, w{at})" for at in range(50))
    assert_no_larger(tmp_path, make_model(body, X, {f"w{at}": noise(1, seed=at) for at in range(50)}, "v50"))


@pytest.mark.parametrize("kind", [onnx.TensorProto.INT32, onnx.TensorProto.INT64])
def test_integers_that_are_stored_as_varints(tmp_path, kind):
    model = make_model("y = Gather(v0, picks)", X, outputs="float[3000] y")
    model.graph.initializer.append(onnx.helper.make_tensor("picks", kind, [3000], np.arange(3000) % 100 - 1))
    assert_no_larger(tmp_path, model)
