"""Each kernel against NumPy, and NumPy against ONNX Runtime, over random shapes and attributes."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from onnxscope.engine import ModelError
from support.models import assert_same, floats, ints, make_model, node_text, noise, on_gpu, on_numpy, on_onnxruntime

shapes = arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=5)
full_shapes = arrays.array_shapes(min_dims=1, max_dims=4, max_side=6)


def check(device, op, inputs, weights=None, *, order=None, outputs="y", opset=21, oracle=True, **attributes):
    """Asserts that one node gives the same on the GPU and on NumPy, and with `oracle` on ONNX Runtime too."""
    weights = weights or {}
    text = node_text(op, order or ", ".join([*inputs, *weights]), outputs, **attributes)
    model = make_model(text, inputs, weights, outputs, opset)
    expected = on_numpy(model, inputs)
    assert_same(on_gpu(model, inputs, device), expected)
    if oracle and all(array.size for array in inputs.values()):
        assert_same(expected, on_onnxruntime(model, inputs))


def split_constants(data, first, **others):
    """The inputs and the weights. Some of `others` become weights, which take other paths than inputs do."""
    constant = {name: value for name, value in others.items() if data.draw(st.booleans())}
    return first | {name: value for name, value in others.items() if name not in constant}, constant


def each_axis(data, rank, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))


def draw_window(data, rank):
    return {"strides": each_axis(data, rank, 1, 3), "dilations": each_axis(data, rank, 1, 2)}


@given(st.data())
def test_conv(device, data):
    rank = data.draw(st.integers(1, 3))
    group = data.draw(st.sampled_from([1, 1, 2, 3]))
    depth = data.draw(st.integers(1, 5))
    width = data.draw(st.sampled_from([1, 3, 5, 18]))
    batch = data.draw(st.integers(0, 2))
    kernel = each_axis(data, rank, 1, 3)
    window = draw_window(data, rank)
    if auto_pad := data.draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])):
        window |= {"auto_pad": auto_pad, "dilations": None}
    else:
        window["pads"] = each_axis(data, 2 * rank, 0, 2)
    x = noise(batch, group * depth, *each_axis(data, rank, 5, 9))
    inputs, weights = split_constants(data, {"x": x}, w=noise(group * width, depth, *kernel), b=noise(group * width))
    check(device, "Conv", inputs, weights, order="x, w, b", group=group, **window)


@given(st.data())
def test_conv_transpose(device, data):
    rank = data.draw(st.integers(1, 3))
    group = data.draw(st.integers(1, 2))
    depth = data.draw(st.integers(1, 5))
    width = data.draw(st.integers(1, 5))
    window = draw_window(data, rank)
    window["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in window["strides"]]
    if auto_pad := data.draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER"])):
        window["auto_pad"] = auto_pad
    else:
        window["pads"] = each_axis(data, 2 * rank, 0, 1)
    x = noise(2, group * depth, *each_axis(data, rank, 3, 5))
    w = noise(group * depth, width, *each_axis(data, rank, 1, 4))
    check(device, "ConvTranspose", {"x": x}, {"w": w, "b": noise(group * width)}, group=group, **window)


@given(st.data(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.integers(1, 3), st.integers(0, 1))
def test_pooling(device, data, op, rank, ceil_mode):
    kernel = each_axis(data, rank, 1, 3)
    pads = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    extra = {"count_include_pad": data.draw(st.integers(0, 1))} if op == "AveragePool" else {}
    x = noise(2, 3, *each_axis(data, rank, 5, 8))
    check(device, op, {"x": x}, kernel_shape=kernel, pads=pads, ceil_mode=ceil_mode, **draw_window(data, rank), **extra)


@given(st.data(), arrays.mutually_broadcastable_shapes(signature="(m?,k),(k,n?)->(m?,n?)", max_dims=2, min_side=0))
def test_matmul_broadcasts(device, data, drawn):
    a, b = drawn.input_shapes
    check(device, "MatMul", *split_constants(data, {"a": noise(*a)}, b=noise(*b)))


@given(st.data(), *[st.sampled_from([1, 3, 4, 17, 33, 64, 70])] * 3, st.integers(0, 1), st.integers(0, 1))
def test_gemm_at_tile_edges(device, data, m, k, n, flip_a, flip_b):
    a = noise(k, m) if flip_a else noise(m, k)
    b = noise(n, k, seed=1) if flip_b else noise(k, n, seed=1)
    c = noise(*data.draw(st.sampled_from([(), (n,), (m, 1), (m, n)])))
    inputs, weights = split_constants(data, {"a": a}, b=b, c=c)
    check(device, "Gemm", inputs, weights, order="a, b, c", transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0)


@given(
    st.sampled_from(["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Equal"]),
    arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=4),
    st.sampled_from([np.float32, np.int32, np.int8, np.uint8]),
)
def test_binary_operators_broadcast(device, op, drawn, dtype):
    a, b = (
        np.asarray((noise(*shape, seed=at) * 90).astype(np.int32), dtype) for at, shape in enumerate(drawn.input_shapes)
    )
    check(device, op, {"a": a, "b": np.where(b == 0, dtype(3), b)}, oracle=dtype in (np.float32, np.int32))


@given(
    st.data(),
    shapes,
    st.sampled_from(["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]),
    st.integers(0, 1),
)
def test_reductions(device, data, shape, kind, keepdims):
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), unique=True, min_size=1))
    check(device, f"Reduce{kind}", {"x": noise(*shape)}, {"axes": ints(*axes)}, keepdims=keepdims)


@given(
    st.data(),
    st.sampled_from(["Softmax", "LogSoftmax", "ArgMax", "ArgMin", "LpNormalization"]),
    st.sampled_from([11, 21]),
)
def test_operators_along_a_row(device, data, op, opset):
    shape = data.draw(st.permutations([2, 3, data.draw(st.sampled_from([1, 7, 64, 130, 5000]))]))
    x = np.round(noise(*shape) * 3) + np.float32(0.5)
    check(device, op, {"x": x}, opset=opset, axis=data.draw(st.integers(-3, 2)))


@given(st.data(), st.sampled_from(["LayerNormalization", "RMSNormalization"]), st.sampled_from([2, 65, 4200]))
def test_normalization(device, data, op, width):
    axis = data.draw(st.integers(-3, -1))
    x = noise(2, 3, width) + 5
    check(device, op, {"x": x}, {"scale": noise(*x.shape[axis:])}, opset=23, axis=axis, oracle=width > 2)


@given(st.data(), shapes)
def test_slice(device, data, shape):
    rank = len(shape)
    steps = data.draw(st.lists(st.sampled_from([1, 2, -1, -3]), min_size=rank, max_size=rank))
    bounds = {"starts": ints(*each_axis(data, rank, -7, 7)), "ends": ints(*each_axis(data, rank, -7, 7))}
    check(device, "Slice", {"x": noise(*shape)}, {**bounds, "axes": ints(*range(rank)), "steps": ints(*steps)})


@given(st.data(), shapes, st.sampled_from([np.float32, np.int64, np.bool_, np.int8]))
def test_transpose_tile_and_concat(device, data, shape, dtype):
    x = (noise(*shape) * 50).astype(dtype)
    rank = len(shape)
    check(device, "Transpose", {"x": x}, perm=data.draw(st.permutations(range(rank))))
    check(device, "Tile", {"x": x}, {"repeats": ints(*each_axis(data, rank, 0, 2))})
    axis = data.draw(st.integers(-rank, rank - 1))
    check(device, "Concat", {"x": x}, {"w": x.repeat(2, axis)}, order="x, w, x", axis=axis)


@given(st.data(), full_shapes, st.sampled_from(["constant", "edge", "reflect", "wrap"]))
def test_pad(device, data, shape, mode):
    lowest = [-1 if size > 3 else 0 for size in shape * 2]
    pads = [data.draw(st.integers(low, max(size - 3, 0))) for low, size in zip(lowest, shape * 2, strict=True)]
    check(device, "Pad", {"x": noise(*shape)}, {"pads": ints(*pads), "value": np.array(7, np.float32)}, mode=mode)


@given(st.data(), full_shapes, st.sampled_from([np.int32, np.int64]))
def test_gather_and_scatter(device, data, shape, index_type):
    axis = data.draw(st.integers(0, len(shape) - 1))
    x = noise(*shape)
    positions = st.integers(-shape[axis], shape[axis] - 1)
    picks = data.draw(
        arrays.arrays(index_type, arrays.array_shapes(min_dims=0, max_dims=2, min_side=0), elements=positions)
    )
    check(device, "Gather", {"x": x, "i": picks}, axis=axis)
    within = data.draw(
        arrays.arrays(index_type, [data.draw(st.integers(1, size)) for size in shape], elements=positions)
    )
    check(device, "GatherElements", {"x": x, "i": within}, axis=axis)
    reduction = data.draw(st.sampled_from(["none", "add", "mul", "max", "min"]))
    check(device, "ScatterElements", {"x": x, "i": within, "u": noise(*within.shape)}, axis=axis, reduction=reduction)
    tuples = np.stack([np.arange(4) % size for size in shape[: axis + 1]], -1)
    check(device, "GatherND", {"x": x, "i": tuples})
    check(device, "ScatterND", {"x": x, "i": tuples, "u": noise(4, *shape[axis + 1 :])}, reduction="add")


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.lists(st.sampled_from([0.5, 0.625, 1, 1.25, 2, 2.75]), min_size=2, max_size=2),
    st.lists(st.integers(4, 9), min_size=2, max_size=2),
)
def test_resize(device, mode, coordinates, rounding, scales, sides):
    # ONNX Runtime skips a Resize that keeps the shape, whatever its scales.
    assume([int(side * scale) for side, scale in zip(sides, scales, strict=True)] != sides)
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    check(device, "Resize", {"x": noise(1, 2, *sides)}, {"s": floats(1, 1, *scales)}, order='x, "", s', **options)


@given(st.data(), st.sampled_from(["RNN", "GRU", "LSTM"]), st.sampled_from(["forward", "reverse", "bidirectional"]))
def test_recurrent_layers(device, data, op, direction):
    count = 2 if direction == "bidirectional" else 1
    hidden = data.draw(st.integers(1, 5))
    steps = data.draw(st.integers(1, 4))
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    inputs = {
        "x": noise(steps, 2, 3),
        "lengths": np.array(each_axis(data, 2, 1, steps), np.int32),
        "h": noise(count, 2, hidden),
    }
    weights = {"w": noise(count, gates, 3), "r": noise(count, gates, hidden, seed=1), "b": noise(count, 2 * gates)}
    order = "x, w, r, b, lengths, h"
    outputs = "y, last"
    options = {}
    if op == "GRU":
        options = {"linear_before_reset": data.draw(st.integers(0, 1))}
    if op == "LSTM":
        inputs["c"] = noise(count, 2, hidden, seed=2)
        weights["p"] = noise(count, 3 * hidden)
        order += ", c, p"
        outputs += ", cell"
        if data.draw(st.booleans()):
            options = {"activations": ["HardSigmoid", "Softsign", "Relu"] * count}
            options |= {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    check(device, op, inputs, weights, order=order, outputs=outputs, hidden_size=hidden, direction=direction, **options)


@given(st.data(), st.sampled_from([np.int8, np.uint8]), st.integers(1, 40), st.integers(1, 9))
def test_integer_matmul_and_conv(device, data, dtype, rows, columns):
    def drawn(kind, *shape):
        return data.draw(arrays.arrays(kind, shape))

    weights = {"b": drawn(dtype, 7, columns), "az": drawn(np.uint8), "bz": drawn(dtype, columns)}
    # ONNX Runtime's matmuls of uint8 and int8 can saturate on x86.
    check(device, "MatMulInteger", {"a": drawn(np.uint8, rows, 7)}, weights, oracle=dtype == np.uint8)
    weights = {"w": drawn(np.uint8, columns, 2, 2, 3), "xz": drawn(np.uint8), "wz": drawn(np.uint8)}
    check(device, "ConvInteger", {"x": drawn(np.uint8, 1, 2, 4, 5)}, weights, pads=[1, 0, 0, 2])


@pytest.mark.parametrize(
    ("equation", "operands"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ii->i", [(4, 4)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("abc,cd->a", [(2, 3, 4), (4, 5)]),
        ("i,j", [(3,), (4,)]),
    ],
)
def test_einsum(device, equation, operands):
    check(device, "Einsum", {f"x{at}": noise(*shape) for at, shape in enumerate(operands)}, equation=equation)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("MatMul", [(2, 3), (4, 2)], {}),
        ("Add", [(2, 3), (4,)], {}),
        ("Conv", [(1, 3, 5, 5), (2, 4, 3, 3)], {}),
        ("Conv", [(1, 3, 2, 2), (2, 3, 3, 3)], {}),
        ("Concat", [(2, 3), (3, 4)], {"axis": 0}),
        ("Softmax", [(2, 3)], {"axis": 2}),
    ],
)
def test_mismatched_shapes_name_the_node_on_both_backends(device, op, operands, attributes):
    inputs = {f"x{at}": noise(*shape) for at, shape in enumerate(operands)}
    model = make_model(node_text(op, ", ".join(inputs), **attributes), inputs)
    for run in (lambda: on_numpy(model, inputs), lambda: on_gpu(model, inputs, device)):
        with pytest.raises(ModelError, match=rf"node 'y' \({op}\) cannot run on float32 {operands[0][0]}×"):
            run()
