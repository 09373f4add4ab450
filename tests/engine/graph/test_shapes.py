"""What inference proves is true on ONNX Runtime, and what it cannot prove it leaves unknown."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document
from onnxscope.engine.graph.invalid_models import invalid_model_context
from onnxscope.engine.graph.shapes import infer_shapes
from onnxscope.engine.passes.catalog import parse_pipeline
from support.models import assert_same, floats, ints, make_model, noise, on_onnxruntime, save_model, to_ir

WEIGHTS = {
    "w": noise(4, 3), "bias": noise(3), "zero": ints(0), "one": ints(1), "none": ints(), "two": np.array(2),
    "yes": np.array(True), "nine": ints(9),
}  # fmt: skip
SQUEEZE_IF = """s = Shape(x) d = Gather(s, one) c = Equal(d, one)
    u = If<then_branch = t () => (a) { a = Squeeze(x, one) }, else_branch = e () => (b) { b = Identity(x) }>(c)"""
# Each makes r, a matrix on some inputs or at first sight, and a tensor of another rank on others.
NOT_ALWAYS_MATRICES = {
    "a branch of unknown rank": f"""{SQUEEZE_IF} r = If<
        then_branch = t2 () => (a2) {{ a2 = ReduceMean<axes=[1], keepdims=0>(x) }},
        else_branch = e2 () => (b2) {{ b2 = Identity(u) }}>(pool)""",
    "a value that a Loop carries": """m = ReduceMean<axes=[1], keepdims=0>(x)
        r = Loop<body = g (int64 k, bool c, float[] p) => (bool d, float[] q) {
            d = Identity(c) q = Unsqueeze(p, zero) }>(two, yes, m)""",
    "a Squeeze without axes": "r = Squeeze(x)",
    "a Squeeze with empty axes": """m = ReduceMean<axes=[0]>(x) n = ReduceMean<axes=[1], keepdims=0>(m)
        r = Squeeze(n, none)""",
    "items of several ranks": f"""{SQUEEZE_IF} m = ReduceMean<axes=[1], keepdims=0>(x) q = SequenceConstruct(m, u)
        at = Cast<to=7>(pool) r = SequenceAt(q, at)""",
    "a target whose length varies": f"""{SQUEEZE_IF} all = Shape(u) last = Slice(all, one, nine) rest = Neg(one)
        target = Concat<axis=0>(rest, last) r = Reshape(x, target)""",
}  # fmt: skip


def exported(tmp_path, model):
    document = Document(save_model(tmp_path, model))
    for choice in parse_pipeline("default"):
        document.apply(choice.name)
    document.export(tmp_path / "out.onnx", verify=False)
    return tmp_path / "out.onnx"


@pytest.mark.parametrize("body", NOT_ALWAYS_MATRICES.values(), ids=NOT_ALWAYS_MATRICES)
def test_no_rewrite_rests_on_a_guessed_rank(tmp_path, body):
    inputs = {"x": noise(2, 5, 4), "pool": np.array(False)}
    body += " p = MatMul(r, w) y = Add(p, bias) z = Shape(r) rank = Size(z)"
    model = make_model(body, inputs, WEIGHTS, "float[] y, int64 rank", shapes={"x": ["n", "t", 4]})
    path = exported(tmp_path, model)
    for length in (1, 5):
        for pool in (False, True):
            inputs = {"x": noise(2, length, 4), "pool": np.array(pool)}
            assert_same(on_onnxruntime(path, inputs), on_onnxruntime(model, inputs))


def test_an_old_reshape_has_the_rank_of_its_targets_length():
    body = "s = Shape(x) t = Concat<axis=0>(s, one) y = Reshape(x, t)"
    model = make_model(body, {"x": noise(2, 4)}, WEIGHTS, opset=11, shapes={"x": ["n", 4]})
    assert infer_shapes(to_ir(model))["y"].shape == (None, None, None)


def test_a_loops_condition_may_change_its_rank():
    body = """y = Loop<body = g (int64 k, bool[1] c) => (bool[1] d, int64[] rank) {
        d = Reshape(c, one) s = Shape(c) rank = Size(s) }>(two, yes)"""
    facts = infer_shapes(to_ir(make_model(body, {"x": noise(2)}, WEIGHTS, "int64[2] y")))
    assert facts["c"].dtype == bool
    assert facts["c"].shape is None


def test_what_a_loop_stacks_has_no_named_size_because_it_may_never_run(tmp_path):
    body = """
        r = Loop<body = g (int64 k, bool c) => (bool d, float[] q) { d = Identity(c) q = Neg(x) }>(iterations, yes)
        a = Shape(x) b = Shape<start=1>(r) y = Sub(a, b)
    """
    inputs = {"x": noise(2, 4), "iterations": np.array(0)}
    model = make_model(body, inputs, WEIGHTS, shapes={"x": ["n", 4]})
    assert infer_shapes(to_ir(model))["r"].shape == (None, None, 4)
    assert_same(on_onnxruntime(exported(tmp_path, model), inputs), on_onnxruntime(model, inputs))


def test_a_guess_is_still_shown():
    body = """y = Loop<body = g (int64 k, bool c, float[] p) => (bool d, float[] q) {
        d = Identity(c) q = Neg(p) }>(two, yes, x)"""
    fact = infer_shapes(to_ir(make_model(body, {"x": noise(2, 4)}, WEIGHTS)))["q"]
    assert fact.shape is None
    assert fact.likely_shape == (2, 4)


BYTES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
EXTENSION_INPUTS = {
    "x": noise(2, 3, 4),
    "h": noise(2, 3, 4, dtype=np.float16),
    "q": BYTES,
    "ids": np.int32([[0, 1, 2]]),
}
EXTENSION_WEIGHTS = {
    "g": noise(4), "gh": noise(4, dtype=np.float16), "m": noise(4, 4), "s": floats(0.5)[0], "z": np.uint8(3),
    "qm": BYTES[0].T.copy(), "qv": BYTES[0, 0], "qa": BYTES[0], "qkv": noise(4, 12), "b12": noise(12),
    "image": BYTES[None], "kernel": noise(2, 3, 1), "c": np.array([True]),
}  # fmt: skip


@pytest.mark.parametrize(
    ("outputs", "call"),
    [
        ("y", "SimplifiedLayerNormalization(h, g)"),
        ("y", "SimplifiedLayerNormalization(x, gh)"),
        ("y", "LayerNormalization(h, g)"),
        ("y", "com.microsoft.SkipLayerNormalization(x, x, g)"),
        ("y", "com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)"),
        ("y", "com.microsoft.BiasGelu(x, g)"),
        ("y", "com.microsoft.FusedMatMul(m, qkv)"),
        ("y", 'com.microsoft.FusedGemm<activation="Relu">(m, m)'),
        ("y", 'com.microsoft.FusedConv<activation="Relu">(x, kernel)'),
        ("y", "com.microsoft.Attention<num_heads=2>(x, qkv, b12)"),
        ("y, k, v", "com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)"),
        ("y, k", 'com.microsoft.EmbedLayerNormalization(ids, "", m, m, "", g, g)'),
        ("y", "com.microsoft.QuantizeLinear(x, s, z)"),
        ("y", "com.microsoft.DequantizeLinear(q, s, z)"),
        ("y", "com.microsoft.QLinearAdd(qv, s, z, q, s, z, s, z)"),
        ("y", "com.microsoft.QLinearConcat<axis=0>(s, z, q, s, z, q, s, z)"),
        ("y", "com.microsoft.QLinearWhere(c, qv, s, z, q, s, z, s, z)"),
        ("y", "com.microsoft.QLinearGlobalAveragePool<channels_last=0>(image, s, z, s, z)"),
        ("y", "com.microsoft.QGemm(qa, s, z, qm, s, z)"),
        ("y", 'com.microsoft.QGemm(qa, s, z, qm, s, z, "", s, z)'),
        ("y", "com.microsoft.MatMulIntegerToFloat(q, qm, s, s)"),
        ("y", "com.microsoft.DynamicQuantizeMatMul(x, qm, s)"),
    ],
)
def test_onnxruntimes_operators_have_its_types_and_ranks(outputs, call):
    model = make_model(f"{outputs} = {call}", EXTENSION_INPUTS, EXTENSION_WEIGHTS, outputs, opset=13)
    for output in model.graph.output:
        output.ClearField("type")
    facts = infer_shapes(to_ir(model))
    for name, result in zip(outputs.split(", "), on_onnxruntime(model, EXTENSION_INPUTS), strict=True):
        assert facts[name].dtype == result.dtype
        assert all(dim in (None, size) for dim, size in zip(facts[name].shape, result.shape, strict=True))


def test_an_input_of_unknown_type_gives_a_result_of_unknown_type():
    body = "u = custom.Unknown(x) g = com.microsoft.Gelu(u) q = com.microsoft.QuantizeLinear(x, s, u) y = Neg(x)"
    facts = infer_shapes(to_ir(make_model(body, {"x": noise(2)}, {"s": floats(1)})))
    assert facts["g"].type is None
    assert facts["q"].type is None


def test_a_norm_of_mixed_types_keeps_its_output_and_the_cast_after_it(tmp_path):
    body = "y = SimplifiedLayerNormalization(h, g) r = Cast<to=10>(y) z = Neg(r)"
    inputs = {"h": noise(2, 4, dtype=np.float16)}
    model = make_model(body, inputs, {"g": noise(4)}, "float[2,4] y, float16[2,4] z")
    assert_same(on_onnxruntime(exported(tmp_path, model), inputs), on_onnxruntime(model, inputs))


def test_an_export_keeps_its_outputs_types_even_if_they_look_stale(tmp_path):
    model = make_model("y = Relu(x)", {"x": noise(2)})
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    assert onnx.load(exported(tmp_path, model)).graph.output[0].type == model.graph.output[0].type


@pytest.mark.parametrize("first", ["LayerNormalization(x, g)", "custom.Unknown(x)"])
def test_a_sequence_of_unknown_type_stops_no_pass(tmp_path, first):
    body = f"a = {first} q = SplitToSequence(a) y = ConcatFromSequence<axis=0>(q)"
    model = make_model(body, {"x": noise(2, 4)}, {"g": noise(4)}, "float[2,4] y", opset=13)
    assert onnx.load(exported(tmp_path, model)).graph.node[0].output == ["a"]


@pytest.mark.parametrize(
    "body", ["y = LayerNormalization(x, g)", "y = SimplifiedLayerNormalization(x, g)", "y = Add(x, g)"]
)
def test_our_own_error_is_not_blamed_on_a_model_that_runs(body):
    model = make_model(body, {"x": noise(2, 4)}, {"g": noise(4)}, "float[2,4] y", opset=13, shapes={"x": None})
    with pytest.raises(AttributeError), invalid_model_context(to_ir(model)):
        raise AttributeError
