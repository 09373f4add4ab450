"""The kernels that detectors and speech models need, against ONNX Runtime. ONNX's node cases cover more modes."""

import numpy as np
import pytest

from onnxscope.engine import FallbackError, ModelError
from support.models import assert_same, floats, ints, make_model, noise, on_gpu, on_numpy, on_onnxruntime


def agree(device, body, inputs, weights=None, outputs="y", opset=20, oracle=on_onnxruntime, tolerance=None):
    model = make_model(body, inputs, weights, outputs, opset)
    assert_same(on_gpu(model, inputs, device), oracle(model, inputs), tolerance)


@pytest.mark.parametrize(("length", "count"), [(1, 1), (17, 17), (300, 1), (5000, 300), (257, 256)])
def test_top_k_keeps_the_first_of_equal_elements(device, length, count):
    inputs = {"x": np.round(8 * noise(2, length, 3))}
    agree(device, "y, i = TopK<axis=1>(x, k)", inputs, {"k": ints(count)}, "y, i")


def test_top_k_of_the_smallest_bytes_of_nan_and_of_nothing(devices):
    device = devices["full"]
    agree(
        device,
        "y, i = TopK<largest=0>(x, k)",
        {"x": (40 * noise(3, 15)).astype(np.int8), "k": ints(7)},
        {},
        "y, i",
        oracle=on_numpy,
    )
    x = floats(1, np.nan, -0.0, np.inf, 0, -np.nan, -np.inf, -0.0)
    agree(device, "y, i = TopK(x, k)", {"x": x}, {"k": ints(8)}, "y, i", oracle=on_numpy)
    agree(device, "y, i = TopK(x, k)", {"x": x}, {"k": ints(0)}, "y, i")


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [("linear", "zeros", 0), ("linear", "reflection", 1), ("nearest", "border", 0), ("cubic", "reflection", 0)],
)
def test_grid_sample_inside_and_far_outside(devices, mode, padding, corners):
    body = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)'
    grid = 2 * noise(2, 9, 11, 2)
    # These lie halfway between pixels.
    grid[:, 0, :, 0] = np.arange(-5, 6) / 4
    agree(devices["full"], body, {"x": noise(2, 3, 5, 8), "g": grid})


@pytest.mark.parametrize(("mode", "ratio", "opset"), [("avg", 0, 16), ("max", 0, 10), ("avg", 2, 16)])
def test_roi_align_with_boxes_that_leave_the_image(device, mode, ratio, opset):
    boxes = floats(1, 2, 17, 15, -6.2, -5, 9, 40.3, 4, 4, 4, 4, -300.3, -200, 310, 170.7, 90, 90, 99, 99).reshape(5, 4)
    inputs = {"x": noise(2, 3, 9, 12) - 1, "r": boxes, "i": ints(0, 1, 1, 0, 1)}
    options = f'mode="{mode}", sampling_ratio={ratio}, spatial_scale=0.5, output_height=3, output_width=2'
    agree(device, f"y = RoiAlign<{options}>(x, r, i)", inputs, opset=opset)


def test_roi_align_bounds_its_work_and_checks_its_indices(devices):
    inputs = {"x": np.ones((1, 1, 4, 4), np.float32), "r": floats(0, 0, 1e6, 1e6)[None], "i": ints(0)}
    model = make_model("y = RoiAlign(x, r, i)", inputs)
    # Of 10¹² samples, 5 × 5 meet the image.
    assert on_gpu(model, inputs, devices["full"])[0].item() == pytest.approx(25e-12, rel=1e-3, abs=0)
    with pytest.raises(ModelError, match="out of range"):
        on_gpu(model, inputs | {"i": ints(1)}, devices["full"])


def test_deform_conv_with_groups_and_a_mask(device):
    inputs = {"x": noise(2, 6, 7, 9), "o": 2 * noise(2, 3 * 6 * 2, 4, 8), "m": noise(2, 3 * 6, 4, 8)}
    options = "group=2, offset_group=3, strides=[2,1], dilations=[1,2], pads=[1,0,1,1]"
    agree(device, f"y = DeformConv<{options}>(x, w, o, b, m)", inputs, {"w": noise(4, 3, 3, 2), "b": noise(4)})


@pytest.mark.parametrize(
    ("attributes", "shape", "length"),
    [
        ("axis=1", (2, 512, 3, 2), 512),
        ("axis=2, inverse=1", (2, 3, 100, 2), 2 * 3 * 19),
        ("axis=1, onesided=1", (2, 450, 1), 400),
        ("axis=1", (2, 1, 2), 1),
    ],
)
def test_dft_of_lengths_with_any_factors(devices, attributes, shape, length):
    inputs = {"x": noise(*shape) / np.float32(np.sqrt(length))}
    body = f"y = DFT<{attributes}>(x, n)"
    agree(devices["full"], body, inputs, {"n": np.array(length)}, opset=17, tolerance=1e-3)
    agree(devices["full"], body, inputs, {"n": np.array(length)}, opset=17, oracle=on_numpy, tolerance=2e-6)


@pytest.mark.parametrize("length", [40, 33, 64])
def test_dft_of_half_a_spectrum(devices, length):
    body = "y = DFT<inverse=1, onesided=1>(x, n)"
    agree(devices["full"], body, {"x": noise(2, 21, 2)}, {"n": np.array(length)}, oracle=on_numpy)


def test_a_length_with_a_large_prime_factor_falls_back(devices):
    with pytest.raises(FallbackError, match="prime factor"):
        agree(devices["full"], "y = DFT(x)", {"x": noise(1, 4099, 1)})


def test_stft_leaves_a_phase_in_every_bin(device):
    weights = {"step": np.array(5), "w": np.hanning(21)[:-1].astype(np.float32)}
    agree(device, "y = STFT(x, step, w)", {"x": noise(2, 203, 1)}, weights)
    inputs = {"x": np.linspace(0.1, 1, 50, dtype=np.float32)[:, None, None].repeat(30, 1)}
    (parts,) = on_gpu(make_model("y = STFT(x, step, w)", inputs, weights), inputs, device)
    assert parts.any(axis=-1).all()


def test_one_hot_and_hardmax(device):
    inputs = {"i": ints(0, 4, -1, -5, 5, -6, 2**32, 2**32 + 1).reshape(2, 4), "x": np.round(noise(3, 70, 2))}
    weights = {"depth": np.array(5), "values": floats(-1, 3)}
    agree(device, "y = OneHot<axis=1>(i, depth, values) h = Hardmax<axis=1>(x)", inputs, weights, "y, h")
    agree(device, "y = Hardmax<axis=1>(x)", {"x": inputs["x"]}, opset=11)


def test_lrn(device):
    inputs = {"x": 3 * noise(2, 7, 3, 5)}
    agree(device, "y = LRN<size=5, alpha=0.3, beta=0.6, bias=2.0>(x)", inputs)
    agree(device, "y = LRN<size=4, alpha=0.3>(x)", inputs, oracle=on_numpy)
