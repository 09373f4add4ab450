"""Values, types and sizes at which a plain WGSL kernel goes wrong."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import onnx
import pytest

from onnxscope.engine import FallbackError, ModelError
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.capabilities import Quirks
from onnxscope.engine.records.profile import FallbackCause
from support.models import assert_same, floats, ints, make_model, noise, on_gpu, on_numpy, to_program

TYPES = [np.float32, np.float16, np.int32, np.int64, np.uint32, np.uint64, np.int8, np.uint8, np.int16, np.bool_]
EXTREMES = floats(
    -np.inf, -1e30, -1000, -90, -13.24, -2, -1, -0.5, -1e-6, 0, 1e-6, 0.5, 1, 2.5, 44, 90, 1e30, np.inf, np.nan
)


def agree(device, body, inputs, weights=None, outputs="y", tolerance=None, fallback=False):
    """Asserts that the GPU and NumPy give the same outputs for a model's text."""
    model = make_model(body, inputs, weights, outputs, opset=21)
    assert_same(on_gpu(model, inputs, device, fallback), on_numpy(model, inputs), tolerance)


@pytest.fixture
def limited(device, monkeypatch):
    def limit(**limits):
        monkeypatch.setattr(device, "capabilities", replace(device.capabilities, **limits))
        return device

    return limit


@pytest.mark.parametrize(
    "op",
    [
        "Abs",
        "Neg",
        "Sign",
        "Ceil",
        "Floor",
        "Round",
        "Sqrt",
        "Reciprocal",
        "Exp",
        "Log",
        "Erf",
        "Tanh",
        "Sigmoid",
        "Relu",
        "LeakyRelu",
        "Elu",
        "Selu",
        "Celu",
        "Softplus",
        "HardSigmoid",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Asin",
        "Acos",
        "Atan",
        "IsNaN",
        "IsInf",
    ],
)
def test_unary_operators_at_extreme_values(device, op):
    agree(device, f"y = {op}(x)", {"x": EXTREMES})


@pytest.mark.parametrize("op", ["Pow", "Max", "Min", "Less", "GreaterOrEqual", "Equal"])
def test_binary_operators_at_extreme_values(device, op):
    values = floats(-np.inf, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, np.inf, np.nan)
    agree(device, f"y = {op}(a, b)", {"a": values[:, None], "b": values})


def test_nan_survives_reductions_and_clipping(device):
    x = np.array([[1, np.nan, 3], [np.nan, 1, 2], [-np.inf] * 3, [1, 2, np.inf]], np.float32)
    body = "y = ReduceMax(x, axis) z = Softmax(x) c = Clip(x, low) a = ArgMax<axis=1>(x)"
    agree(device, body, {"x": x}, {"axis": ints(1), "low": np.array(0, np.float32)}, "y, z, c, a")


@pytest.mark.parametrize("source", TYPES)
def test_casts_between_all_types(device, source):
    if np.dtype(source).kind in "iu":
        x = np.array([np.iinfo(source).min, np.iinfo(source).max, 0, 1, 100], source)
    else:
        x = np.array([0, 0.2, 1.7, 100], source)
    numbers = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TYPES]
    body = " ".join(f"y{at} = Cast<to={number}>(x)" for at, number in enumerate(numbers))
    outputs = ", ".join(f"y{at}" for at in range(len(TYPES)))
    agree(device, body, {"x": x}, outputs=outputs, fallback=not device.capabilities.int64)


def test_float16_is_summed_in_float32(devices):
    x = np.ones((8, 4096), np.float16)
    model = make_model("y = MatMul(x, w) z = ReduceSum(x, axis)", {"x": x}, {"w": x.T.copy(), "axis": ints(1)}, "y, z")
    assert all((each == 4096).all() for each in on_gpu(model, {"x": x}, devices["full"], fallback=True))


def test_int64_is_never_narrowed(device):
    x = ints(1, -3, 2**31, 2**40 + 1, -(2**52))
    agree(device, "y = Add(x, x) z = Mul(x, k) m = ReduceMin(x)", {"x": x}, {"k": ints(-7)}, "y, z, m", fallback=True)
    agree(
        device,
        "c = Concat<axis=0>(x, x) y = Gather(c, i) f = Cast<to=1>(x)",
        {"x": x, "i": ints(8, -1)},
        outputs="y, f",
    )


@pytest.mark.parametrize(("dtype", "feature"), [(np.int64, "shader-int64"), (np.float16, "shader-f16")])
def test_a_missing_feature_is_the_reason_for_falling_back(devices, dtype, feature):
    inputs = {"x": np.ones(3, dtype)}
    with pytest.raises(FallbackError, match=feature):
        on_gpu(make_model("y = Add(x, x)", inputs), inputs, devices["minimal"])


@pytest.mark.parametrize("index", [5, -6, 2**32, 2**32 + 1, -(2**40)])
def test_an_index_out_of_range_names_the_node(device, index):
    inputs = {"x": noise(5, 2), "i": ints(0, index)}
    model = make_model("fine = Gather(x, zero) y = Gather(x, i)", inputs, {"zero": ints(0)}, "fine, y")
    session = WgpuSession(to_program(model), device)
    with pytest.raises(ModelError, match=r"node 'y' \(Gather\).*out of range"):
        session.run(list(inputs.values()))
    np.testing.assert_array_equal(session.run([inputs["x"], ints(4, -5)])[1], inputs["x"][[4, 0]])


def test_sums_longer_than_a_driver_loops(device):
    x = 1 + noise(1, 300_000) / 10
    weights = {"w": 1 + noise(300_000, 5) / 10, "b": noise(5), "s": noise(300_000)}
    body = "y = ReduceSum(x) g = Gemm(x, w, b) n = LayerNormalization(x, s) l = LogSoftmax(x) a = ArgMax<axis=1>(x)"
    agree(device, body, {"x": x}, weights, "y, g, n, l, a", tolerance=1e-3)
    agree(
        device,
        "y = Conv(x, w)",
        {"x": x.reshape(1, 100_000, 3)},
        {"w": weights["s"].reshape(1, 100_000, 3)},
        tolerance=1e-3,
    )


def test_a_loop_that_cannot_be_split_falls_back(limited):
    device = limited(quirks=Quirks(max_loop_iterations=60_000))
    inputs = {"x": np.ones(70_000, np.float32)}
    weights = {"axis": np.array(0)}
    with pytest.raises(FallbackError, match="loop 70,000 times"):
        agree(device, "y = CumSum(x, axis)", inputs, weights)
    agree(device, "y = CumSum(x, axis)", inputs, weights, fallback=True)


def test_a_grid_folded_into_two_dimensions(limited):
    body = "r = Relu(x) y = MatMul(r, w) z = Softmax(r)"
    agree(limited(groups_per_dimension=7), body, {"x": noise(333, 70)}, {"w": noise(70, 130)}, "y, z")


@pytest.mark.parametrize("transposed", [0, 1])
def test_weights_above_the_binding_limit_are_split(limited, transposed):
    device = limited(binding_bytes=4096)
    table = noise(101, 30)
    inputs = {"x": noise(6, 30), "i": ints(0, 33, 34, 100, -1, 67)}
    weights = {"w": table if transposed else table.T.copy(), "b": noise(101), "table": table}
    agree(device, f"y = Gemm<transB={transposed}>(x, w, b) z = Gather(table, i)", inputs, weights, "y, z")


def test_an_activation_above_the_binding_limit_falls_back_and_says_why(limited):
    inputs = {"a": noise(60, 1), "b": noise(1, 60)}
    model = make_model("big = Add(a, b) r = ReduceMax<axes=[1]>(big) y = Relu(r)", inputs)
    trace = Trace(True)
    outputs = WgpuSession(to_program(model), limited(binding_bytes=4096)).run(list(inputs.values()), trace=trace)
    assert_same(outputs, on_numpy(model, inputs))
    assert [kernel.device for kernel in trace.kernels] == ["cpu", "cpu", "gpu"]
    assert "14.1 KiB is above the device's binding limit of 4.0 KiB" in trace.kernels[0].fallback_reason
    assert trace.kernels[0].fallback_cause is FallbackCause.BINDING_SIZE


def test_workgroup_memory_is_checked(devices, monkeypatch):
    device = devices["minimal"]
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, workgroup_bytes=1024))
    with pytest.raises(FallbackError, match="workgroup memory"):
        agree(device, "y = MatMul(x, x)", {"x": noise(9, 9)})


def test_more_inputs_than_a_dispatch_may_bind(device):
    inputs = {f"x{at}": noise(2, 1 + at % 3, seed=at) for at in range(40)}
    agree(
        device,
        f"y = Concat<axis=1>({', '.join(inputs)}) z = Sum({', '.join(list(inputs)[::3])})",
        inputs,
        outputs="y, z",
    )


def test_one_weight_in_several_packings(device):
    body = "y = Gemm(x, w) z = Gemm<transB=1>(x, w) a = Add(x, w)"
    agree(device, body, {"x": noise(8, 8)}, {"w": noise(8, 8, seed=1)}, "y, z, a")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_views_of_a_weight_are_told_apart(device, order):
    body = f"t = Transpose<perm={list(order)}>(w) y = Add(x, t) z = Add(x, w)"
    agree(device, body, {"x": noise(3, 3, 3)}, {"w": noise(3, 3, 3, seed=1)}, "y, z")


def test_partial_sums_do_not_overflow(device):
    inputs = {"a": np.float16([4e4]), "b": np.float16([-4e4]), "i": np.int32([2e9, 2e9])}
    agree(device, "y = Mean(a, a) z = Sum(a, a, b) m = ReduceMean(i)", inputs, outputs="y, z, m", fallback=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int8, np.uint8])
def test_shrink_with_fractional_attributes(device, dtype):
    x = np.arange(-4, 5).astype(dtype)
    agree(device, "y = Shrink<bias=0.5, lambd=1.5>(x)", {"x": x}, fallback=dtype != np.float32)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_an_emptied_axis_has_nothing_to_pad_with(device, mode):
    body = f'y = Pad<mode="{mode}">(x, pads)'
    agree(device, body, {"x": noise(3, 2)}, {"pads": ints(-3, 1, 0, 1)}, "float[?,?] y")
    inputs = {"x": noise(3, 2)}
    for pads in (ints(1, 0, -4, 0), ints(-3, 0, 2, 0)):
        with pytest.raises(ModelError, match="cannot pad"):
            on_gpu(make_model(body, inputs, {"pads": pads}, "float[?,?] y", opset=21), inputs, device)
