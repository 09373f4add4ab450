"""Files for the tests of accuracy requirements."""

import numpy as np

from support.models import make_model, save_model

# Rounding to whole numbers leaves the first sample as it is, and turns the second's [0.4, 3] into [0, 3].
COSINE = (1 + 3 / np.hypot(0.4, 3)) / 2


def rounding_pair(tmp_path):
    """Saves a model and one that rounds its result, with two samples on which their mean cosine is COSINE."""
    inputs = {"x": np.zeros((1, 2), np.float32)}
    old = make_model("y = Relu(x)", inputs)
    body = "r = Relu(x) q = QuantizeLinear(r, s, z) y = DequantizeLinear(q, s, z)"
    new = make_model(body, inputs, {"s": np.float32(1), "z": np.uint8(0)})
    samples = tmp_path / "samples"
    samples.mkdir()
    np.savez(samples / "exact.npz", x=np.float32([[1, 2]]))
    np.savez(samples / "rounded.npz", x=np.float32([[0.4, 3]]))
    return save_model(tmp_path, old, "old.onnx"), save_model(tmp_path, new, "new.onnx"), samples
