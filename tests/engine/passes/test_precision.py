"""propagate-casts and to-float16."""

import numpy as np
import pytest

from onnxscope.engine import UsageError
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.records.names import join_names
from support.models import assert_same, floats, ints, make_model, noise, on_onnxruntime
from support.passes import apply, checked, ops_of, reasons_of

HALF = {"x": noise(3, 3, dtype=np.float16)}
FULL = {"x": noise(3, 3)}
WEIGHTS = {
    "flat": ints(-1),
    "w": noise(3, 3, seed=1),
    "flags": noise(3, 3) > 0,
    "two": floats(2),
    "third": floats(1 / 3),
}
UP = "Cast<to=1>"
DOWN = "Cast<to=10>"


def propagated(body, inputs, outputs="y", tolerance=None, **options):
    return checked(
        make_model(body, inputs, WEIGHTS, outputs),
        inputs,
        "propagate-casts",
        tolerance=tolerance,
        bit_exact=not tolerance,
        **options,
    )


@pytest.mark.parametrize("strategy", ["flood-fill", "insert-and-reduce"])
@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "left"),
    [
        (f"y = {UP}(x)", HALF, "y", "Cast"),
        (f"y = {UP}(x)", FULL, "y", "Identity"),
        (f"a = {UP}(x) b = {UP}(x) y = MatMul(a, b)", HALF, "y", "Cast MatMul"),
        (f"a = {UP}(x) b = {DOWN}(a) y = Neg(b) z = Exp(a)", HALF, "y, z", "Cast Neg Exp"),
        (f"a = {DOWN}(x) y = {UP}(a)", FULL, "y", "Cast Cast"),
        (f"a = {UP}(x) t = Transpose(a) r = Reshape(t, flat) y = {DOWN}(r)", HALF, "y", "Transpose Reshape"),
        (f"a = {UP}(x) z = Transpose(a) r = Relu(z) y = {DOWN}(r)", HALF, "y, z", "Transpose Cast Relu"),
        (f"a = {UP}(x) y = Where(flags, a, two)", HALF, "y", "Where Cast"),
        (f"a = {UP}(x) y = Where(flags, a, third)", HALF, "y", "Cast Where"),
        (f"m = MatMul(x, w) r = Relu(m) y = {DOWN}(r)", FULL, "y", "MatMul Cast Relu"),
        (f"m = MatMul(x, w) r = Relu(m) y = {DOWN}(r) z = Exp(r)", FULL, "y, z", "MatMul Relu Cast Exp"),
        (
            f"c = Concat<axis=0>(x, x) e = Exp(x) d = Concat<axis=0>(c, e) y = {DOWN}(d)",
            FULL,
            "y",
            "Concat Exp Concat Cast",
        ),
        (f"a = {UP}(x) s = Add(a, a) y = {DOWN}(s)", HALF, "y", "Cast Add Cast"),
        (f"a = {UP}(flags) y = Transpose(a)", HALF, "y", "Cast Transpose"),
    ],
)
def test_level_1_is_bit_exact_and_adds_no_casts(strategy, body, inputs, outputs, left):
    assert " ".join(ops_of(propagated(body, inputs, outputs, strategy=strategy))) == left


def test_the_strategy_none_only_cancels():
    body = f"a = {UP}(x) b = {DOWN}(a) c = {UP}(b) t = Transpose(c) y = {DOWN}(t)"
    assert ops_of(propagated(body, HALF, strategy="none")) == ["Cast", "Transpose", "Cast"]


@pytest.mark.parametrize("options", [{"level": 2}, {"level": 0, "allow": "Add"}])
def test_lossy_nodes_need_level_2_or_the_users_own_list(options):
    step = propagated(f"a = {UP}(x) s = Add(a, a) y = {DOWN}(s)", HALF, tolerance=1e-2, **options)
    assert ops_of(step) == ["Add"]
    assert step.info.notes[:4] == ("2 rounds.", "Casts inserted: none.", "Casts removed: a, y.", "Nodes retyped: s.")


def test_level_2_casts_for_the_side_consumers():
    body = f"m = MatMul(x, w) t = Tanh(m) y = {DOWN}(t) z = Exp(t)"
    assert ops_of(propagated(body, FULL, "y, z", 1e-2, level=2)) == ["MatMul", "Cast", "Tanh", "Cast", "Exp"]


def test_casts_in_subgraphs():
    branch = f"() => (float16[3,3] r) {{ a = {UP}(x) t = Transpose(a) r = {DOWN}(t) }}"
    inputs = {**HALF, "c": np.array(True)}
    assert "Cast" not in ops_of(propagated(f"y = If<then_branch = p {branch}, else_branch = q {branch}>(c)", inputs))


def test_a_mistyped_operator_in_the_allow_list_is_refused():
    with pytest.raises(UsageError, match="Tanhh"):
        apply(make_model("y = Tanh(x)", FULL), "propagate-casts", level=0, allow="Relu, Tanhh")


def test_float16_keeps_the_interface_the_listed_nodes_and_what_would_overflow():
    body = "m = MatMul(x, w) r = Relu(m) s = Softmax(r) big = Mul(s, huge) y = Sqrt(big) z = ArgMax(r)"
    model = make_model(body, FULL, {"w": WEIGHTS["w"], "huge": floats(1e6)}, "y, z")
    step = checked(model, FULL, "to-float16", keep="Softmax, y", tolerance=1e-2)
    assert ops_of(step) == ["Cast", "MatMul", "Relu", "Cast", "Softmax", "Mul", "Sqrt", "ArgMax"]
    assert "'huge' is outside float16's range" in reasons_of(step)
    with pytest.raises(UsageError, match="Softmacks"):
        apply(model, "to-float16", keep="Softmacks")


@pytest.mark.parametrize("name", [" spaced ", "a,b", "ends\\", "a\\,b"])
def test_any_name_can_be_kept_in_float32(name):
    model = make_model("r = Relu(x) s = Softmax(r) y = Tanh(s)", FULL)
    model.graph.node[1].name = name
    step = apply(model, "to-float16", keep=join_names([name, "Tanh"]))
    assert ops_of(step) == ["Cast", "Relu", "Cast", "Softmax", "Tanh"]


def test_float16_leaves_arithmetic_on_sizes_alone():
    inputs = {"x": noise(4099)}
    body = "s = Shape(x) f = Cast<to=1>(s) m = Mul(f, two) r = Floor(m) y = Cast<to=7>(r)"
    assert "computes with sizes" in reasons_of(checked(make_model(body, inputs, WEIGHTS), inputs, "to-float16"))


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize(
    "masking",
    [
        "s = Where(padded, lowest, p)",
        "f = Cast<to=1>(padded) m = Mul(f, lowest) t = Transpose(m) u = Transpose(t) s = Add(p, u)",
        "n = Shape(p) m = ConstantOfShape<value = float[1] {-1e9}>(n) s = Where(padded, m, p)",
    ],
)
def test_a_fully_masked_row_stays_finite_in_float16(masking, opset):
    inputs = {**FULL, "padded": np.array([[0, 0, 1], [0, 0, 0], [1, 1, 1]], bool)}
    weights = {"w": WEIGHTS["w"], "lowest": floats(np.finfo(np.float32).min)}
    model = make_model(f"p = MatMul(x, w) {masking} y = Softmax(s)", inputs, weights, opset=opset)
    step = apply(model, "to-float16")
    assert ops_of(step).count("Clip") == 1
    assert_same(Interpreter().run(step.program, list(inputs.values())), on_onnxruntime(model, inputs), 1e-2)


def test_a_large_value_that_is_no_mask_is_not_clipped():
    model = make_model("m = Mul(x, large) y = Neg(m)", FULL, {"large": floats(-1e6)})
    assert "Clip" not in ops_of(apply(model, "to-float16"))
