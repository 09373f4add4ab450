"""The passes that close the gaps in a provider's kernels."""

import numpy as np
import pytest

from support.models import floats, ints, make_model, noise
from support.passes import apply, checked, ops_of, reasons_of

X = {"x": noise(2, 4, 3)}
TIES = {"x": floats(1, 3, 3, 0, -np.inf, -np.inf, -np.inf, -np.inf, 2, 2, 2, 2).reshape(3, 4)}
FLAGS = {"a": np.array([False, False, True, True]), "b": np.array([False, True, False, True])}
SCALES = {"s": noise(3), "t": noise(3, seed=1)}


@pytest.mark.parametrize(
    ("body", "inputs", "opset"),
    [
        ("y = Hardmax(x)", TIES, 11),
        ("y = Hardmax<axis=0>(x)", TIES, 18),
        ("y = Hardmax<axis=1>(x)", X, 13),
        ("y = Sum(x, x, s)", X, 17),
        ("y = Sum(x)", X, 17),
        ("y = Mean(x, s, t)", X, 17),
        ("y = IsNaN(x)", {"x": floats(1, np.nan, np.inf)}, 17),
        ("y = Or(a, b)", FLAGS, 17),
        ("y = Xor(a, b)", FLAGS, 17),
        ("y = Celu<alpha=2.0>(x)", X, 12),
        ("y = Selu(x)", X, 11),
        ("y = Shrink<bias=0.3>(x)", X, 17),
        ("y = Softsign(x)", {"x": noise(5, dtype=np.float16)}, 13),
        ("y = Mish(x)", X, 18),
        ("y = LogSoftmax<axis=1>(x)", X, 13),
        ("y = LogSoftmax<axis=1>(x)", X, 18),
        ("y = LayerNormalization(x, s, t)", X, 17),
    ],
)
def test_a_decomposed_operator_computes_the_same(body, inputs, opset):
    op = body.split()[2].split("<")[0].split("(")[0]
    step = checked(make_model(body, inputs, SCALES, opset=opset), inputs, "decompose", ops=(op,))
    assert op not in ops_of(step)


def test_what_cannot_be_decomposed_is_left_with_its_reason():
    model = make_model("h = Hardmax(x) y = Tanh(h)", X, opset=11)
    step = apply(model, "decompose", ops=("Hardmax", "Tanh"))
    assert ops_of(step) == ["Hardmax", "Tanh"]
    assert "several axes" in reasons_of(step)
    assert "formula for Tanh" in reasons_of(step)


def test_integers_are_narrowed_from_end_to_end_but_not_shapes():
    body = """
        t = Mul(x, ten) i = Cast<to=7>(t) j = Add(i, k) m = ReduceMax<axes=[1]>(j) d = Sub(j, m) f = Cast<to=1>(d)
        s = Shape(x) r = Mul(s, one) y = Reshape(f, r)
    """
    model = make_model(body, X, {"ten": floats(10), "k": ints(3), "one": ints(1)})
    step = checked(model, X, "narrow-types", bit_exact=True)
    assert {name for name, fact in step.facts.items() if str(fact.type) == "int64"} & {
        name for call in step.program.calls for name in call.outputs
    } == {"s", "r"}
    assert ops_of(step).count("Cast") == 2


def test_inputs_outputs_and_large_constants_keep_their_width():
    inputs = {"i": ints(1, 2, 3)}
    model = make_model("a = Add(i, i) b = Neg(i) c = Mul(a, b) y = Mul(c, big)", inputs, {"big": ints(2**40)})
    step = checked(model, inputs, "narrow-types", bit_exact=True)
    assert ops_of(step) == ["Cast", "Add", "Neg", "Mul", "Cast", "Mul"]
    assert "beyond the range of int32" in reasons_of(step)


def test_float64_is_narrowed_only_on_request():
    model = make_model("d = Cast<to=11>(x) e = Exp(d) m = Mul(e, w) y = Cast<to=1>(m)", X, {"w": np.array(0.1)})
    assert not apply(model, "narrow-types").info.rewrites
    assert ops_of(checked(model, X, "narrow-types", types="float64")) == ["Exp", "Mul"]
