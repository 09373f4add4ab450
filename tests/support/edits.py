"""Edits small models, and holds what is written against ONNX's checker and ONNX Runtime."""

import onnx

from onnxscope.engine import Document
from support.models import make_model, noise, on_onnxruntime, save_model

X = noise(2, 4)
W = noise(4, 3, seed=1)
B = noise(3, seed=2)


def layer_model():
    """y = Relu(x @ w + b) and z = -y, with a dynamic batch. Each node is named after its result."""
    body = "m = MatMul(x, w) a = Add(m, b) y = Relu(a) z = Neg(y)"
    return make_model(body, {"x": X}, {"w": W, "b": B}, outputs="y, z", shapes={"x": ("n", 4)})


def opened(folder, model=None):
    return Document(save_model(folder, model or layer_model()))


def exported(document, folder, inputs, verify=False):
    """Writes the latest step. Returns the file's model, and its outputs on ONNX Runtime by name."""
    report = document.export(folder / "edited.onnx", verify=verify)
    assert report.written, report.verification
    model = onnx.load(report.path)
    onnx.checker.check_model(model, full_check=True)
    return model, dict(zip((each.name for each in model.graph.output), on_onnxruntime(model, inputs), strict=True))


def shapes_of(values):
    """The declared shapes of a graph's inputs or outputs, by name."""
    return {
        each.name: tuple(dim.dim_param or dim.dim_value or None for dim in each.type.tensor_type.shape.dim)
        for each in values
    }
