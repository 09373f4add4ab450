"""Standard operators on extreme values, empty tensors and odd attributes, with ONNX Runtime as the oracle."""

import numpy as np
import pytest

from onnxscope.engine import ModelError
from onnxscope.engine.ops.arithmetic import erf
from support.models import assert_same, floats, ints, make_model, noise, on_gpu, on_numpy, on_onnxruntime

MAGNITUDES = floats(0, 1e-10, 4, 6, 20, 100, 1e4, 1e9, 1e20, 3e38, np.inf)
EXTREMES = np.concatenate([-MAGNITUDES, MAGNITUDES, floats(np.nan)])
ACTIVATIONS = [
    *("Celu", "Clip", "Elu", "Erf", "Gelu", 'Gelu<approximate="tanh">', "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Mish", "Relu", "Selu", "Shrink", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
    *("com.microsoft.FastGelu", "com.microsoft.Gelu", "com.microsoft.QuickGelu"),
]


def check(device, body, inputs, weights=None):
    model = make_model(body, inputs, weights, opset=21)
    expected = on_onnxruntime(model, inputs)
    assert_same(on_numpy(model, inputs), expected, tolerance=1e-5)
    assert_same(on_gpu(model, inputs, device, fallback=True), expected, tolerance=1e-5)


@pytest.mark.parametrize("op", ACTIVATIONS)
def test_an_activation_at_extreme_magnitudes(device, op):
    check(device, f"y = {op}(x)", {"x": EXTREMES})


def test_erf_rises_to_exactly_one_and_stays_there():
    x = np.linspace(3, 7, 4001, dtype=np.float32)
    assert np.all(np.diff(erf(x)) >= 0)
    assert np.all(erf(-x[x > 4.5]) == -1)


@pytest.mark.parametrize(
    ("body", "x", "weights"),
    [
        ("y = Clip(x, low)", floats(0, np.inf, np.nan), {"low": floats(1)[0]}),
        ('y = Clip(x, "", high)', floats(-np.inf, 2), {"high": floats(1)[0]}),
        ("y = Clip(x, low, high)", floats(0, 2, 5), {"low": floats(3)[0], "high": floats(1)[0]}),
        ("y = Clip(x, low)", ints(-5, 2**62 + 1), {"low": np.array(-1)}),
        ("y = Div(x, b)", ints(7, -7, 7, -7, 2**62 + 1), {"b": ints(2, 2, -2, -2, 3)}),
        ("y = Mod(x, b)", ints(7, -7, 7, -7), {"b": ints(2, 2, -2, -2)}),
        ("y = Mod<fmod=1>(x, b)", ints(7, -7, 7, -7), {"b": ints(2, 2, -2, -2)}),
        ("y = Max(x, b)", floats(np.nan, 1), {"b": floats(1, np.nan)}),
        ("y = Cast<to=8>(x)", floats(1, 0.1, 1e-5, 1e10, 123456789, -0.0, np.nan, -np.inf), {}),
        ("y = Cast<to=8>(x)", np.array([1 / 3, 100]), {}),
        ("y = Cast<to=8>(x)", ints(-3, 2**60), {}),
        ("y = Cast<to=1>(x)", np.array(["1e3", " 2", "-INF"], object), {}),
        ("y = ReduceMean(x, last)", noise(2, 0), {"last": ints(-1)}),
        ("y = ReduceMean(x, last)", noise(2, 0, dtype=np.int64), {"last": ints(-1)}),
        ("y = ReduceMax(x, last)", noise(2, 0), {"last": ints(-1)}),
        ("y = ReduceL2(x)", np.array([50000, 50000], np.int32), {}),
        ("y = Compress(x, c)", noise(3), {"c": np.array([True, False, True, False, True])}),
        ("v, y = TopK(x, k)", floats(1, 2, 1, 2, 2, 1), {"k": ints(4)}),
        ("y = QuantizeLinear(x, s, z)", floats(0.5, np.inf, -1e20, np.nan), {"s": floats(1)[0], "z": np.int8(3)}),
        ('y = Resize<mode="linear">(x, "", s)', noise(1, 1, 4, 5), {"s": floats(1, 1, 1.1, 1.1)}),
        ('y = Resize<mode="linear">(x, "", s)', noise(1, 1, 4, 5), {"s": floats(1, 1, 1.1, 2)}),
    ],
)
def test_an_edge_case(device, body, x, weights):
    check(device, body, {"x": x}, {name: np.asarray(each) for name, each in weights.items()})


@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod=1>"])
def test_both_backends_give_zero_for_an_integer_divided_by_zero(device, op):
    inputs = {"a": np.array([7, -7], np.int32), "b": np.zeros(2, np.int32)}
    model = make_model(f"y = {op}(a, b)", inputs)
    assert_same(on_numpy(model, inputs), [inputs["b"]])
    assert_same(on_gpu(model, inputs, device), [inputs["b"]])


def test_a_string_that_is_no_number_is_the_inputs_fault():
    inputs = {"x": np.array(["abc"], object)}
    with pytest.raises(ModelError, match="'abc' is not a number"):
        on_numpy(make_model("y = Cast<to=9>(x)", inputs), inputs)
