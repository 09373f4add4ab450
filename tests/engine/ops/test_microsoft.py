"""ONNX Runtime's own operators, with it as the oracle."""

import numpy as np
import pytest

from support.models import assert_same, make_model, node_text, noise, on_gpu, on_numpy, on_onnxruntime


def packed(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def int32(*values):
    return np.array(values, np.int32)


X, CONV = {"x": noise(2, 5, 8)}, ({"x": noise(1, 3, 6, 7)}, {"w": noise(4, 3, 3, 3), "b": noise(4)})
NORM = {"skip": noise(2, 5, 8, seed=1), "gamma": noise(8)}
QKV = {"w": noise(8, 24) / 3, "b": noise(24)}
CASES = {
    "FusedConv": (*CONV, {"activation": "Relu", "pads": [1, 0, 1, 2]}),
    "FusedConv clip": (*CONV, {"activation": "Clip", "activation_params": [-0.5, 2.0]}),
    "FusedConv residual": (
        CONV[0],
        {**CONV[1], "z": noise(1, 4, 4, 5)},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ),
    "FusedGemm": (
        {"a": noise(5, 8)},
        {"b": noise(3, 8), "c": noise(3)},
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    "FusedMatMul": (X, {"b": noise(2, 3, 8)}, {"transB": 1, "alpha": 0.5}),
    "FusedMatMul batch": ({"a": noise(4, 2, 3)}, {"b": noise(2, 4, 5)}, {"transA": 1, "transBatchA": 1}),
    "Gelu": (X, {}, {}),
    "BiasGelu": (X, {"b": noise(8)}, {}),
    "FastGelu": (X, {"b": noise(8)}, {}),
    "QuickGelu": (X, {}, {"alpha": 1.3}),
    "SkipLayerNormalization": (X, {**NORM, "beta": noise(8, seed=2), "bias": noise(8, seed=3)}, {"epsilon": 1e-5}),
    "SkipSimplifiedLayerNormalization": (X, {**NORM, "bias": noise(8, seed=3)}, {"epsilon": 1e-5}),
    "Attention": (X, QKV, {"num_heads": 2}),
    "Attention causal": (X, QKV, {"num_heads": 2, "unidirectional": 1, "scale": 0.3}),
    "Attention sizes": (X, {"w": noise(8, 20), "b": noise(20)}, {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 12]}),
    "Attention lengths": (X, {**QKV, "mask": int32(5, 3)}, {"num_heads": 2}),
    "Attention ends and starts": (X, {**QKV, "mask": int32(5, 4, 1, 2)}, {"num_heads": 2}),
    "Attention mask": (X, {**QKV, "mask": int32([1, 1, 0, 1, 0], [1, 0, 0, 0, 0])}, {"num_heads": 4}),
    "Attention mask per query": (X, {**QKV, "mask": np.tile(np.tri(5, dtype=np.int32), (2, 1, 1))}, {"num_heads": 4}),
    "MatMulNBits": (
        {"a": noise(2, 5, 40)},
        {"b": packed(6, 3, 8), "s": noise(18)},
        {"K": 40, "N": 6, "block_size": 16, "bits": 4},
    ),
    "MatMulNBits zeros": (
        {"a": noise(1, 48)},
        {"b": packed(6, 3, 8), "s": noise(6, 3), "z": packed(6, 2)},
        {"K": 48, "N": 6, "block_size": 16, "bits": 4},
    ),
    "MatMulNBits bytes": (
        {"a": noise(9, 32)},
        {"b": packed(5, 2, 16), "s": noise(5, 2) / 50},
        {"K": 32, "N": 5, "block_size": 16, "bits": 8},
    ),
}


def check(device, body, inputs, weights, outputs):
    model = make_model(body, inputs, weights, outputs)
    expected = on_onnxruntime(model, inputs)
    assert_same(on_numpy(model, inputs), expected)
    assert_same(on_gpu(model, inputs, device), expected)


@pytest.mark.parametrize("name", CASES)
def test_operator(device, name):
    inputs, weights, attributes = CASES[name]
    body = node_text(f"com.microsoft.{name.split()[0]}", ", ".join([*inputs, *weights]), **attributes)
    check(device, body, inputs, weights, "y")


def test_attention_with_a_past(device):
    inputs = {**X, "past": noise(2, 2, 2, 3, 4), "added": noise(1, 2, 5, 5)}
    body = (
        'y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past) '
        'z = com.microsoft.Attention<num_heads=2>(x, w, b, "", "", added)'
    )
    check(device, body, inputs, QKV, "y, present, z")


def test_the_norms_other_outputs(device):
    body = (
        'y, "", "", total = com.microsoft.SkipLayerNormalization(x, skip, gamma) '
        "z = SimplifiedLayerNormalization<epsilon=0.001>(x, gamma)"
    )
    check(device, body, X, NORM, "y, total, z")
