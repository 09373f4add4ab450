"""A rounding to float16 happens on the GPU exactly as in NumPy, whatever the driver's compiler makes of it."""

import numpy as np
import pytest

from onnxscope.engine.backends.wgpu.session import WgpuSession
from support.models import floats, make_model, on_numpy
from support.passes import apply, ops_of


def edge_values():
    """Every float16, the ties between neighbours, the float32 values beside those ties, and what is out of range."""
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact + np.append(exact[1:], np.float32(65536))) / 2
    beside = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    positive = np.concatenate([exact, ties, *beside, floats(70000, 3e38, 1e-30, np.inf, np.nan)])
    return np.concatenate([positive, -positive])


X = edge_values()
ONE = {"one": floats(1)}


def in_float16(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float16)


def on_gpu_after(passes, model, inputs, device):
    """Without shader-f16 the nodes run on the CPU, and must round there."""
    step = apply(model, *passes)
    (result,) = WgpuSession(step.program, device, fallback=not device.capabilities.float16).run(list(inputs.values()))
    return result, ops_of(step)


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    numbers = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))


@pytest.mark.parametrize("passes", [(), ("fuse-elementwise",)])
@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("y = Cast<to=10>(x)", np.float16),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", np.float32),
        ("m = Mul(x, one) h = Cast<to=10>(m) n = Neg(h) f = Cast<to=1>(n) y = Neg(f)", np.float32),
        ("m = Mul(x, one) y = Cast<to=10>(m)", np.float16),
    ],
)
def test_casts_round_to_the_nearest_even(device, passes, body, dtype):
    got, _ = on_gpu_after(passes, make_model(body, {"x": X}, ONE), {"x": X}, device)
    assert_identical(got, in_float16(X).astype(dtype))


def test_each_step_of_a_float16_chain_rounds(device):
    inputs = {"x": np.array([2048, 300, 1e-4, 1], np.float16), "b": np.array([1, 300, 1e-4, 2**-11], np.float16)}
    for body in ("s = Add(x, b) y = Sub(s, x)", "m = Mul(x, b) y = Div(m, b)"):
        model = make_model(body, inputs)
        got, ops = on_gpu_after(["fuse-elementwise"], model, inputs, device)
        assert ops == ["Elementwise"]
        np.testing.assert_array_equal(got, on_numpy(model, inputs)[0])


def test_an_epilogue_rounds_its_result(device):
    a = np.array([[2048, 1], [2048, 3], [65504, 16], [65504, 15], [2**-24, 0], [3 * 2**-24, 0]], np.float16)
    weights = {"w": np.array([[1, 0.5], [1, 0.5]], np.float16), "bias": np.zeros(2, np.float16)}
    model = make_model("m = MatMul(a, w) s = Add(m, bias) y = Relu(s)", {"a": a}, weights)
    got, ops = on_gpu_after(["gemm-to-fc"], model, {"a": a}, device)
    assert ops == ["FullyConnected"]
    assert_identical(got, in_float16(a.astype(np.float32) @ weights["w"].astype(np.float32)))


def test_a_round_trip_after_a_layer_stays_out_of_its_epilogue(device):
    inputs = {"a": floats(2049, 70000, 0.1).reshape(3, 1)}
    body = "m = MatMul(a, w) h = Cast<to=10>(m) f = Cast<to=1>(h) y = Relu(f)"
    model = make_model(body, inputs, {"w": np.ones((1, 2), np.float32)})
    got, _ = on_gpu_after(["propagate-casts", "gemm-to-fc", "fuse-elementwise"], model, inputs, device)
    assert_identical(got[:, 0], floats(2048, np.inf, 0.0999755859375))


def test_a_quotient_is_rounded_before_it_is_quantized(device):
    x = np.arange(0x4000, 0x5C00, dtype=np.uint16).view(np.float16)
    model = make_model("y = QuantizeLinear(x, s)", {"x": x}, {"s": np.array(1.3, np.float16)}, opset=21)
    got, _ = on_gpu_after([], model, {"x": x}, device)
    np.testing.assert_array_equal(got, np.rint(x / np.float16(1.3)).astype(np.uint8))


def test_a_round_trip_through_bfloat16_rounds_on_the_cpu(device):
    inputs = {"x": floats(257, 259, 0.1)}
    model = make_model("h = Cast<to=16>(x) f = Cast<to=1>(h) y = Abs(f)", inputs)
    (got,) = WgpuSession(apply(model, "fuse-elementwise").program, device).run([inputs["x"]])
    assert_identical(got, floats(256, 260, 0.10009765625))
