"""to-float16: what ONNX Runtime can run of it, and what stays float32."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from onnxscope.engine import UsageError
from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.records.steps import PassChoice
from support.models import assert_same, floats, ints, make_model, noise, on_onnxruntime
from support.passes import apply, checked, ops_of, reasons_of

TOLERANCE = 2e-2


def halved(body, inputs, weights=None, **options):
    return checked(make_model(body, inputs, weights, **options), inputs, "to-float16", tolerance=TOLERANCE)


def in_float16(step):
    """The operators that were converted."""
    nodes = (node for node in step.model.graph.all_nodes() if node.op_type != "Cast")
    return [node.op_type for node in nodes if any(is_half(step, value) for value in node.inputs if value)]


def is_half(step, value):
    fact = step.facts.get(value.name)
    return value.dtype == ir.DataType.FLOAT16 or (fact is not None and str(fact.type) == "float16")


def ops_after_onnxruntimes_fusions(step, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(ir.to_proto(step.model).SerializeToString(), options, ["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(folder / "fused.onnx").graph.node]


HEADS = {name: noise(1, 2, 3, 8, seed=at) for at, name in enumerate("qkv")}
CHANNELS = {"s": noise(2), "b": noise(2, seed=1), "m": noise(2, seed=2), "v": floats(1, 2)}


@pytest.mark.parametrize(
    ("body", "inputs", "weights", "opset"),
    [
        ("y = Attention(q, k, v)", HEADS, {}, 23),
        ("y = Attention(q, k, v, mask)", {**HEADS, "mask": noise(3, 3)}, {}, 23),
        ("y = RMSNormalization(x, g)", {"x": noise(2, 8)}, {"g": noise(8)}, 23),
        ("y = BatchNormalization(x, s, b, m, v)", {"x": noise(1, 2, 3)}, CHANNELS, 15),
        ("y = Pow(x, e)", {"x": noise(4), "e": floats(2)}, {}, 17),
        ('y = Resize(x, "", scales)', {"x": noise(1, 1, 1, 1000)}, {"scales": floats(1, 1, 1, 1.0001)}, 17),
    ],
)
def test_types_that_runtimes_bind_together_change_together(body, inputs, weights, opset):
    assert len(in_float16(halved(body, inputs, weights, opset=opset))) == 1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('y = ScatterND<reduction="add">(x, at, x)', "ONNX Runtime cannot run"),
        ('y = ScatterElements<reduction="mul">(x, at, column)', "ONNX Runtime cannot run"),
        ("y = MeanVarianceNormalization<axes=[1]>(x)", "ONNX Runtime cannot run"),
        ("q = SplitToSequence(x) r = SequenceInsert(q, x) y = ConcatFromSequence<axis=0>(r)", "does not take float16"),
    ],
)
def test_what_cannot_run_in_float16_stays_float32(body, reason):
    step = halved(body, {"x": noise(2, 4)}, {"at": ints(1, 0)[:, None], "column": noise(2, 1)})
    assert reason in reasons_of(step)


POSITIONS = {"x": noise(4, 8), "ids": ints(3001, 3002, 70003, 3005), "t": floats(998.7, 3001.3, 5, 77.7)}
ANGLES = {
    "rates": (1e4 ** -(np.arange(8) / 8)).astype(np.float32),
    "row": (1e4 ** -(np.arange(8) / 8)).astype(np.float32)[None],
    "axis": ints(1),
    "start": np.array(3001, np.float32),
    "stop": np.array(3005, np.float32),
    "step": np.array(1, np.float32),
    "w": noise(8, 8) / 4,
    "yes": np.array(True),
    "twice": np.array(2),
}


@pytest.mark.parametrize(
    "making",
    [
        "p = Cast<to=1>(ids) u = Unsqueeze(p, axis) a = Mul(u, rates) c = Cos(a)",
        "p = Cast<to=1>(ids) u = Unsqueeze(p, axis) a = MatMul(u, row) b = Transpose(a) s = Sin(b) c = Transpose(s)",
        'p = Range(start, stop, step) a = Einsum<equation="i,j->ij">(p, rates) c = Sin(a)',
        "u = Unsqueeze(t, axis) e = Exp(rates) a = Mul(u, e) c = Cos(a)",
        "p = Cast<to=1>(ids) u = Unsqueeze(p, axis) a = Add(u, x) c = Sub(a, u)",
        "p = Cast<to=1>(ids) u = Unsqueeze(p, axis) g = Greater(u, start) c = Cast<to=1>(g)",
        "u = Unsqueeze(t, axis) a = Add(u, step) i = Cast<to=7>(a) r = Mod(i, twice) c = Cast<to=1>(r)",
        """u = Unsqueeze(t, axis) a = If(yes) <then_branch = g () => (float[4,8] p) { p = Mul(u, rates) },
            else_branch = h () => (float[4,8] q) { q = Add(u, rates) }> c = Sin(a)""",
        """u = Unsqueeze(t, axis) e, a = Loop(twice, yes, u) <body = g (int64 i, bool k, float[4,1] p) =>
            (bool l, float[4,1] q, float[4,1] s) { l = Identity(k) s = Sin(p) q = Add(p, step) }>
            c = Gather(a, axis)""",
    ],
)
def test_positions_and_angles_stay_exact_and_the_layers_are_converted(making):
    step = halved(f"{making} m = MatMul(x, w) y = Mul(m, c)", POSITIONS, ANGLES)
    assert "MatMul" in in_float16(step)
    assert "position" in reasons_of(step)


def test_a_division_by_a_size_does_not_overflow():
    inputs = {"x": noise(70000) + 1}
    halved("n = Size(x) f = Cast<to=1>(n) m = Div(x, f) y = ReduceSum(m)", inputs)


def test_computed_scales_of_a_resize_stay_exact():
    inputs = {"x": noise(1, 1, 1, 3000), "s": floats(1, 1, 1, 0.5002)}
    step = halved(
        'scales = Add(s, s2) y = Resize<mode="linear">(x, "", scales)', inputs, {"s2": floats(0, 0, 0, 0.5002)}
    )
    assert in_float16(step) == ["Resize"]


def test_embeddings_masks_and_bytes_are_no_positions():
    inputs = {"ids": ints(1, 0, 2), "mask": ints(1, 1, 0), "pixels": np.array([1, 2, 3], np.uint8)}
    body = """e = Gather(table, ids) f = Cast<to=1>(mask) n = Sub(one, f) m = Mul(n, fill) a = Add(e, m)
        s = Softmax(a) p = Cast<to=1>(pixels) y = Mul(s, p)"""
    step = halved(body, inputs, {"table": noise(3, 3), "one": floats(1), "fill": floats(-1e4)})
    assert in_float16(step) == ["Gather", "Add", "Softmax", "Mul"]


def test_branches_share_the_float16_form_of_an_outer_weight():
    body = """y = If(c) <then_branch = t () => (float[1,8] a) { a = MatMul(x, w) },
        else_branch = e () => (float[1,8] b) { r = Relu(x) b = MatMul(r, w) }> z = MatMul(y, w)"""
    step = halved(body, {"x": noise(1, 8), "c": np.array(False)}, {"w": noise(8, 8) / 4}, outputs="z")
    assert [name for graph in step.model.graphs() for name in graph.initializers] == ["w.float16"]


def test_a_large_weight_that_a_kept_node_reads_too_is_stored_once():
    inputs = {"x": noise(1, 256)}
    model = make_model("h = MatMul(x, w) y = MatMul(h, w)", inputs, {"w": noise(256, 256) / 16})
    step = checked(model, inputs, "to-float16", keep="y", tolerance=TOLERANCE)
    assert in_float16(step) == ["MatMul"]
    assert list(step.model.graph.initializers) == ["w"]


LAYER_NORM = """m = ReduceMean<axes=[-1]>(u) d = Sub(u, m) s = Pow(d, two) v = ReduceMean<axes=[-1]>(s)
    e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r) g = Mul(n, scale) o = Add(g, bias)"""
RMS_NORM = """s = Mul(u, u) v = ReduceMean<axes=[-1]>(s) e = Add(v, epsilon) r = Sqrt(e) i = Reciprocal(r)
    n = Mul(u, i) o = Mul(n, scale)"""
LARGE = {"x": noise(2, 3, 8) * 300}
NORM_WEIGHTS = {
    "w": noise(8, 8) / 4,
    "two": np.array(2, np.float32),
    "epsilon": np.array(1e-12, np.float32),
    "scale": noise(8),
    "bias": noise(8, seed=1),
}


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize("before", ["u = MatMul(x, w)", "h = MatMul(x, w) u = Add(h, x)", "u = Transpose(x)"])
@pytest.mark.parametrize("norm", [LAYER_NORM, RMS_NORM], ids=["layer", "rms"])
def test_norms_stay_fusable_and_do_not_overflow(norm, before, opset, tmp_path):
    before = before.replace("Transpose", "Transpose<perm=[1,0,2]>")
    step = halved(f"{before} {norm} y = MatMul(o, w)", LARGE, NORM_WEIGHTS, opset=opset)
    assert in_float16(step)[-1] == "MatMul"
    step = step.then(PassChoice("clean-up", {})).then(PassChoice("propagate-casts", {}))
    fused = ops_of(step.then(PassChoice("fuse-norms", {})))
    assert "Norm" in fused
    assert not {"ReduceMean", "Mul"} & set(fused)
    on_runtime = ops_after_onnxruntimes_fusions(step, tmp_path)
    if norm is LAYER_NORM:
        assert {"LayerNormalization", "SkipLayerNormalization"} & set(on_runtime)


@pytest.mark.parametrize(
    "norm",
    [
        LAYER_NORM.replace("-1", "1"),
        "s = Mul(u, u) v = ReduceSum<axes=[-1]>(s) e = Max(v, epsilon) r = Sqrt(e) o = Div(u, r)",
        "v = ReduceSumSquare<axes=[-1]>(u) r = Sqrt(v) e = Add(r, epsilon) o = Div(u, e)",
        """m = ReduceMean<axes=[-1]>(u) s = Mul(u, u) a = ReduceMean<axes=[-1]>(s) b = Mul(m, m) v = Sub(a, b)
            e = Add(v, epsilon) r = Sqrt(e) d = Sub(u, m) o = Div(d, r)""",
    ],
)
def test_other_forms_of_normalization_do_not_overflow(norm):
    model = make_model(f"u = MatMul(x, w) {norm} y = Tanh(o)", LARGE, NORM_WEIGHTS, opset=12)
    step = apply(model, "to-float16")
    assert in_float16(step) == ["MatMul", "Tanh"]
    assert_same(Interpreter().run(step.program, [LARGE["x"]]), on_onnxruntime(model, LARGE), TOLERANCE)


def test_the_log_names_only_nodes_of_the_two_graphs_and_each_keeps_its_origin():
    step = apply(make_model("a = Relu(x) b = Tanh(a) y = Neg(b)", {"x": noise(3)}), "to-float16")
    rewrites = step.info.rewrites
    casts = [node.name for node in step.model.graph if node.op_type == "Cast"]
    assert [name for each in rewrites for name in each.added] == casts
    assert [name for each in rewrites for name in each.removed] == []
    assert [origins_of(node) for node in step.model.graph] == [("a",), ("a",), ("b",), ("y",), ("y",)]


def test_the_keep_list_may_name_nodes_that_were_merged_or_removed():
    model = make_model("i = Identity(x) a = Exp(i) b = Exp(i) y = Add(a, b)", {"x": noise(3)})
    step = apply(model, "clean-up", "merge-duplicates", "to-float16", keep="i,b")
    assert in_float16(step) == ["Add"]
    assert "'i' is on the list to keep, but an earlier pass has removed it." in step.info.notes
    with pytest.raises(UsageError, match="'j'"):
        apply(model, "clean-up", "to-float16", keep="j")
