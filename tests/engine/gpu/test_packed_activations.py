"""Narrow activations take their own size on the device, though neighbours then share a 32-bit word."""

import numpy as np
import pytest

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.session import WgpuSession
from support.models import assert_same, ints, make_model, noise, on_gpu, on_onnxruntime, to_program


def random_elements(dtype, *shape):
    bits = np.random.default_rng(0).integers(0, 2**16, shape)
    return bits % 2 == 0 if dtype == np.bool_ else bits.astype(dtype)


def test_an_8_bit_activation_takes_one_byte(device):
    inputs = {"x": noise(64, 64)}
    weights = {"s": np.array(0.02, np.float32), "z": np.array(3, np.int8)}
    body = "q = QuantizeLinear(x, s, z) t = Transpose(q) y = DequantizeLinear(t, s, z) b = Less(x, s)"
    model = make_model(body, inputs, weights, "y, t, b")
    trace = Trace(True)
    outputs = WgpuSession(to_program(model), device, fallback=False).run([inputs["x"]], trace=trace)
    assert_same(outputs, on_onnxruntime(model, inputs))
    sizes = {each.tensor: each.bytes for each in trace.allocations}
    assert [sizes[name] for name in "qtby"] == [4096, 4096, 4096, 4 * 4096]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.bool_])
def test_threads_that_share_a_word_keep_each_others_elements(device, dtype):
    """Odd sizes put the edges of rows, of parts and of workgroups inside words."""
    x = random_elements(dtype, 301, 67)
    order = np.random.default_rng(1).permutation(301)
    inputs = {"x": x, "order": order[:, None], "mask": random_elements(np.bool_, 67)}
    body = """t = Transpose(x) c = Concat<axis=1>(x, x, x) g = GatherND(x, order) s = ScatterND(x, order, x)
              p = Pad(x, pads) w = Where(mask, x, g)"""
    model = make_model(body, inputs, {"pads": ints(1, 2, 0, 1)}, "t, c, g, s, p, w", opset=21)
    expected = [x.T, np.tile(x, 3), x[order], x[np.argsort(order)], np.pad(x, [(1, 0), (2, 1)])]
    expected.append(np.where(inputs["mask"], x, x[order]))
    assert_same(on_gpu(model, inputs, device), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint16])
def test_vectors_cover_sizes_that_are_no_multiple_of_four(devices, monkeypatch, dtype):
    device = devices["full"]
    if dtype == np.float16 and not device.capabilities.float16:
        pytest.skip("the adapter lacks shader-f16")
    monkeypatch.setitem(device.capabilities.choices, "map", "vectors")
    for columns in (1, 2, 5, 7):
        inputs = {"a": random_elements(np.int8, 3, columns).astype(dtype), "b": np.arange(columns).astype(dtype)}
        trace = Trace(True)
        session = WgpuSession(to_program(make_model("y = Sub(a, b)", inputs)), device, fallback=False)
        assert_same(session.run(list(inputs.values()), trace=trace), [inputs["a"] - inputs["b"]])
        assert trace.kernels[0].variant == "element-wise, vectors"
