"""Meanings that differ between opsets, functions, control flow, and what cannot run."""

import math

import numpy as np
import pytest

from onnxscope.engine import ModelError, UnsupportedError
from onnxscope.engine.ops.arithmetic import erf
from onnxscope.engine.ops.cost import bytes_of, flops_of
from onnxscope.engine.ops.interpreter import Interpreter, implementation_of, require_supported
from support.models import assert_same, floats, ints, make_model, noise, on_gpu, on_numpy, on_onnxruntime, to_program

IMAGE = {"x": noise(2, 3, 4, 5)}
GRID = {"g": noise(2, 3, 6, 2)}
ROIS = {"r": floats([0.2, 0.7, 3.1, 2.9], [-1, 1, 6, 1.5]), "i": ints(1, 0)}
STATISTICS = {"s": noise(3), "b": noise(3, seed=1), "m": noise(3, seed=2), "v": noise(3) ** 2 + 1}


@pytest.mark.parametrize(
    ("opset", "body", "weights"),
    [
        (11, "y = Softmax(x)", {}),
        (11, "y = LogSoftmax<axis=2>(x)", {}),
        (11, "y = Hardmax<axis=1>(x)", {}),
        (9, "y = BatchNormalization(x, s, b, m, v)", STATISTICS),
        (7, "y = Clip<min=-0.5>(x)", {}),
        (7, "y = Pad<pads=[0,0,1,2,0,0,-1,1], value=2.0>(x)", {}),
        (7, "y = Slice<starts=[1], ends=[-1], axes=[3]>(x)", {}),
        (7, "y, rest = Split<axis=1, split=[1,2]>(x)", {}),
        (7, "y, i = TopK<k=2>(x)", {}),
        (7, "u = Unsqueeze<axes=[0,3]>(x) y = Squeeze<axes=[3]>(u)", {}),
        (7, "y = ReduceSum<axes=[1,3], keepdims=0>(x)", {}),
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)', {}),
        (9, "y = Upsample(x, s)", {"s": floats(1, 1, 2, 3)}),
        (10, "y = Resize(x, s)", {"s": floats(1, 1, 0.6, 1.7)}),
        (11, "y = Resize(x, none, s)", {"none": floats(), "s": floats(1, 1, 2.5, 0.7)}),
        (10, "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", {"s": floats(0.02)[0], "z": np.uint8(99)}),
        (7, "y = Dropout<ratio=0.3>(x)", {}),
        (7, "y = LRN<size=3>(x)", {}),
        (17, "r = Unsqueeze(x, last) y = DFT(r)", {"last": ints(-1)}),
        *(
            (
                opset,
                f'y = RoiAlign<output_height=2, output_width=3, mode="{mode}", sampling_ratio={ratio}>(x, r, i)',
                ROIS,
            )
            for opset, mode, ratio in ((10, "avg", 0), (10, "max", 2), (16, "avg", 2), (16, "max", 0))
        ),
        *(
            (opset, f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)', GRID)
            for opset, mode in ((16, "bilinear"), (16, "bicubic"), (20, "nearest"), (20, "cubic"))
            for padding, corners in (("zeros", 0), ("border", 1), ("reflection", 0))
        ),
        (9, "y = MeanVarianceNormalization(x)", {}),
        (12, "y, at = MaxPool<kernel_shape=[2,3], pads=[1,0,0,1], storage_order=1>(x)", {}),
    ],
)
def test_older_opsets_keep_their_own_meaning(device, opset, body, weights):
    model = make_model(body, IMAGE, {name: np.asarray(each) for name, each in weights.items()}, opset=opset)
    expected = on_onnxruntime(model, IMAGE)
    assert_same(on_numpy(model, IMAGE), expected)
    assert_same(on_gpu(model, IMAGE, device, fallback=True), expected)


def test_group_normalization_18_scales_per_group(device):
    inputs = {"x": noise(2, 4, 3)}
    weights = {"s": floats(2, 3), "b": floats(0, 1)}
    model = make_model("y = GroupNormalization<num_groups=2>(x, s, b)", inputs, weights, opset=18)
    groups = inputs["x"].reshape(2, 2, 6)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = [(normal * weights["s"][:, None] + weights["b"][:, None]).reshape(2, 4, 3)]
    assert_same(on_numpy(model, inputs), expected)
    assert_same(on_gpu(model, inputs, device), expected)


def test_resize_samples_with_the_given_scale(device):
    inputs = {"x": floats(0, 10, 20, 30, 40)}
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, "", s)'
    model = make_model(body, inputs, {"s": floats(0.5)})
    # With output / input = 0.4 as the scale, the second value would be 25.
    assert on_numpy(model, inputs)[0].tolist() == on_gpu(model, inputs, device)[0].tolist() == [0, 20]


def test_erf_is_precise_for_small_and_large_values():
    x = np.concatenate([np.linspace(-6, 6, 2001), np.geomspace(1e-20, 1, 200)]).astype(np.float32)
    np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], rtol=2e-6)


FUNCTIONS = """
<domain: "custom", opset_import: ["" : 17, "custom" : 1]>
Scale<by: float = 3.0>(v) => (scaled, same) {
    k = Constant<value_float: float = @by>() scaled = Mul(v, k) same = Identity(v)
}
<domain: "custom", opset_import: ["" : 17, "custom" : 1]>
Twice<by>(v) => (r) { t, u = custom.Scale<by: float = @by>(v) r, w = custom.Scale(t) }
"""


def test_local_functions_nest_and_take_attributes(device):
    inputs = {"x": noise(4)}
    model = make_model(
        "y = custom.Twice<by=2.0>(x) z = custom.Twice<by=5.0>(y)", inputs, outputs="y, z", functions=FUNCTIONS
    )
    expected = [inputs["x"] * 6, inputs["x"] * 90]
    assert_same(on_numpy(model, inputs), expected)
    assert_same(on_gpu(model, inputs, device), expected)
    assert {call.origins for call in to_program(model).calls} == {("y",), ("z",)}


def test_a_function_that_calls_itself_is_refused():
    model = make_model("y = custom.Twice<by=2.0>(x)", {"x": noise(4)}, functions=FUNCTIONS)
    model.functions[1].node[0].op_type = "Twice"
    with pytest.raises(ModelError, match="calls itself"):
        to_program(model)


LOOP = """
y, trail = Loop(count, go, x) <body = step (int64 i, bool c, float[3] v) => (bool more, float[3] next, float[3] seen) {
    total = ReduceSum<keepdims=0>(v)
    big = Greater(total, limit)
    next = If(big) <then_branch = a () => (float[3] p) { p = Mul(v, w) },
                    else_branch = b () => (float[3] q) { q = Add(v, x) }>
    seen = Relu(v)
    more = Identity(c)
}>
"""


@pytest.mark.parametrize("iterations", [0, 1, 6])
def test_nested_control_flow_reads_outer_values(device, iterations):
    inputs = {"x": floats(1, 2, -0.5), "count": np.array(iterations), "go": np.array(True)}
    model = make_model(LOOP, inputs, {"w": floats(0.5, -0.1, 2), "limit": np.array(6, np.float32)}, "y, trail")
    expected = on_onnxruntime(model, inputs)
    assert_same(on_numpy(model, inputs), expected)
    assert_same(on_gpu(model, inputs, device), expected)


def test_sequences_stay_on_the_gpu(device):
    body = (
        "parts = SplitToSequence<axis=1>(x, two) last = SequenceAt(parts, end) r = Relu(last) "
        "y = SequenceInsert(parts, r) z = ConcatFromSequence<axis=1>(y)"
    )
    inputs = {"x": noise(2, 5)}
    model = make_model(body, inputs, {"two": np.array(2), "end": np.array(-1)}, "y, z")
    assert_same(on_gpu(model, inputs, device), on_onnxruntime(model, inputs))


def test_random_numbers_follow_the_seed_and_the_node(device):
    inputs = {"x": np.zeros(4000, np.float32)}
    model = make_model("y = RandomNormalLike<mean=2.0, scale=3.0>(x) z = RandomNormalLike(x)", inputs, outputs="y, z")
    y, z = on_numpy(model, inputs)
    assert y.mean() == pytest.approx(2, abs=0.2)
    assert y.std() == pytest.approx(3, abs=0.2)
    assert abs(np.corrcoef(y, z)[0, 1]) < 0.1
    assert_same(on_gpu(model, inputs, device, fallback=True), [y, z])
    assert not np.array_equal(Interpreter(seed=1).run(to_program(model), [inputs["x"]])[0], y)


def test_every_unsupported_node_is_listed_at_once():
    body = "a = custom.Blur(x) b = Relu<slope=2.0>(a) y = custom.Warp(b)"
    with pytest.raises(UnsupportedError, match=r"(?s)3 nodes.*'a'.*Blur.*'b'.*attribute 'slope'.*'y'.*Warp"):
        require_supported(to_program(make_model(body, {"x": noise(2)})))


def test_rare_operators_are_labelled():
    program = to_program(make_model("d = Det(x) y = Relu(d)", {"x": noise(2, 2)}))
    assert [implementation_of(call) for call in program.calls] == ["onnx.reference", "numpy"]


@pytest.mark.parametrize(
    ("body", "weights", "flops"),
    [
        ("y = Conv<group=3>(x, w)", {"w": noise(6, 1, 2, 2)}, 2 * (2 * 6 * 3 * 4) * 4),
        ("y = ConvTranspose<strides=[2,2]>(x, w)", {"w": noise(3, 7, 2, 2)}, 2 * 120 * 28),
        ("y = MatMul(x, w)", {"w": noise(5, 7)}, 2 * 120 * 7),
        ('y = Einsum<equation="...j,jk->...k">(x, w)', {"w": noise(5, 7)}, 2 * 120 * 7),
        ('y = Einsum<equation="abcj,jk,kl->abcl">(x, w, v)', {"w": noise(5, 7), "v": noise(7, 2)}, 2 * 24 * (35 + 14)),
        ("y = Relu(x)", {}, 120),
        ("y = Reshape(x, w)", {"w": ints(-1)}, 0),
    ],
)
def test_flops(body, weights, flops):
    model = make_model(body, IMAGE, weights)
    assert flops_of(to_program(model).calls[0], [IMAGE["x"], *weights.values()], on_numpy(model, IMAGE)) == flops


@pytest.mark.parametrize(
    ("opset", "body", "shape"),
    [
        (17, "y = STFT(x, step, window, length)", (2, 50)),
        (17, "y = STFT<onesided=0>(x, step, window)", (2, 50, 1)),
        (17, 'y = STFT<onesided=0>(x, step, "", length)', (1, 21, 2)),
        (17, "y = DFT<onesided=1>(x, length)", (2, 9, 3, 1)),
        (17, "y = DFT<axis=2, inverse=1>(x)", (2, 3, 7, 2)),
        (20, "y = DFT(x, length)", (2, 3, 15, 2)),
        (20, "y = DFT<inverse=1, onesided=1>(x, length)", (2, 7, 2)),
    ],
)
def test_fourier_transforms(opset, body, shape):
    inputs = {"x": noise(*shape)}
    weights = {"step": np.array(5), "window": noise(12), "length": np.array(12)}
    model = make_model(body, inputs, weights, opset=opset)
    assert_same(on_numpy(model, inputs), on_onnxruntime(model, inputs))


def test_the_spectrum_of_a_constant_has_a_phase():
    inputs = {"x": np.tile(np.linspace(0.08, 0.09, 200, dtype=np.float32)[:, None], (1, 20))}
    hann = np.float32(0.5) - np.float32(0.5) * np.cos(np.arange(20, dtype=np.float32) * np.float32(np.pi / 10))
    (parts,) = on_numpy(make_model("y = STFT(x, step, w)", inputs, {"step": np.array(5), "w": hann}), inputs)
    exact = np.fft.rfft(inputs["x"].astype(np.float64) * hann)
    np.testing.assert_allclose(parts[:, 0, :, 0] + 1j * parts[:, 0, :, 1], exact, rtol=1e-5)


def test_an_input_that_only_lends_its_type_is_not_read():
    inputs = {"count": ints(3), "like": noise(100)}
    model = make_model("y = CastLike(count, like)", inputs)
    assert bytes_of(to_program(model).calls[0], list(inputs.values()), on_numpy(model, inputs), 0) == 8 + 4
