"""The operators of ONNX Runtime's quantizers, with it as the oracle."""

import ml_dtypes
import numpy as np
import pytest

from support.microsoft import with_explicit_defaults
from support.models import assert_same, ints, make_model, node_text, noise, on_gpu, on_numpy, on_onnxruntime


def levels(dtype, *shape, seed=0):
    """Random integers of 7 bits at most, because ONNX Runtime's sums of 8-bit pairs saturate on some processors."""
    limits = ml_dtypes.iinfo(dtype)
    low = max(limits.min, -63)
    high = min(limits.max, 127 if limits.min == 0 else 63)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, endpoint=True).astype(dtype)


def scale(value):
    return np.array(value, np.float32)


def check(device, op, operands, values, outputs="y", fallback=False, **attributes):
    """Holds both backends to ONNX Runtime's results. The first value is the model's input."""
    first, *weights = values.items()
    inputs = dict([first])
    body = node_text(f"com.microsoft.{op}", operands, outputs, **attributes)
    model = make_model(body, inputs, dict(weights), outputs)
    expected = on_onnxruntime(model, inputs)
    assert_same(on_numpy(model, inputs), expected)
    explicit = with_explicit_defaults(model)
    assert_same(on_numpy(explicit, inputs), expected)
    assert_same(on_gpu(model, inputs, device, fallback), expected)
    assert_same(on_gpu(explicit, inputs, device, fallback), expected)


UNARY = "x, xs, xz, ys, yz"
BINARY = "x, xs, xz, b, bs, bz, ys, yz"
WINDOW = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Add", BINARY, {}),
        ("Mul", BINARY, {}),
        ("Sigmoid", UNARY, {}),
        ("LeakyRelu", UNARY, {"alpha": 0.3}),
        ("GlobalAveragePool", UNARY, {}),
        ("GlobalAveragePool", UNARY, {"channels_last": 1}),
        ("AveragePool", UNARY, WINDOW),
        ("AveragePool", UNARY, WINDOW | {"count_include_pad": 1, "channels_last": 1}),
        ("Softmax", "x, xs, xz, fine, lowest", {"opset": 13, "axis": 1}),
        ("Softmax", "x, xs, xz, fine, lowest", {"opset": 11, "axis": 2}),
        ("Softmax", UNARY, {"opset": 13}),
        ("Concat", "ys, yz, x, xs, xz, b, bs, bz", {"axis": -4}),
        ("Where", f"condition, {BINARY}", {}),
    ],
)
def test_static_operators(device, op, operands, attributes, dtype):
    values = {"x": levels(dtype, 2, 3, 6, 5), "b": levels(dtype, 1, 3, 6, 5), "condition": noise(6, 1) > 0}
    values |= {"xs": scale(0.0317), "bs": scale(0.0171), "ys": scale(0.0233), "fine": scale(1 / 256)}
    values |= {
        name: np.array(zero, dtype)
        for name, zero in {"xz": 31, "bz": 12, "yz": 47, "lowest": np.iinfo(dtype).min}.items()
    }
    check(device, f"QLinear{op}", operands, values, **attributes)


def test_a_zero_point_that_is_left_out_is_zero(device):
    values = {"x": levels(np.int8, 4, 5), "s": scale(0.0317), "z": np.array(0, np.int8)}
    inputs = {"x": values.pop("x")}
    # ONNX Runtime cannot load the short form that its schema allows.
    short = make_model('y = com.microsoft.QLinearMul(x, s, "", x, s, "", s)', inputs, values)
    full = make_model("y = com.microsoft.QLinearMul(x, s, z, x, s, z, s, z)", inputs, values)
    assert_same(on_numpy(short, inputs), on_onnxruntime(full, inputs))
    assert_same(on_gpu(short, inputs, device), on_onnxruntime(full, inputs))


@pytest.mark.parametrize(
    ("op", "operands", "x", "attributes"),
    [
        ("QGemm", "x, xs, xz, w, ws, wz, c, ys, yz", levels(np.uint8, 5, 6), {"transB": 1, "alpha": 0.7}),
        ("QGemm", "x, xs, xz, w, ys, z", levels(np.uint8, 6, 5), {"transA": 1}),
        ("MatMulIntegerToFloat", "x, w, xs, ws, xz, wz, bias", levels(np.uint8, 2, 5, 6), {}),
        ("MatMulIntegerToFloat", "x, w, xs, ys", levels(np.uint8, 5, 6), {}),
        ("DynamicQuantizeMatMul", "x, w, ws, wz, bias", noise(2, 5, 6), {}),
        ("DynamicQuantizeMatMul", "x, w, ys", noise(5, 6), {}),
        ("QAttention", "x, w, bias, xs, ws, lengths, xz, wz", levels(np.uint8, 2, 5, 6), {"num_heads": 1}),
        ("QuantizeLinear", "x, ws, wide", noise(6, 5) * 50, {"axis": 0}),
        ("DequantizeLinear", "x, ws, wide", levels(np.int16, 5, 6), {}),
    ],
)
def test_matmuls_and_conversions(device, op, operands, x, attributes):
    values = {
        "x": x,
        "xs": scale(0.0317),
        "xz": np.array(31, np.uint8),
        "ys": scale(0.0533),
        "yz": np.array(120, np.uint8),
    }
    values |= {
        "w": levels(np.int8, 6, 6),
        "ws": np.abs(noise(6)) / 50,
        "wz": levels(np.int8, 6),
        "z": np.array(3, np.int8),
    }
    values |= {"c": levels(np.int32, 6) * 9, "bias": noise(6), "wide": levels(np.int16, 6), "lengths": np.int32([5, 3])}
    check(device, op, operands, values, **attributes)


def test_embeddings_with_their_norm(device):
    values = {"ids": np.int32([[3, 0, 6], [1, 1, 5]]), "mask": np.int32([[1, 1, 0], [1, 0, 0]])}
    shapes = {"words": (7, 8), "places": (5, 8), "kinds": (2, 8), "gamma": (8,), "beta": (8,)}
    for index, (name, shape) in enumerate(shapes.items()):
        values |= {
            name: levels(np.uint8, *shape, seed=index),
            f"s{index}": scale(0.01 + index / 70),
            f"z{index}": np.array(40 + index, np.uint8),
        }
    operands = f"ids, mask, {', '.join(shapes)}, mask, s0, s1, s2, s3, s4, z0, z1, z2, z3, z4"
    check(device, "QEmbedLayerNormalization", operands, values, "y, lengths")


@pytest.mark.parametrize("parameters", [(2,), (2, 20)], ids=["per tensor", "per channel"])
def test_dynamic_lstm_quantizes_its_state_at_every_step(device, parameters):
    values = {"x": noise(4, 1, 3), "w": levels(np.int8, 2, 3, 20), "r": levels(np.int8, 2, 5, 20), "b": noise(2, 40)}
    values |= {"s": np.abs(noise(*parameters)) / 40, "z": np.zeros(parameters, np.int8)}
    operands = 'x, w, r, b, "", "", "", "", s, z, s, z'
    options = {"hidden_size": 5, "direction": "bidirectional"}
    check(device, "DynamicQuantizeLSTM", operands, values, "y, h, c", fallback=True, **options)


@pytest.mark.parametrize("operands", ["table, at, s", "table, at, s, z"])
@pytest.mark.parametrize(
    ("dtype", "width", "zeros", "attributes"),
    [
        (ml_dtypes.int4, 48, 3, {}),
        (ml_dtypes.uint4, 48, 3, {"gather_axis": 1}),
        (np.uint8, 24, 2, {"bits": 4}),
        (np.uint8, 48, 3, {"bits": 8}),
    ],
)
def test_gathering_from_blocks(device, dtype, width, zeros, attributes, operands):
    values = {
        "at": ints([4, 0, -1], [2, 2, 1]),
        "table": levels(dtype, 5, width),
        "s": noise(5, 3),
        "z": levels(dtype, 5, zeros),
    }
    check(device, "GatherBlockQuantized", operands, values, fallback=True, block_size=16, **attributes)
