"""QDQ models run as integer kernels, and give what ONNX Runtime gives for their float definition."""

import numpy as np
import pytest

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.qdq import runnable
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.ops.interpreter import Interpreter
from support.models import floats, ints, make_model, noise, on_onnxruntime, to_program
from support.passes import apply

STEP = 0.05


def pair(source, result, parameters="s, z"):
    return f"{result}_q = QuantizeLinear({source}, {parameters}) {result} = DequantizeLinear({result}_q, {parameters})"


def constants(shape=(8, 8), axis=0, dtype=np.uint8, weight_type=np.int8):
    """A weight with a scale and a zero point for each channel, its bias, and two sets of activation parameters."""
    channels = shape[axis]
    middle = 128 if weight_type == np.uint8 else 0
    w_scale = (1 + np.arange(channels, dtype=np.float32)) / np.float32(200 * channels)
    return {
        "w": np.clip(noise(*shape) * 40 + middle, middle - 127, middle + 127).astype(weight_type),
        "ws": w_scale,
        "wz": (np.arange(channels) % 3 + middle).astype(weight_type),
        "b": (noise(channels) * 4000).astype(np.int32),
        "bs": w_scale * np.float32(STEP),
        "s": np.float32(STEP),
        "z": dtype(100 if dtype == np.uint8 else -20),
        "t": np.float32(0.03),
        "u": dtype(7),
    }


def operands(axis=0):
    return f"{pair('x', 'a')} f = DequantizeLinear<axis={axis}>(w, ws, wz) c = DequantizeLinear<axis=0>(b, bs)"


def run(device, body, x, weights, *passes):
    """Checks the GPU, and the fused calls' NumPy forms, against ONNX Runtime. Returns the kernels that ran."""
    model = make_model(body, {"x": x}, weights, opset=21)
    (expected,) = on_onnxruntime(model, {"x": x})
    assert len(np.unique(expected)) > 10
    program = apply(model, *passes).program
    trace = Trace(detailed=True)
    on_gpu = WgpuSession(program, device, fallback=False).run([x], trace=trace)
    for (actual,) in (on_gpu, Interpreter().run(runnable(program), [x])):
        assert actual.dtype == expected.dtype
        assert actual.shape == expected.shape
        # A sum that lies on a tie may round either way.
        difference = np.abs(actual - expected)
        assert difference.max() < 1.01 * STEP
        assert (difference > 1e-4).mean() < 0.01
    return trace.kernels


def operators(kernels):
    return list({kernel.name: kernel.op for kernel in kernels}.values())


@pytest.mark.parametrize(
    ("shape", "attributes", "dtype", "weight_type", "variant"),
    [
        ((8, 8, 3, 3), "pads=[1,1,1,1], strides=[2,1]", np.uint8, np.int8, "packed int8"),
        ((8, 4, 1, 1), "group=2", np.int8, np.uint8, "packed int8"),
        ((8, 1, 3, 3), "group=8, pads=[1,0,1,2]", np.uint8, np.int8, "depthwise"),
    ],
)
def test_a_conv_takes_in_its_conversions_and_its_relu(device, shape, attributes, dtype, weight_type, variant):
    body = f"{operands()} v = Conv<{attributes}>(a, f, c) r = Relu(v) {pair('r', 'y', 't, u')}"
    kernels = run(device, body, noise(2, 8, 7, 5), constants(shape, 0, dtype, weight_type))
    assert operators(kernels) == ["QuantizeLinear", "IntegerConv", "DequantizeLinear"]
    (layer,) = (kernel for kernel in kernels if variant in kernel.variant)
    assert layer.nodes[0] == "v"
    assert set(layer.nodes) == {"v", "r", "y_q", "a", "f"}


def test_a_fused_conv_keeps_its_residual_and_activation(device):
    body = f"{operands()} v = Conv(a, f, c) e = Add(v, x) y = LeakyRelu<alpha=0.3>(e)"
    kernels = run(device, body, noise(1, 8, 9), constants((8, 8, 1)), "fuse-conv")
    assert operators(kernels) == ["QuantizeLinear", "IntegerConv"]


@pytest.mark.parametrize(
    ("layer", "shape", "axis"),
    [("Gemm<transB=1, alpha=0.5>(a, f, c)", (6, 16), 0), ("MatMul(a, f)", (16, 6), -1), ("MatMul(a, g)", (16, 6), 1)],
)
def test_a_matmul_multiplies_integers(device, layer, shape, axis):
    """The third has a float weight that the graph itself quantizes."""
    own = "k = QuantizeLinear<axis=1>(f, ws, wz) g = DequantizeLinear<axis=1>(k, ws, wz)" if "g)" in layer else ""
    weights = constants(shape, axis)
    body = f"{operands(axis)} {own} v = {layer} {pair('v', 'y')}"
    if own:
        weights["f"] = noise(*shape) / np.float32(30)
        body = body.replace(f"f = DequantizeLinear<axis={axis}>(w, ws, wz)", "")
    kernels = run(device, body, noise(40, 16), weights)
    assert operators(kernels) == ["QuantizeLinear", "IntegerMatMul", "DequantizeLinear"]
    assert any("packed int8" in kernel.variant for kernel in kernels)


def test_attention_scores_stay_integers_through_a_transpose(device):
    body = f"{pair('x', 'a')} m = Transpose<perm=[0,2,1]>(a) {pair('m', 'k')} y = MatMul(a, k)"
    assert operators(run(device, body, noise(2, 9, 6), constants())) == ["QuantizeLinear", "Transpose", "IntegerMatMul"]


def test_a_layer_finds_the_integers_behind_a_pool(device):
    body = f"{operands()} p = MaxPool<kernel_shape=[2]>(a) y = Conv(p, f, c)"
    kernels = run(device, body, noise(1, 8, 9), constants((8, 8, 1)))
    assert operators(kernels) == ["QuantizeLinear", "MaxPool", "IntegerConv"]


def test_a_residual_sum_is_one_kernel_and_a_pool_needs_no_floats(device):
    body = f"{pair('x', 'a')} n = Neg(x) {pair('n', 'o', 't, z')} e = Add(a, o) r = Relu(e) {pair('r', 'd')}"
    body += f" p = MaxPool<kernel_shape=[2], pads=[1,0]>(d) {pair('p', 'y')}"
    kernels = run(device, body, noise(2, 3, 50) * np.float32(3), constants())
    assert [kernel.op for kernel in kernels][3:] == ["Elementwise", "MaxPool", "DequantizeLinear"]


@pytest.mark.parametrize(
    "body",
    [
        f"{operands(1)} y = Conv(a, f)",  # a scale for each input channel
        "f = DequantizeLinear<axis=0>(w, ws, wz) y = Conv(x, f)",  # only the weights are quantized
        f"{pair('x', 'a', 's, wide')} f = DequantizeLinear<axis=0>(w, ws, wz) y = Conv(a, f)",
        f"{pair('x', 'a')} m = Reshape(a, flat) {pair('m', 'y', 't, z')}",  # the Q does not undo the DQ
    ],
)
def test_other_forms_stay_in_floats(device, body):
    weights = constants((8, 8, 1)) | {"wide": np.int16(3), "flat": ints(-1)}
    kernels = run(device, body, noise(1, 8, 9), weights)
    assert not any(op.startswith("Integer") for op in operators(kernels))


def test_a_value_that_is_asked_for_is_still_computed(device):
    x = noise(5, 8)
    model = make_model(f"{operands(1)} v = MatMul(a, f) {pair('v', 'y')}", {"x": x}, constants(axis=1), "a, v, y")
    actual = WgpuSession(to_program(model), device).run([x])
    for got, want in zip(actual, on_onnxruntime(model, {"x": x}), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_sums_that_could_overflow_stay_in_floats():
    depth = 40_000
    weights = {"w": np.full((depth, 1), 255, np.uint8), "s": floats(1), "z": np.uint8(0)}
    x = np.full((1, depth), 255, np.float32)
    model = make_model(f"{pair('x', 'a')} f = DequantizeLinear(w, s, z) y = MatMul(a, f)", {"x": x}, weights)
    (y,) = Interpreter().run(runnable(to_program(model)), [x])
    assert y.item() == pytest.approx(255**2 * depth, rel=1e-3)
