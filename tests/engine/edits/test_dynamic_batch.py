"""A dynamic batch, on small graphs that each bake the batch in one way. ONNX Runtime is the oracle."""

import numpy as np
import pytest

from onnxscope.engine.passes.edits.batch import lanes
from onnxscope.engine.records.errors import EditRefused
from support.edits import exported, opened, shapes_of
from support.models import assert_same, floats, ints, make_model, noise, on_onnxruntime

END = 2**63 - 1


def case(body, shape=(1, 4, 6), opset=17, **weights):
    """Lists among the weights are integers."""
    weights = {name: ints(*each) if isinstance(each, list) else np.asarray(each) for name, each in weights.items()}
    return make_model(body, {"x": noise(*shape)}, weights, opset=opset)


def assert_batches(folder, model, samples, axes=None, output_axes=None, **options):
    """The edit must be proven, and on ONNX Runtime the batch must give the source's single results."""
    document = opened(folder, model)
    step = document.apply("dynamic-batch", **options)
    verification = document.verify()
    assert verification.verdict == "passed", verification.note
    assert "equals 3 single runs" in verification.note
    assert step.declined == ()
    axes = {name: (axes or {}).get(name, 0) for name in samples[0]}
    batch = {
        name: samples[0][name] if axis is None else np.concatenate([each[name] for each in samples], axis)
        for name, axis in axes.items()
    }
    edited, outputs = exported(document, folder, batch)
    singles = [on_onnxruntime(model, sample) for sample in samples]
    for at, (name, got) in enumerate(outputs.items()):
        results = [each[at] for each in singles]
        is_stacked = got.ndim > results[0].ndim
        expected = np.stack(results) if is_stacked else np.concatenate(results, (output_axes or {}).get(name, 0))
        assert_same([got], [expected])
    return edited


def samples_of(model, count=5):
    shape = shapes_of(model.graph.input)["x"]
    return [{"x": noise(*shape, seed=seed)} for seed in range(count)]


SQUEEZED = "s = Squeeze(x, zero) "
BAKED = {
    "reshape": case("y = Reshape(x, t)", t=[1, 2, 12]),
    "reshape with a free size": case("y = Reshape(x, t)", t=[1, -1]),
    "reshape that copies a size": case("p = Transpose<perm=[1,0,2]>(x) y = Reshape(p, t)", t=[0, 2, 3]),
    "batch and heads": case(
        """a = Reshape(x, heads) b = Transpose<perm=[0,2,1,3]>(a) c = Reshape(b, merged) d = Transpose<perm=[0,2,1]>(c)
           e = MatMul(c, d) f = Add(e, bias) g = Softmax(f) h = MatMul(g, c) y = Reshape(h, back)""",
        heads=[1, 4, 2, 3],
        merged=[2, 4, 3],
        back=[1, 24],
        bias=noise(2, 4, 4),
    ),
    "sequence and batch": case(
        """a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, rows) c = Gemm(b, w, bias) d = Reshape(c, back)
           y = Transpose<perm=[1,0,2]>(d)""",
        rows=[4, 6],
        back=[4, 1, 5],
        w=noise(6, 5),
        bias=noise(4, 5),
    ),
    "two orders meet": case(
        "a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, rows) c = Reshape(x, rows) d = Mul(b, c) y = Reshape(d, back)",
        rows=[4, 6],
        back=[1, 4, 6],
    ),
    "across two axes": case("a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, t) y = Softmax(b)", t=[3, 8]),
    "class token": case("y = Concat<axis=1>(token, x)", token=noise(1, 1, 6)),
    "shared constant": case(
        "a = Reshape(x, t) b = Reshape(w, t) c = Concat<axis=1>(a, b) d = Add(b, a) y = Concat<axis=1>(c, d)",
        t=[1, 2, 12],
        w=noise(24),
    ),
    "expand": case("a = Reshape(x, t) y = Expand(a, e)", t=[4, 1, 6], e=[4, 2, 6]),
    "expand along the batch": case("a = Expand(x, e) y = Mul(a, w)", e=[2, 4, 6], w=noise(2, 1, 1)),
    "tile": case("a = Tile(x, r) y = Mul(a, w)", r=[2, 1, 2], w=noise(2, 1, 1)),
    "resize": case('y = Resize<mode="linear">(x, , , sizes)', (1, 2, 3, 3), sizes=[1, 2, 5, 4]),
    "constant of a shape": case("z = ConstantOfShape<value=float[1] {2}>(t) y = Concat<axis=2>(x, z)", t=[1, 4, 1]),
    "slice": case("y = Slice(x, starts, ends)", starts=[0, 1], ends=[1, 3]),
    "slice from the end": case("y = Slice(x, starts, ends)", starts=[-1, 1], ends=[END, 3]),
    "slice in opset 9": case("y = Slice<starts=[0,1], ends=[1,3]>(x)", opset=9),
    "initial state": case(
        "p = Transpose<perm=[1,0,2]>(x) all, h = GRU<hidden_size=2>(p, w, r, , , state) y = Squeeze(h, zero)",
        w=noise(1, 6, 6),
        r=noise(1, 6, 2),
        state=noise(1, 1, 2),
        zero=[0],
    ),
    "first sample": case("a = Gather(x, first) b = Transpose(a) y = MatMul(a, b)", first=0),
    "squeezed, then a convolution": case(
        SQUEEZED + "a = Relu(s) b = Unsqueeze(a, zero) y = Conv(b, w)", zero=[0], w=noise(2, 4, 3)
    ),
    "squeezed, then reduced": case(SQUEEZED + "a = ReduceMean<axes=[0]>(s) y = Sub(s, a)", zero=[0]),
    "squeezed to a scalar": case("a = ReduceSum(x, axes) y = Squeeze(a)", axes=[1, 2]),
    "squeezed in opset 11": case("s = Squeeze<axes=[0]>(x) y = Softmax<axis=0>(s)", opset=11),
    "squeezed vectors": case(
        SQUEEZED + "v = Gather(s, one) a = MatMul(s, v) b = MatMul(a, s) c = MatMul(w, b) y = MatMul(c, c)",
        zero=[0],
        one=1,
        w=noise(3, 6),
    ),
    "squeezed, padded and summed": case(
        SQUEEZED + "a = Pad(s, pads) b = CumSum(a, axis) c = Flatten<axis=0>(b) y = Slice(c, zero, five, one)",
        zero=[0],
        one=[1],
        five=[15],
        pads=[1, 0, 0, 2],
        axis=0,
    ),
    "squeezed, then a running product": case(SQUEEZED + "y = CumProd(s, axis)", opset=26, zero=[0], axis=0),
    "squeezed, then scattered in opset 9": case(
        "s = Squeeze<axes=[0]>(x) y = Scatter(s, at, u)", opset=9, at=ints(1, 3).reshape(1, 2), u=noise(1, 2)
    ),
    "squeezed, then ONNX Runtime's Gelu": case(SQUEEZED + "g = com.microsoft.Gelu(s) y = Cast<to=1>(g)", zero=[0]),
    "einsum": case(SQUEEZED + 'y = Einsum<equation="ik,jk->ij">(s, s)', zero=[0]),
    "own indices": case("i = ArgMax<axis=1, keepdims=0>(x) y = Gather<axis=1>(x, i)"),
    "indices into a table": case(
        SQUEEZED + "i = ArgMax<axis=0, keepdims=0>(s) y = Gather<axis=1>(w, i)", zero=[0], w=noise(2, 4, 3)
    ),
    "baked sample index": case("y = GatherND(x, at)", at=ints(0, 1, 0, 3).reshape(1, 2, 2)),
    "assignment": case(
        "u = Slice(x, zero, one, one) y = ScatterND(x, at, u)", zero=[0], one=[1], at=ints(0, 2).reshape(1, 1, 2)
    ),
    "stacked along the batch": case(
        "n = Neg(x) a = Concat<axis=0>(x, n) b = Conv(a, w) p, q = Split<axis=0>(b) y = Mul(p, q)", w=noise(2, 4, 3)
    ),
    "sequence": case(
        "a = Reshape(x, t) parts = SplitToSequence<axis=1, keepdims=0>(a) p = SequenceAt(parts, one) y = Reshape(p, u)",
        t=[1, 2, 12],
        u=[1, 3, 4],
        one=1,
    ),
    "size": case("a = Reshape(x, t) n = Size(a) f = Cast<to=1>(n) y = Div(a, f)", t=[1, 24]),
}


@pytest.mark.parametrize("name", BAKED)
def test_a_baked_batch_is_made_dynamic(tmp_path, name):
    assert_batches(tmp_path, BAKED[name], samples_of(BAKED[name]))


def test_shapes_are_declared_with_the_batch(tmp_path):
    body = "y = Reshape(x, t) z = Squeeze(y) r = Reshape(x, rows)"
    model = make_model(body, {"x": noise(1, 4, 6)}, {"t": ints(1, 24), "rows": ints(4, 6)}, outputs="y, z, r")
    edited = assert_batches(tmp_path, model, samples_of(model), dimension="n")
    assert shapes_of(edited.graph.input) == {"x": ("n", 4, 6)}
    assert shapes_of(edited.graph.output) == {"y": ("n", 24), "z": ("n", 24), "r": ("4*n", 6)}


def test_other_dynamic_dimensions_stay_dynamic(tmp_path):
    body = """
        shape = Shape(x) length = Slice(shape, one, two) a = Transpose<perm=[1,0,2]>(x)
        heads = Concat<axis=0>(length, two, three) b = Reshape(a, heads) c = Softmax<axis=1>(b)
        rows = Reshape(c, free) plain = Reshape(x, free) d = Add(rows, plain)
        back = Concat<axis=0>(one, length, six) y = Reshape(d, back)
    """
    weights = {"one": ints(1), "two": ints(2), "three": ints(3), "six": ints(6), "free": ints(-1, 6)}
    model = make_model(body, {"x": noise(1, 4, 6)}, weights, shapes={"x": (1, "length", 6)})
    for length in (1, 7):
        assert_batches(tmp_path, model, [{"x": noise(1, length, 6, seed=seed)} for seed in range(4)])


def test_a_model_that_takes_a_batch_keeps_its_nodes(tmp_path):
    body = "s = Shape(x) n = Slice(s, zero, one) t = Concat<axis=0>(n, free) y = Reshape(x, t)"
    model = case(body, zero=[0], one=[1], free=[-1])
    edited = assert_batches(tmp_path, model, samples_of(model))
    assert [node.op_type for node in edited.graph.node] == ["Shape", "Slice", "Concat", "Reshape"]


def test_recurrent_inputs_have_their_batch_second(tmp_path):
    def sample(seed):
        return {"x": noise(5, 1, 3, seed=seed), "state": noise(1, 1, 2, seed=seed), "gain": floats(2, 3)}

    body = "all, h = RNN<hidden_size=2>(x, w, r, , , state) a = Reshape(all, t) y = Mul(a, gain)"
    weights = {"w": noise(1, 2, 3), "r": noise(1, 2, 2), "t": ints(5, 1, 2)}
    model = make_model(body, sample(0), weights, outputs="y, h")
    axes = {"x": 1, "state": 1, "gain": None}
    edited = assert_batches(tmp_path, model, [sample(seed) for seed in range(4)], axes, {"y": 1, "h": 1})
    assert shapes_of(edited.graph.input) == {"x": (5, "batch", 3), "state": (1, "batch", 2), "gain": (2,)}


def test_it_is_proven_on_inputs_that_only_the_edited_model_takes(tmp_path):
    document = opened(tmp_path, BAKED["reshape"])
    document.apply("dynamic-batch")
    document.set_inputs(arrays={"x": noise(4, 4, 6)})
    assert document.verify().verdict == "passed"


def test_the_inputs_can_be_chosen(tmp_path):
    samples = [{"x": noise(4, 1, seed=seed), "gain": floats(2)} for seed in range(2)]
    model = make_model("a = Mul(x, gain) y = Reshape(a, t)", samples[0], {"t": ints(1, 4)})
    assert_batches(tmp_path, model, samples, {"x": 1, "gain": None}, inputs=("x:1",))


def test_functions_and_decided_branches_give_way(tmp_path):
    body = """
        s = Shape(x) n = Gather(s, zero) is_one = Equal(n, one)
        y = If(is_one) <then_branch = a () => (float[1,24] p) { p = custom.Flat(x) },
                        else_branch = b () => (float[1,24] q) { r = custom.Flat(x) q = Neg(r) }>
    """
    function = """<domain: "custom", opset_import: ["" : 17]>
        Flat (v) => (w) { t = Constant<value_ints=[1, 24]>() w = Reshape(v, t) }"""
    model = make_model(body, {"x": noise(1, 4, 6)}, {"zero": np.array(0), "one": np.array(1)}, functions=function)
    assert_batches(tmp_path, model, samples_of(model))


REPEATING = {
    "loop": case(
        """y = Loop(twice, go, x) <body = b (int64 i, bool c, float[1,4,6] v) => (bool on, float[1,4,6] u) {
               on = Identity(c) u = Add(v, x) }>""",
        twice=2,
        go=True,
    ),
    "scan": case(
        """s = ReduceSum<keepdims=0>(x, one)
           y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
               body = b (float[1,6] v, float[1,6] e) => (float[1,6] u, float[1,6] o) { u = Add(v, e) o = Neg(u) }>(s, x)
        """,
        one=[1],
    ),
}


@pytest.mark.parametrize("name", REPEATING)
def test_a_body_keeps_the_declarations_that_onnx_runtime_needs(tmp_path, name):
    assert_batches(tmp_path, REPEATING[name], samples_of(REPEATING[name]))


@pytest.mark.parametrize(
    ("condition", "other", "verdict"),
    [
        ("Identity(switch)", "Neg(x)", "passed"),
        ("Identity(switch)", "Softmax<axis=0>(x)", "failed"),
        ("Not(switch)", "Softmax<axis=0>(x)", "failed"),
        ("Less(level, high)", "Softmax<axis=0>(x)", "inconclusive"),
    ],
)
def test_a_branch_that_the_batch_never_ran_is_not_proven(tmp_path, condition, other, verdict):
    body = f"""c = {condition}
        y = If(c) <then_branch = a () => (float[1,4] p) {{ p = Relu(x) }},
                   else_branch = b () => (float[1,4] q) {{ q = {other} }}>"""
    inputs = {"x": noise(1, 4), "switch": np.array(True), "level": np.array(0, np.float32)}
    document = opened(tmp_path, make_model(body, inputs, {"high": np.array(100, np.float32)}))
    assert document.edit("dynamic-batch").verification.verdict == verdict


MIXING = {
    "mean": case("r = Reshape(x, t) m = ReduceMean<axes=[0]>(r) y = Add(r, m)", t=[1, 24]),
    "mean of everything": case("m = ReduceMean(x) y = Sub(x, m)"),
    "softmax": case("r = Relu(x) m = Softmax<axis=0>(r) y = Mul(r, m)"),
    "selection": case("p = Relu(x) m = NonZero(p) c = Cast<to=1>(m) y = ReduceSum(c)"),
    "fixed in a branch": case(
        """c = Constant<value=bool {1}>() d = ReduceMax<keepdims=0>(w) e = Identity(c)
           m = Loop(once, e, x) <body = b (int64 i, bool go, float[1,4,6] v) => (bool on, float[1,4,6] u) {
               on = Identity(go) u = Reshape(v, t) }> y = Mul(m, d)""",
        once=1,
        t=[1, 4, 6],
        w=noise(2),
    ),
}


@pytest.mark.parametrize("name", MIXING)
def test_the_verdict_names_the_node_that_mixes_or_fixes_the_samples(tmp_path, name):
    document = opened(tmp_path, MIXING[name])
    document.apply("dynamic-batch")
    verification = document.verify()
    assert verification.verdict == "failed"
    assert verification.first_divergence.node == "m"
    assert "node 'm'" in verification.note
    assert not document.export(tmp_path / "out.onnx").written


def test_mixing_that_the_outputs_hide_is_no_proof(tmp_path):
    model = case("m = Softmax<axis=0>(x) a = Mul(m, zero) y = Add(x, a)", zero=np.float32(0))
    document = opened(tmp_path, model)
    document.apply("dynamic-batch")
    verification = document.verify()
    assert verification.verdict == "inconclusive"
    assert "node 'm' (Softmax) mixes" in verification.note


def test_the_proof_finds_a_mask_that_is_taken_from_the_first_sample(tmp_path, monkeypatch):
    inputs = {"x": noise(1, 4), "mask": np.ones((1, 4), np.float32)}
    model = make_model("m = Gather(mask, zero) y = Mul(x, m)", inputs, {"zero": ints(0)})
    monkeypatch.setitem(lanes._LANES, "Gather", lambda site: [lanes.Lane({0: 0}, (0,))])
    document = opened(tmp_path, model)
    document.apply("dynamic-batch")
    verification = document.verify()
    assert verification.verdict == "failed"
    assert verification.first_divergence.node == "m"


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((4, 6), {}, "no input starts with a batch of 1"),
        ((4, 6), {"inputs": ("x",)}, "axis 0 of 'x' has the size 4"),
        ((1, 6), {"inputs": ("x:2",)}, "has no axis 2"),
        ((1, 6), {"inputs": ("z",)}, "no input 'z'"),
        ((1, 6), {"dimension": "3"}, "no name for a dimension"),
    ],
)
def test_refusals(tmp_path, shape, options, reason):
    document = opened(tmp_path, case("y = Relu(x)", shape))
    with pytest.raises(EditRefused, match=reason):
        document.apply("dynamic-batch", **options)
    assert len(document.steps) == 1
