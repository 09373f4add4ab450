"""The passes that simplify shapes, layouts, sequences, functions and duplicates."""

import numpy as np
import pytest

from onnxscope.engine.ops.interpreter import Interpreter
from support.models import floats, ints, make_model, noise, on_numpy
from support.passes import apply, checked, ops_of, reasons_of

X = {"x": noise(2, 3, 4)}
DYNAMIC = {"x": ["batch", "length", 4]}
NUMBERS = {
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "four": ints(4),
    "ten": ints(10),
    "rest": ints(-1),
    "i0": np.array(0),
    "i1": np.array(1),
}


def simplified(body, *passes, outputs="y", inputs=X, shapes=DYNAMIC, opset=17, **weights):
    return checked(make_model(body, inputs, NUMBERS | weights, outputs, opset, shapes), inputs, *passes)


@pytest.mark.parametrize(("parts", "target"), [("b, l, two, two", [0, 0, 2, 2]), ("b, four, l", [0, 4, -1])])
def test_shape_arithmetic_becomes_a_target_that_stays_dynamic(parts, target):
    body = "s = Shape(x) b0 = Gather(s, i0) b = Unsqueeze(b0, zero) l = Slice(s, one, two) "
    step = simplified(f"{body} t = Concat<axis=0>({parts}) y = Reshape(x, t)", "fold-shapes")
    assert ops_of(step) == ["Reshape"]
    assert [each.tolist() for each in step.program.constants.values()] == [target]


def test_two_sizes_that_move_keep_their_arithmetic():
    body = (
        "s = Shape(x) b = Slice(s, zero, one) l = Slice(s, one, two) t = Concat<axis=0>(l, b, four) y = Reshape(x, t)"
    )
    assert "more than one size" in reasons_of(simplified(body, "fold-shapes"))


@pytest.mark.parametrize(
    "body",
    [
        "c = Slice(x, zero, ten, one) y = Shape<start=1>(c)",
        "s = Shape(other) y = Expand(x, s)",
        "a = Add(x, other) s = Shape(a) y = Expand(x, s)",
    ],
)
def test_sizes_that_are_only_likely_are_not_acted_on(body):
    inputs = {"x": noise(2, 1, 4), "other": noise(2, 5, 4)}
    shapes = DYNAMIC | {"other": ["batch", "keys", 4]}
    step = simplified(body, "fold-constants", "fold-shapes", "clean-up", inputs=inputs, shapes=shapes)
    assert ops_of(step)[-1] in ("Shape", "Expand")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[0,2,1]>(a)", ["Transpose"]),
        ("a = Transpose<perm=[1,2,0]>(x) b = Transpose<perm=[2,0,1]>(a) y = Relu(b)", ["Relu"]),
        ("a = Flatten(x) b = Unsqueeze(a, zero) y = Reshape(b, rest)", ["Reshape"]),
        ("a = Unsqueeze(x, one) y = Unsqueeze(a, rest)", ["Unsqueeze"]),
        ("a = Slice(x, one, ten, two) b = Slice(a, one, two, rest) y = Slice(b, rest, zero, one, rest)", ["Slice"]),
        ("a = Slice(x, one, rest, two) y = Slice(a, one, ten, two)", ["Slice", "Slice"]),
        ("a = Flatten<axis=2>(x) y = Reshape(a, copying)", ["Flatten", "Reshape"]),
        ("a = Flatten<axis=2>(x) t = Transpose(a) y = Gemm(t, a)", ["Flatten", "Gemm"]),
        (
            "a = Flatten<axis=2>(x) t = Transpose<perm=[0,1]>(a) y = Gemm<transA=1>(t, a)",
            ["Flatten", "Transpose", "Gemm"],
        ),
    ],
)
def test_layout_runs_merge(body, left):
    assert ops_of(simplified(body, "merge-layout", copying=ints(0, 2, 2))) == left


def test_a_batch_flattened_around_a_transpose():
    body = "a = Reshape(x, flat) t = Transpose<perm=[0,2,1]>(a) y = Reshape(t, back)"
    step = simplified(
        body, "merge-layout", inputs={"x": noise(2, 3, 4, 5)}, shapes={}, flat=ints(-1, 4, 5), back=ints(2, 3, 5, 4)
    )
    assert ops_of(step) == ["Transpose"]


@pytest.mark.parametrize("opset", [11, 17])
def test_sequences_become_their_items(opset):
    body = (
        "s = SplitToSequence<axis=2, keepdims=0>(x) first = SequenceAt(s, i0) r = Relu(first) "
        "less = SequenceErase(s, i1) "
        "more = SequenceInsert(less, r) y = ConcatFromSequence<axis=0, new_axis=1>(more) z = SequenceLength(more)"
    )
    step = simplified(body, "remove-sequences", outputs="y, z", opset=opset)
    assert not any("Sequence" in op for op in ops_of(step))


def test_a_sequence_of_dynamic_length_stays():
    step = simplified("s = SplitToSequence<axis=1>(x) y = SequenceAt(s, i0)", "remove-sequences")
    assert ops_of(step) == ["SplitToSequence", "SequenceAt"]
    assert "not known" in reasons_of(step)


def test_equal_weights_and_nodes_merge_and_outputs_keep_their_names():
    body = "a = Mul(x, w) y = Mul(x, copy) z = Mul(x, w) u = Mul(x, negative_zero) v = Add(a, u)"
    weights = {"w": floats(0, 1, 2, 3), "copy": floats(0, 1, 2, 3), "negative_zero": floats(-0.0, 1, 2, 3)}
    step = simplified(body, "merge-duplicates", outputs="y, z, v", **weights)
    assert ops_of(step).count("Mul") == 2
    assert len(step.program.constants) == 2
    assert step.program.calls[0].origins == ("a", "y", "z")


def test_random_nodes_never_merge():
    step = apply(make_model("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", X), "merge-duplicates")
    assert ops_of(step).count("RandomNormalLike") == 2


FUNCTIONS = """
<domain: "custom", opset_import: ["" : 17, "custom" : 1]> Outer(v) => (r) { t = custom.Inner<alpha=0.3>(v) r = Neg(t) }
<domain: "custom", opset_import: ["" : 17]> Inner<alpha>(v) => (t) { t = Elu<alpha: float = @alpha>(v) }
"""


@pytest.mark.parametrize(("name", "options"), [("inline-functions", {}), ("set-opset", {"version": 21})])
def test_functions_inline_and_keep_their_callers_as_origins(name, options):
    model = make_model("t = custom.Outer(x) y = custom.Outer(t)", X, functions=FUNCTIONS)
    step = checked(model, X, name, **options)
    assert [(call.op, *call.origins) for call in step.program.calls] == [
        ("Elu", "t"),
        ("Neg", "t"),
        ("Elu", "y"),
        ("Neg", "y"),
    ]
    assert not step.model.functions


@pytest.mark.parametrize("version", [13, 21])
def test_the_opset_changes_and_weights_and_metadata_survive(version):
    body = "m = MatMul(x, w) u = Unsqueeze<axes=[0]>(m) y = Softmax<axis=2>(u)"
    model = make_model(body, X, {"w": noise(4, 100)}, opset=11)
    model.metadata_props.add(key="licence", value="kept")
    step = checked(model, X, "set-opset", version=version)
    assert step.model.opset_imports[""] == version
    assert step.model.metadata_props == {"licence": "kept"}
    assert {origin for call in step.program.calls for origin in call.origins} == {"m", "u", "y"}


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)",
        'Resize(x, "", scales)',
        'ConvTranspose<auto_pad="SAME_UPPER", strides=[2], output_padding=[1]>(x, w)',
    ],
)
def test_sizes_that_onnx_misjudges_are_not_folded(node):
    inputs = {"x": noise(1, 10, 5)}
    weights = {"scales": floats(1, 0.7, 1), "w": noise(10, 2, 3)}
    model = make_model(f"a = {node} r = Relu(a) y = Shape(r)", inputs, weights)
    step = apply(model, "fold-constants", "fold-shapes")
    assert Interpreter().run(step.program, [inputs["x"]])[0].tolist() == on_numpy(model, inputs)[0].tolist()


def test_a_narrowing_cast_of_data_stays():
    body = "a = Identity(x) b = Cast<to=6>(a) y = Cast<to=7>(b)"
    assert ops_of(simplified(body, "fold-shapes", inputs={"x": ints(2**32 + 1, 5)}, shapes={})).count("Cast") == 2


def test_placeholder_names_are_not_equal_sizes():
    body = "t = Transpose(x) s = Shape(t) y = Reshape(x, s)"
    step = simplified(body, "fold-shapes", "clean-up", inputs={"x": noise(2, 3)}, shapes={"x": ["None", "None"]})
    assert "Reshape" in ops_of(step)


def test_an_empty_cache_still_reshapes():
    body = "s = Shape(x) l = Slice(s, one, two) b = Slice(s, zero, one) d = Mul(b, two) t = Concat<axis=0>(d, l, two) "
    body += "y = Reshape(x, t)"
    assert "may be zero" in reasons_of(simplified(body, "fold-shapes", inputs={"x": noise(2, 0, 4)}))
