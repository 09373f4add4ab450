"""The cases in which ONNX Runtime and the standard disagree: what the engine computes, and what passes leave alone."""

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from onnxscope.engine import ModelError
from onnxscope.engine.graph.shapes import infer_shapes
from support.models import (
    assert_same,
    floats,
    ints,
    make_model,
    node_text,
    noise,
    on_gpu,
    on_numpy,
    on_onnxruntime,
    to_ir,
)
from support.passes import apply, checked, ops_of, reasons_of

YES = np.array(True)
FOLDING = ("remove-sequences", "fold-shapes", "fold-constants")


def without_output_shapes(model):
    """The model without the shapes that onnx inferred, which are in dispute too."""
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return model


def follows_onnxruntime(device, model, inputs, tolerance=None):
    expected = on_onnxruntime(without_output_shapes(model), inputs)
    assert_same(on_numpy(model, inputs), expected, tolerance)
    assert_same(on_gpu(model, inputs, device, fallback=True), expected, tolerance)
    return expected


def range_operands(start, limit, delta, dtype=np.float32):
    return {"start": np.array(start, dtype), "limit": np.array(limit, dtype), "delta": np.array(delta, dtype)}


@pytest.mark.parametrize(
    ("split", "width", "shape"), [(np.array(1), 2, (3,)), (np.array(4), 1, (3,)), (ints(1, 1), 2, (3, 1))]
)
def test_unbind_drops_the_axis_unless_the_sizes_are_listed(device, split, width, shape):
    body = "parts = SplitToSequence<axis=-1, keepdims=0>(x, split) y = SequenceAt(parts, first) s = Shape(y)"
    inputs = {"x": noise(3, width)}
    model = make_model(body, inputs, {"split": split, "first": np.array(0)}, "y, s")
    step = checked(model, inputs, *FOLDING)
    assert ("SplitToSequence" in ops_of(step)) == (split.ndim == 0)
    assert follows_onnxruntime(device, model, inputs)[0].shape == shape


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("operands", [(0, 1, 0.01), (1, 0, -0.1), (-0.7, 2.3, 0.2), (0, 3000, 0.1), (2, 1, 0.5)])
def test_a_float_range_has_the_length_and_the_bits_of_onnxruntimes(device, operands, dtype):
    inputs = range_operands(*operands, dtype)
    follows_onnxruntime(device, make_model("y = Range(start, limit, delta)", inputs), inputs, tolerance=1e-300)


@pytest.mark.parametrize(
    ("operands", "is_kept"), [((0, 1, 0.01), True), ((0, 3000, 0.1), True), ((0, 64, 2), False), ((1, 0, -0.25), False)]
)
def test_a_float_range_is_folded_only_if_rounding_does_not_matter(operands, is_kept):
    inputs = {"x": floats(1)}
    model = make_model("r = Range(start, limit, delta) y = Add(r, x)", inputs, range_operands(*operands))
    step = checked(model, inputs, *FOLDING, bit_exact=True)
    assert ("Range" in ops_of(step)) == is_kept
    assert ("disagree on a Range of floats" in reasons_of(step)) == is_kept


@pytest.mark.parametrize("start", [-1.9, -0.7, 0.1, 0.3, 1.1])
def test_the_length_of_a_float_range_is_never_folded_wrongly(start):
    inputs = {"x": ints(0)}
    body = "r = Range(start, limit, delta) s = Shape(r) y = Add(s, x)"
    checked(make_model(body, inputs, range_operands(start, 4.1, 0.1)), inputs, *FOLDING)


def test_a_range_that_does_not_advance_is_refused():
    inputs = range_operands(0, 1, 0)
    with pytest.raises(ModelError, match="delta is zero"):
        on_numpy(make_model("y = Range(start, limit, delta)", inputs), inputs)


@pytest.mark.parametrize("counter", ["int64", "int64[1]"])
@pytest.mark.parametrize(("condition", "given"), [("bool", "yes"), ("bool[1]", "yes_vector"), ("bool[1]", '""')])
def test_a_loop_passes_its_counter_and_condition_as_the_body_declares_them(device, counter, condition, given):
    body = f"""
    y, ranks, seen = Loop(count, {given}) <body = step ({counter} i, {condition} c) => (more, row, rank, was) {{
        more = Identity(c) row = Gather(x, i) shape = Shape(i) rank = Size(shape) was = Identity(c)
    }}>
    """
    inputs = {"x": noise(4, 3), "count": ints(3)}
    model = make_model(body, inputs, {"yes": YES, "yes_vector": YES[None]}, "y, ranks, seen")
    expected = follows_onnxruntime(device, model, inputs)
    assert_same(on_numpy(apply_and_export(model), inputs), expected)


def apply_and_export(model):
    return ir.to_proto(apply(model, *FOLDING).model)


@pytest.mark.parametrize("operands", ['count, ""', '"", yes', '"", ""'])
def test_a_loop_obeys_its_bodys_condition_whichever_inputs_it_has(device, operands):
    body = f"y = Loop({operands}) <body = step (int64 i, bool c) => (more, s) {{ more = Less(i, two) s = Neg(i) }}>"
    inputs = {"count": np.array(9), "yes": YES}
    (y,) = follows_onnxruntime(device, make_model(body, inputs, {"two": np.array(2)}), inputs)
    assert y.tolist() == [0, -1, -2]


@pytest.mark.parametrize(
    ("item", "shape"),
    [("Relu(v)", (0, 3)), ("Cast<to=7>(x)", (0, 3)), ("Relu(rows)", (0, 0, 2)), ("Gather(x, i)", (0,))],
)
def test_no_iterations_give_scan_outputs_of_the_inferred_type_and_shape(device, item, shape):
    body = f"""
    last, y = Loop(count, yes, x) <body = step (int64 i, bool c, float[3] v) => (more, next, s) {{
        more = Identity(c) next = Neg(v) s = {item}
    }}>
    """
    inputs = {"x": noise(3), "rows": noise(5, 2), "count": np.array(0), "yes": YES}
    model = make_model(body, inputs, outputs="last, y", shapes={"rows": ["n", 2]})
    model.graph.node[0].attribute[0].g.output[2].ClearField("type")
    assert follows_onnxruntime(device, model, inputs)[1].shape == shape


@pytest.mark.parametrize("count", [0, 2])
def test_a_named_size_is_not_assumed_of_a_scan_output(count):
    body = """
    rows = Loop(count, yes) <body = step (int64 i, bool c) => (more, s) { more = Identity(c) s = Relu(x) }>
    given = Shape(x) stacked = Shape<start=1>(rows) y = Sub(given, stacked)
    """
    inputs = {"x": noise(3, 2), "count": np.array(count)}
    model = make_model(body, inputs, {"yes": YES}, shapes={"x": ["n", 2]})
    assert infer_shapes(to_ir(model))["rows"].shape == (None, None, 2)
    exported = apply_and_export(model)
    assert_same(on_onnxruntime(exported, inputs), on_onnxruntime(model, inputs))


@st.composite
def pools(draw):
    op = draw(st.sampled_from(["AveragePool", "LpPool", "MaxPool"]))
    opset = draw(st.sampled_from([18, 19]))
    kernel = draw(st.lists(st.integers(1, 5), min_size=2, max_size=2))
    attributes = {
        "kernel_shape": kernel,
        "strides": [draw(st.integers(1, 4)) for _ in kernel],
        "pads": [draw(st.integers(0, size - 1)) for size in kernel * 2],
        "ceil_mode": draw(st.integers(0, 1)),
    }
    if op == "AveragePool":
        attributes["count_include_pad"] = draw(st.integers(0, 1))
    if op != "AveragePool" or opset >= 19:
        attributes["dilations"] = [draw(st.integers(1, 2)) for _ in kernel]
    outputs = draw(st.sampled_from(["y", "y, at"])) if op == "MaxPool" else "y"
    inputs = {"x": noise(1, 1, draw(st.integers(1, 6)), draw(st.integers(1, 6)))}
    body = node_text(op, "x", outputs, **attributes)
    return make_model(body, inputs, outputs=outputs, opset=opset, shapes={"x": [1, 1, "h", "w"]}), inputs


@settings(max_examples=150)
@given(pools())
def test_pools_match_onnxruntime_on_small_inputs(case):
    model, inputs = case
    try:
        actual = on_numpy(model, inputs)
    except ModelError:
        with pytest.raises(Exception, match="output dimension is negative"):
            on_onnxruntime(model, inputs)
        return
    # Where the indices are −1 for both axes, ONNX Runtime's flat position is of no use.
    assume(len(actual) == 1 or (actual[1] >= 0).all())
    assert_same(actual, on_onnxruntime(model, inputs))


@pytest.mark.parametrize("opset", [18, 19])
@pytest.mark.parametrize(
    "pool",
    [
        "AveragePool<kernel_shape=[7,7], strides=[7,7]>",
        "AveragePool<kernel_shape=[7,2], strides=[7,2], count_include_pad=1>",
        "AveragePool<kernel_shape=[2,2], strides=[2,2], count_include_pad=1, ceil_mode=1>",
        "MaxPool<kernel_shape=[6,6], strides=[2,2]>",
        "MaxPool<kernel_shape=[6,2]>",
        "MaxPool<kernel_shape=[2,2], dilations=[6,1], pads=[1,0,1,0]>",
    ],
)
@pytest.mark.parametrize("sizes", [(5, 5), ("h", "w")])
def test_a_window_may_reach_beyond_the_input(device, pool, opset, sizes):
    inputs = {"x": noise(1, 2, 5, 5)}
    body = f"c = Conv(x, w) y = {pool}(c)"
    model = make_model(body, inputs, {"w": noise(3, 2, 1, 1)}, opset=opset, shapes={"x": [1, 2, *sizes]})
    step = checked(model, inputs, "to-nhwc")
    # Only fixed sizes show the dispute. For the others, the channels-last form means the same.
    assert ("ChannelsLastPool" in ops_of(step)) == (sizes != (5, 5))
    follows_onnxruntime(device, model, inputs)


def test_a_quantized_average_always_counts_the_whole_window(device):
    pool = "com.microsoft.QLinearAveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>"
    inputs = {"x": np.full((1, 1, 5), 70, np.uint8)}
    weights = {"s": np.array(1, np.float32), "z": np.array(0, np.uint8)}
    (y,) = follows_onnxruntime(device, make_model(f"y = {pool}(x, s, z, s, z)", inputs, weights), inputs)
    assert y.ravel().tolist() == [70, 70, 35]


@pytest.mark.parametrize("geometry", ["kernel_shape=[3], dilations=[2]", "kernel_shape=[1], strides=[4]"])
def test_same_padding_in_dispute_is_left_to_each_runtime(geometry):
    body = f'p, at = MaxPool<auto_pad="SAME_UPPER", {geometry}>(w) s = Shape(p) y = Add(p, x)'
    inputs = {"x": floats(1)}
    model = make_model(body, inputs, {"w": noise(1, 1, 7)}, "y, s, at")
    exported = apply_and_export(without_output_shapes(model))
    assert_same(on_onnxruntime(exported, inputs), on_onnxruntime(model, inputs))
    assert_same(on_numpy(exported, inputs), on_numpy(model, inputs))


def test_the_index_of_a_nan_maximum_is_that_of_the_nan():
    inputs = {"x": floats(1, 2, 3, np.nan).reshape(1, 1, 4)}
    _, at = on_numpy(make_model("y, at = MaxPool<kernel_shape=[2]>(x)", inputs, outputs="y, at"), inputs)
    assert at.ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        *(
            ("Slice(w, last, end, first, last)", {"w": noise(5), "last": ints(-1), "end": ints(end), "first": ints(0)})
            for end in (2**31 - 1, 2**63 - 1)
        ),
        ("Squeeze(w, none)", {"w": noise(1, 2, 1), "none": ints()}),
        ('Resize<mode="linear">(w, "", scales)', {"w": noise(4, 5), "scales": floats(1.1, 1.1)}),
    ],
)
def test_a_disputed_node_of_constants_is_not_folded(device, node, weights):
    inputs = {"x": floats(1)}
    model = make_model(f"r = {node} s = Shape(r) y = Add(r, x)", inputs, weights, "y, s")
    expected = follows_onnxruntime(device, model, inputs)
    step = apply(model, *FOLDING)
    assert "ONNX Runtime and the standard disagree" in reasons_of(step)
    assert_same(on_onnxruntime(ir.to_proto(step.model), inputs), expected)


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Div(a, b)", {"a": ints(1, 2), "b": ints(1, 0)}),
        ('Resize<mode="linear">(a, "", b)', {"a": ints(1, 2), "b": floats(2)}),
        ("ArgMax(a)", {"a": floats(1, np.nan, 3)}),
        ("Cast<to=7>(a)", {"a": np.array(["1e3"], object)}),
    ],
)
def test_the_engines_own_reading_is_not_written_into_an_export(node, weights):
    step = apply(make_model(f"r = {node} y = Add(r, x)", {"x": ints(1)}, weights), "fold-constants")
    assert "ONNX Runtime and the standard disagree" in reasons_of(step)
