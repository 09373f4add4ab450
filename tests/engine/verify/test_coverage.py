"""Verification reaches every subgraph and tries realistic extremes, or says what it never ran."""

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions
from support.models import floats, ints, make_model, noise, save_model
from support.verification import plant_pass, verify

X = {"x": noise(2, 4)}


def branching(condition, otherwise, inputs=X, weights=None, shapes=None):
    """A model whose else branch, which `condition` keeps the given inputs away from, applies `otherwise`."""
    branches = f"then_branch = t () => (a) {{ a = Tanh(x) }}, else_branch = e () => (b) {{ [inner] b = {otherwise} }}"
    return make_model(f"{condition} y = If<{branches}>(c)", inputs, weights, shapes=shapes)


CONDITIONS = {
    "flag negated": ("c = Identity(flag)", {"flag": np.array(True)}, {}, {}),
    "mode=2": ("c = Less(mode, two)", {"mode": np.array(0)}, {"two": np.array(2)}, {}),
    "n=1": ("s = Shape<end=1>(x) c = Greater(s, one)", {}, {"one": ints(1)}, {"x": ["n", 4]}),
    "x all negative": ("m = ReduceMax<keepdims=0>(x) c = Greater(m, zero)", {}, {"zero": floats(0)}, {}),
    "the else_branch of 'y' forced to run": ("m = ReduceMax<keepdims=0>(x) c = Less(m, k)", {}, {"k": floats(1e9)}, {}),
}


@pytest.mark.parametrize("way", CONDITIONS)
def test_a_branch_that_the_inputs_do_not_take_is_reached(way):
    condition, more_inputs, weights, shapes = CONDITIONS[way]
    inputs = X | more_inputs
    original = branching(condition, "Sin(x)", inputs, weights, shapes)
    right = verify(original, original, inputs, changed={"inner"})
    assert right.verdict == "passed"
    assert way in right.cases
    wrong = verify(original, branching(condition, "Cos(x)", inputs, weights, shapes), inputs, changed={"inner"})
    assert wrong.verdict == "failed"
    assert way in wrong.note


def test_a_loop_that_never_iterates_and_a_branch_inside_it_are_reached():
    def model(operator):
        branches = (
            f"then_branch = t () => (a) {{ a = Neg(v) }}, else_branch = e () => (b) {{ [inner] b = {operator}(v) }}"
        )
        body = f"g (int64 i, bool c, float[2,4] v) => (bool d, w) {{ d = Identity(c) w = If<{branches}>(c) }}"
        return make_model(f'y = Loop<body = {body}>(never, "", x)', X, {"never": np.array(0)})

    assert verify(model("Sin"), model("Sin"), X, changed={"inner"}).verdict == "passed"
    assert verify(model("Sin"), model("Cos"), X, changed={"inner"}).verdict == "failed"


def test_a_branch_is_checked_alone_if_what_follows_cannot_take_its_result():
    def model(operator):
        branches = (
            "then_branch = t () => (a) { a = Tanh(x) }, "
            f"else_branch = e () => (b) {{ r = Transpose(x) [inner] b = {operator}(r) }}"
        )
        body = f"m = ReduceMax<keepdims=0>(x) c = Less(m, k) u = If<{branches}>(c) y = MatMul(u, w)"
        return make_model(body, X, {"k": floats(1e9), "w": noise(4, 3)})

    assert verify(model("Sin"), model("Sin"), X, changed={"inner"}).verdict == "passed"
    assert verify(model("Sin"), model("Cos"), X, changed={"inner"}).verdict == "failed"


def test_changed_nodes_that_cannot_be_reached_are_named(tmp_path, monkeypatch):
    def drop_relu(editor):
        for node in editor.nodes("Relu"):
            editor.bypass(node, "its input is never negative")

    # The else branch cannot take these inputs, so not even forcing it helps.
    branches = (
        "then_branch = t () => (a) { a = Tanh(x) }, "
        "else_branch = e () => (b) { p = Gather(x, far) [relu] r = Relu(p) [last] b = Neg(r) }"
    )
    body = f"m = ReduceMax<keepdims=0>(x) c = Less(m, k) y = If<{branches}>(c)"
    document = Document(save_model(tmp_path, make_model(body, X, {"k": floats(1e9), "far": ints(50)})))
    plant_pass(monkeypatch, "drop-relu", drop_relu)
    document.apply("drop-relu")
    result = document.verify()
    assert result.verdict == "inconclusive"
    assert result.never_ran == ("last",)
    assert "last" in result.note


def test_an_unreached_branch_that_no_pass_changed_casts_no_doubt():
    weights = {"k": floats(1e9), "far": ints(50)}
    model = branching("m = ReduceMax<keepdims=0>(x) c = Less(m, k)", "Gather(x, far)", weights=weights)
    assert verify(model, model, X, changed={"m"}).verdict == "passed"


@pytest.mark.parametrize("name", ["position_ids", "t"])
def test_late_positions_are_tried(name):
    def model(to):
        body = f"h = Cast<to={to}>({name}) p = Cast<to=1>(h) y = Cos(p)"
        return make_model(body, {name: ints(0, 1, 2, 3)[None]})

    result = verify(model(1), model(10))
    assert result.verdict == "failed"
    assert "positions up to 4,095" in result.note


def test_positions_stay_within_their_table():
    model = make_model("y = Gather(table, position_ids)", {"position_ids": ints(0, 1)[None]}, {"table": noise(64, 2)})
    assert verify(model, model).cases == ("positions up to 63",)


def test_a_padded_mask_is_tried():
    inputs = {"x": noise(1, 8), "attention_mask": np.ones((1, 8), np.int64)}
    original = make_model("m = Cast<to=1>(attention_mask) y = Mul(x, m)", inputs)
    assert "a padded mask" in verify(original, make_model("y = Identity(x)", inputs)).note


def test_a_filled_cache_is_tried():
    inputs = {"x": noise(1, 2, 3, 4), "past_key": noise(1, 2, 0, 4)}
    shapes = {"past_key": [1, 2, "past_length", 4]}
    original = make_model("y = Concat<axis=2>(past_key, x)", inputs, shapes=shapes)
    swapped = make_model("y = Concat<axis=2>(x, past_key)", inputs, shapes=shapes)
    result = verify(original, swapped)
    assert result.verdict == "failed"
    assert "a filled KV cache" in result.note


def rare_branch_in_a_function():
    function = """<domain: "custom", opset_import: ["" : 17]> F (p, c) => (q) { q = If<
        then_branch = t () => (float[2,4] a) { i = Identity(p) r = RandomUniformLike(i) a = Add(i, r) },
        else_branch = e () => (float[2,4] b) { b = Tanh(p) }>(c) }"""
    body = "m = ReduceMax<keepdims=0>(x) c = Greater(m, k) u = custom.F(x, c) y = custom.F(u, c)"
    return make_model(body, X, {"k": floats(1e9)}, "float[2,4] y", functions=function)


def test_branches_of_inlined_functions_are_reached_in_the_file_and_on_the_gpu(tmp_path, adapter):
    document = Document(save_model(tmp_path, rare_branch_in_a_function()))
    document.optimize("inline-functions,clean-up", verify=False)
    for result in (document.export(tmp_path / "out.onnx").verification, document.verify(RunOptions(backend="wgpu"))):
        assert result.verdict == "passed"
        assert any("forced to run" in case for case in result.cases)


def test_an_output_for_which_nothing_is_selected_proves_nothing():
    def model(threshold):
        body = "c = Greater(x, k) s = Compress(x, c) y = Neg(s)"
        return make_model(body, {"x": noise(8)}, {"k": floats(threshold)})

    result = verify(model(50), model(50), changed={"y"})
    assert result.verdict == "inconclusive"
    assert "y stayed empty" in result.note
    assert verify(model(-50), model(-50), changed={"y"}).verdict == "passed"


def test_freezing_takes_the_branches_that_the_sizes_decide(tmp_path):
    def squeeze(x, y):
        return f""" {y}s = Shape({x}) {y}d = Gather({y}s, one) {y}c = Equal({y}d, one)
            {y} = If<then_branch = t () => ({y}a) {{ {y}a = Squeeze({x}, one) }},
                     else_branch = e () => ({y}b) {{ {y}b = Identity({x}) }}>({y}c) """

    inputs = {"x": noise(2, 1, 5, 4)}
    body = squeeze("x", "u") + squeeze("u", "v") + "y = ReduceSum<keepdims=0>(v)"
    model = make_model(body, inputs, {"one": ints(1)}, "float y", shapes={"x": ["n", "c", "t", 4]})
    document = Document(save_model(tmp_path, model))
    document.set_inputs(arrays=inputs)
    document.apply("freeze-shapes")
    result = document.export(tmp_path / "out.onnx").verification
    assert result.verdict == "passed"
    assert "onnxruntime" in result.judges
