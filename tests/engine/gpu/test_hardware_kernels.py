"""The GEMMs, reductions and transposes that are meant for cards, against ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.lowering import lower
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.program import Call, Program
from support.models import assert_same, ints, make_model, node_text, noise, on_numpy, on_onnxruntime, to_program
from support.variants import run_as


@pytest.fixture(scope="module")
def card(adapter):
    """The adapter with all its features, and the defaults for hardware."""
    return Device(adapter, "hardware")


def levels(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape), dtype)


def check(device, body, inputs, weights, variant, outputs="y", tolerance=None, oracle=on_onnxruntime, **choices):
    """Asserts that the variant runs and gives the oracle's results. Returns the kernels."""
    model = make_model(body, inputs, weights, outputs, opset=21)
    actual, kernels = run_as(device, to_program(model), inputs, variant, **choices)
    assert_same(actual, oracle(model, inputs), tolerance)
    return kernels


def plan(op, *operands, capabilities=None, **attributes):
    """The dispatches of one node. A shape stands for an activation, and an array for a weight."""
    tensors = [Tensor.of(x) if isinstance(x, np.ndarray) else Tensor.new(x, np.dtype(np.float32)) for x in operands]
    domain = "com.microsoft" if op == "MatMulNBits" else ""
    call = Call("n", op, domain, {"": 21, "com.microsoft": 1}, tuple("abcd"[: len(tensors)]), ("y",), attributes, ())
    return lower(call, tensors, capabilities or Capabilities(), read=None)[1]


def zeros(*shape, dtype=np.float32):
    return np.broadcast_to(dtype(0), shape)


@pytest.mark.parametrize(
    ("tiling", "rows"),
    [
        ("large workgroup tiles", 131),
        ("workgroup tiles", 67),
        ("small workgroup tiles", 35),
        ("matrix-vector", 2),
        ("matrix-vector, four rows", 7),
        ("matrix-vector, wide", 3),
    ],
)
def test_each_tiling_past_its_edges(card, tiling, rows):
    """A is read in vectors along k, and by elements along m. A clamped load must not repeat the infinity."""
    inputs = {"a": noise(rows, 1100) / 8, "t": noise(1031, rows) / 8, "u": noise(9, 1031)}
    inputs["a"][0, -1] = inputs["t"][-1, 0] = np.inf
    weights = {"w": noise(1100, 70), "c": noise(70)}
    body = "y = Gemm(a, w, c) z = Gemm<transA=1, transB=1>(t, u)"
    kernels = check(card, body, inputs, weights, f"{tiling},", "y, z", product=tiling)
    assert [each.variant for each in kernels][1::2] == ["split-K sum"] * 2
    assert sum(each.flops for each in kernels) == 2 * rows * (1100 * 70 + 1031 * 9)


@pytest.mark.parametrize("depth", [12, 13])
def test_conv_in_both_layouts_with_split_sums(card, depth):
    inputs = {"x": noise(2, 2 * depth, 9, 7)}
    weights = {"w": noise(74, depth, 3, 4), "b": noise(74)}
    options = {"pads": [1, 0, 2, 1], "strides": [1, 2], "dilations": [2, 1], "group": 2}
    body = node_text("Conv", "x, w, b", **options)
    check(card, body, inputs, weights, "split-K in 2")

    expected = np.moveaxis(on_onnxruntime(make_model(body, inputs, weights), inputs)[0], 1, -1)
    last = {"x": np.moveaxis(inputs["x"], 1, -1).copy(), "r": noise(*expected.shape)}
    attributes = {**options, "layout": "NHWC", "activation": "Relu"}
    call = Call("c", "FusedConv", "onnxscope", {}, ("x", "w", "b", "r"), ("y",), attributes, ("c",))
    outputs, _ = run_as(card, Program(("x", "r"), ("y",), (call,), weights), last, "split-K in 2")
    assert_same(outputs, [np.maximum(expected + last["r"], 0)])


def test_float16_parts_are_added_in_float32(card):
    if not card.capabilities.float16:
        pytest.skip("the adapter lacks shader-f16")
    a = np.repeat(np.float16([[1000, -1000]] * 9), 128, axis=1)
    a[:, 0] += 1
    inputs = {"a": a}
    model = make_model("y = MatMul(a, w)", inputs, {"w": np.full((256, 5), 2, np.float16)})
    (y,), _ = run_as(card, to_program(model), inputs, "split-K")
    np.testing.assert_array_equal(y, np.full((9, 5), 2, np.float16))


@pytest.mark.parametrize(
    ("a_type", "b_type", "b_zero", "shape"),
    [
        (np.uint8, np.uint8, (37,), (3, 11, 520)),
        (np.int8, np.int8, None, (9, 36)),
        (np.uint8, np.int8, (), (3, 4200)),
        (np.int8, np.uint8, None, (1, 300)),
    ],
)
def test_packed_integer_matmul(card, a_type, b_type, b_zero, shape):
    inputs = {"a": levels(a_type, *shape), "az": levels(a_type, seed=1)}
    weights = {"b": levels(b_type, shape[-1], 37)}
    if b_zero is not None:
        weights["bz"] = levels(b_type, *b_zero, seed=2)
    body = f"y = MatMulInteger(a, b, az{', bz' if 'bz' in weights else ''})"

    def exact(_model, _inputs):
        """ONNX Runtime's matmuls of mixed signs can saturate on x86."""
        return [(inputs["a"].astype(np.int32) - inputs["az"]) @ (weights["b"].astype(np.int32) - weights.get("bz", 0))]

    kernels = check(card, body, inputs, weights, "packed int8", oracle=exact)
    assert sum(each.flops for each in kernels) == 2 * np.prod(shape) * 37


def test_packed_integer_conv_pads_with_the_zero_point(card):
    inputs = {"x": levels(np.uint8, 2, 16, 5, 6)}
    weights = {"w": levels(np.uint8, 10, 8, 3, 2), "xz": np.array(77, np.uint8), "wz": np.array(201, np.uint8)}
    check(card, "y = ConvInteger<pads=[1,0,2,1], group=2>(x, w, xz, wz)", inputs, weights, "packed int8")


def block_quantized(depth, columns, bits, block, has_zeros):
    """The text of a MatMulNBits node, and its weights."""
    blocks = -(-depth // block)
    weights = {"b": levels(np.uint8, columns, blocks, block * bits // 8), "s": noise(columns, blocks) / 2**bits}
    if has_zeros:
        weights["z"] = levels(np.uint8, columns, -(-blocks * bits // 8), seed=1)
    options = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return node_text("com.microsoft.MatMulNBits", ", ".join(["a", *weights]), **options), weights


@pytest.mark.parametrize(
    ("rows", "depth", "bits", "block", "has_zeros"),
    [(1, 1096, 4, 32, True), (1, 256, 4, 128, False), (3, 96, 8, 16, True), (35, 200, 4, 64, True)],
)
def test_block_quantized_weights(device, rows, depth, bits, block, has_zeros):
    body, weights = block_quantized(depth, 38, bits, block, has_zeros)
    check(device, body, {"a": noise(1, rows, depth)}, weights, "matmul_bits", "float[?,?,?] y")


@pytest.mark.parametrize(("tiling", "bits"), [("narrow single rows", 2), ("row blocks", 8)])
def test_block_quantized_weights_on_a_cpu(devices, tiling, bits):
    if not devices["full"].capabilities.software:
        pytest.skip("a card is not offered these tilings")
    body, weights = block_quantized(96, 70, bits, 32, has_zeros=True)
    check(devices["full"], body, {"a": noise(19, 96)}, weights, tiling, "float[?,?] y", product=tiling)


def test_block_quantized_weights_that_end_inside_a_word(device):
    body, weights = block_quantized(43, 6, 4, 16, has_zeros=True)
    check(device, body, {"a": noise(2, 43)}, weights, "matmul_bytes", "float[?,?] y")


def test_packed_weights_above_the_binding_limit_are_split(card, monkeypatch):
    monkeypatch.setattr(card, "capabilities", replace(card.capabilities, binding_bytes=6000))
    body, weights = block_quantized(256, 70, 4, 128, has_zeros=True)
    assert len(check(card, body, {"a": noise(1, 256)}, weights, "matmul_bits", "float[?,?] y")) == 2
    weights = {"b": levels(np.uint8, 128, 70), "az": levels(np.uint8), "bz": levels(np.uint8, 70)}
    body = "y = MatMulInteger(a, b, az, bz)"
    assert len(check(card, body, {"a": levels(np.uint8, 9, 128)}, weights, "packed int8")) == 2


@pytest.mark.parametrize("fold", ["subgroups", "workgroup memory"])
def test_rows_are_folded_either_way(card, fold):
    if not card.capabilities.subgroups:
        pytest.skip("the adapter lacks subgroups")
    x = noise(4, 150)
    body = "y = Softmax(x) n = LayerNormalization(x, s) a = ArgMin<axis=1>(x) m = MatMul(v, w)"
    weights = {"s": noise(150), "w": noise(150, 9)}
    kernels = check(card, body, {"x": x, "v": noise(150)}, weights, "", "y, n, a, m", fold=fold)
    assert {"subgroups" in each.variant for each in kernels} == {fold == "subgroups"}

    x[0, 77] = np.nan
    x[1] = -np.inf
    # ONNX Runtime drops a NaN.
    check(card, "y = ReduceMax(x, axis)", {"x": x}, {"axis": ints(1)}, "workgroup per row", oracle=on_numpy, fold=fold)


def test_long_rows_are_reduced_in_parts(card):
    inputs = {"x": noise(2, 9001), "c": noise(3, 700, 5), "q": noise(70_001) + 1}
    body = "y = ReduceL2(x, one) z = ReduceMean(c, one) s, scale, zero = DynamicQuantizeLinear(q)"
    kernels = check(card, body, inputs, {"one": ints(1)}, "in parts", "y, z, s, scale, zero")
    assert sum("in parts" in each.variant for each in kernels) >= 3


@pytest.mark.parametrize("last", [0, 1])
def test_ties_for_the_largest_in_a_long_row(devices, last):
    x = np.minimum(noise(2, 9001), 2)
    check(devices["minimal"], f"y = ArgMax<axis=1, select_last_index={last}>(x)", {"x": x}, {}, "in parts")


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [((33, 70), [1, 0], np.float32), ((2, 17, 3, 35), [2, 3, 0, 1], np.int8), ((18, 2, 40), [2, 1, 0], np.int64)],
)
def test_tiled_transposes(devices, shape, order, dtype):
    x = (noise(*shape) * 40).astype(dtype)
    (kernel,) = check(devices["minimal"], node_text("Transpose", "x", perm=order), {"x": x}, {}, "transpose, tiles")
    assert kernel.bytes == 2 * x.nbytes


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("MatMul", [(128, 384), zeros(384, 384)]),
        ("MatMul", [(16, 3072), zeros(3072, 768)]),
        ("MatMul", [(1, 2048), zeros(2048, 1000)]),
        ("MatMul", [(1, 4096), (4096, 256)]),
        ("Conv", [(1, 512, 9, 9), zeros(512, 512, 3, 3)]),
        ("ReduceSum", [(1024, 1024)]),
    ],
)
def test_small_results_of_long_sums_fill_a_card(op, operands):
    first = plan(op, *operands)[0]
    assert first.groups >= 48


def test_a_new_number_of_rows_uploads_no_weight_again():
    attributes = {"K": 256, "N": 64, "block_size": 32}
    quantized = [levels(np.uint8, 64, 8, 16), noise(64, 8)]
    for op, weights, options in (("MatMul", [noise(256, 64)], {}), ("MatMulNBits", quantized, attributes)):
        uploads = [
            {each.weight_key: each.nbytes for each in plan(op, (rows, 256), *weights, **options)[0].storages[1:-1]}
            for rows in (1, 500)
        ]
        assert uploads[0] == uploads[1]
        assert sum(uploads[0].values()) == sum(each.nbytes for each in weights)
