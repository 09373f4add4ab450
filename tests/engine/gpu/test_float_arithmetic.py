"""Results that WGSL leaves to the driver: quotients, roots, large angles, overflow, infinity and NaN."""

import numpy as np
import pytest

from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.shaders import Shader
from support.models import assert_same, floats, make_model, noise, on_gpu, on_onnxruntime
from support.passes import apply, ops_of

EDGES = floats(0, 1e-45, 1e-40, 1.2e-38, 0.5, 1, 3, 1e38, 3.4e38, np.inf, np.nan)
EDGES = np.concatenate([EDGES, -EDGES])
# As a card divides, and then up to 40 units in the last place off, which is far worse than WGSL allows.
IMPRECISE = {
    "{ return a / b; }": "{ return a * opaque(1.0 / b) * (1.0 + f32(i32(bitcast<u32>(a) % 41u) - 20) * 0x1p-23f); }",
    "{ return sqrt(x); }": "{ return sqrt(x) * (1.0 + f32(i32(bitcast<u32>(x) % 41u) - 20) * 0x1p-23f); }",
}


def any_floats(count, seed):
    """Floats of every size and sign, from random bits."""
    bits = np.random.default_rng(seed).integers(0, 2**32, count, np.uint32)
    return np.where(np.isnan(bits.view(np.float32)), np.float32(1), bits.view(np.float32))


def run_each(device, ops, x):
    body = " ".join(f"{op.lower()} = {op}(x)" for op in ops)
    return on_gpu(make_model(body, {"x": x}, outputs=", ".join(ops).lower()), {"x": x}, device)


@pytest.fixture(params=["own", "imprecise"])
def dividing_device(request, adapter, devices, monkeypatch):
    """The adapter as it is, and with a division and a square root that are deliberately wrong."""
    if request.param == "own":
        return devices["full"]
    render = Shader.source

    def source(shader):
        text = render(shader)
        for precise, imprecise in IMPRECISE.items():
            assert text.count(precise) == 1
            text = text.replace(precise, imprecise)
        return text

    device = Device(adapter)
    monkeypatch.setattr(Shader, "source", source)
    return device


@np.errstate(all="ignore")
def test_quotients_and_roots_are_correctly_rounded(dividing_device):
    whole = np.arange(1, 4097, dtype=np.float32)
    a = np.concatenate([any_floats(100_000, 0), whole, 7 * whole, whole * whole, np.repeat(EDGES, EDGES.size)])
    b = np.concatenate([any_floats(100_000, 1), whole, whole, whole, np.tile(EDGES, EDGES.size)])
    inputs = {"a": a, "b": b}
    model = make_model("q = Div(a, b) r = Reciprocal(a) s = Sqrt(a)", inputs, outputs="q, r, s")
    for got, want in zip(on_gpu(model, inputs, dividing_device), (a / b, 1 / a, np.sqrt(a)), strict=True):
        is_subnormal = np.abs(want) < np.finfo(np.float32).tiny
        np.testing.assert_array_equal(got[~is_subnormal], want[~is_subnormal])
        np.testing.assert_array_max_ulp(got[is_subnormal], want[is_subnormal], 1)


def test_quantization_rounds_ties_as_onnx_runtime_does(dividing_device):
    scales = np.abs(noise(50)) + np.float32(0.01)
    ties = (np.arange(-130, 130, dtype=np.float32)[:, None] + np.float32(0.5)) * scales
    inputs = {"x": np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])}
    weights = {"s": scales, "z": np.zeros(50, np.int8)}
    model = make_model("y = QuantizeLinear(x, s, z)", inputs, weights)
    assert_same(on_gpu(model, inputs, dividing_device), on_onnxruntime(model, inputs))


@np.errstate(all="ignore")
def test_angles_of_any_size(devices):
    near_zeros = (np.arange(1, 2000) * np.pi / 2).astype(np.float32)
    x = np.concatenate([any_floats(20_000, 2), noise(5000), 1e5 * noise(5000), near_zeros, EDGES])
    functions = {"Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Atan": np.arctan, "Asin": np.arcsin, "Acos": np.arccos}
    for got, function in zip(run_each(devices["full"], functions, x), functions.values(), strict=True):
        np.testing.assert_allclose(got, function(x.astype(np.float64)), rtol=1e-6, atol=2e-38)


@np.errstate(all="ignore")
def test_logarithms_and_exponentials_up_to_their_overflow(devices):
    near_overflow = np.linspace(87, 90, 301, dtype=np.float32)
    x = np.concatenate([any_floats(5000, 3), 1 + noise(500) / 1e4, 20 * noise(500), near_overflow, EDGES])
    x = np.concatenate([x, -x])
    functions = {"Log": np.log, "Exp": np.exp, "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh}
    for got, function in zip(run_each(devices["full"], functions, x), functions.values(), strict=True):
        np.testing.assert_allclose(got, function(x.astype(np.float64)).astype(np.float32), rtol=3e-5, atol=2e-38)


@np.errstate(all="ignore")
def test_powers(devices):
    def power(x, y):
        inputs = {"x": x[:, None], "e": y}
        return on_gpu(make_model("y = Pow(x, e)", inputs), inputs, devices["full"])[0]

    whole = np.arange(-10, 11, dtype=np.float32)
    exponents = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(power(whole, exponents), whole[:, None] ** exponents)
    bases = floats(0, 1e-30, 0.9999, 1.0001, 2, 10, 1e30, np.inf)
    exponents = floats(-np.inf, -1e4, -2.5, -1, 0.5, 1.5, 38, 39, 127.9, 128, 1e4, np.inf)
    np.testing.assert_allclose(power(bases, exponents), bases[:, None] ** exponents, rtol=3e-5, atol=2e-38)


def test_a_value_is_compared_with_itself(devices):
    inputs = {"x": floats(1, np.inf, np.nan, 0)}
    model = make_model("e = Equal(x, x) d = Sub(x, x) q = Div(x, x) b = Cast<to=9>(x)", inputs, outputs="e, d, q, b")
    assert_same(on_gpu(model, inputs, devices["full"]), on_onnxruntime(model, inputs))


def test_a_fused_chain_keeps_the_order_of_its_steps(devices):
    """Adding and subtracting 1.5 · 2²³ rounds to a whole number, unless the compiler cancels the two."""
    inputs = {"x": 10 * noise(64)}
    model = make_model("s = Add(x, big) y = Sub(s, big)", inputs, {"big": floats(1.5 * 2**23)})
    step = apply(model, "fuse-elementwise")
    assert ops_of(step) == ["Elementwise"]
    (got,) = WgpuSession(step.program, devices["full"], fallback=False).run([inputs["x"]])
    np.testing.assert_array_equal(got, np.rint(inputs["x"]))


def test_masked_scores_get_no_weight(device):
    x = noise(3, 70)
    x[0, ::2] = -np.inf
    x[1, 1:] = np.finfo(np.float32).min
    x[2] = np.finfo(np.float32).min
    model = make_model("y = Softmax(x) z = LogSoftmax(x)", {"x": x}, outputs="y, z")
    weights, logarithms = on_gpu(model, {"x": x}, device)
    assert_same([weights, logarithms], on_onnxruntime(model, {"x": x}))
    assert not weights[0, ::2].any()
