"""A small model, saved in different ways and checked after it is read back."""

import onnx

from onnxscope.engine import Document, RunOptions
from support.models import assert_same, make_model, noise

NUMPY = RunOptions(backend="numpy")
X = {"x": noise(2, 40)}
WEIGHTS = {"w": noise(40, 40), "b": noise(40, 40, seed=1)}


def two_matmuls():
    return make_model("t = MatMul(x, w) y = MatMul(t, b)", X, WEIGHTS)


def save_external(folder, model=None):
    folder.mkdir(exist_ok=True)
    onnx.save(
        model or two_matmuls(), folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    return folder / "model.onnx"


def assert_runs_right(path):
    document = Document(path)
    document.set_inputs(arrays=X)
    assert_same(list(document.run(NUMPY).values()), [X["x"] @ WEIGHTS["w"] @ WEIGHTS["b"]], 1e-3)
