"""The pass fold-constants."""

import numpy as np
import pytest

from support.models import floats, ints, make_model, noise
from support.passes import apply, checked, ops_of, reasons_of

X = {"x": noise(2, 3)}


def test_constant_chains_and_fixed_shapes_fold():
    body = "t = Transpose(w) k = Constant<value_float=2.0>() u = Mul(t, k) "
    body += "s = Shape(x) r = Reshape(u, s) y = Add(x, r) z = Neg(w)"
    step = checked(make_model(body, X, {"w": noise(3, 2)}, "y, z"), X, "fold-constants")
    assert ops_of(step) == ["Add"]
    assert list(step.model.graph.initializers) == ["r"]


def test_dynamic_dimensions_stay_dynamic():
    model = make_model("y = Shape(x) z = Shape<start=1>(x)", X, outputs="y, z", shapes={"x": ["batch", 3]})
    assert ops_of(checked(model, {"x": noise(5, 3)}, "fold-constants")) == ["Shape"]


def test_it_declines_to_bloat_the_file_unless_told_to():
    model = make_model("big = Expand(one, size) y = ReduceSum(big)", X, {"one": floats(1), "size": ints(600, 600)})
    assert "would grow by at least 1.4 MiB" in reasons_of(apply(model, "fold-constants"))
    assert ops_of(checked(model, X, "fold-constants", max_growth_bytes=2**21)) == []


@pytest.mark.parametrize("condition", [True, False])
def test_a_constant_if_becomes_its_branch(condition):
    body = """y, z = If(c) <
        then_branch = a () => (float[2,3] p, float[3] q) { q = Neg(w) p = Add(x, q) },
        else_branch = b () => (float[2,3] r, float[3] s) <float[3] own = {1, 2, 3}> {
            r = Identity(x) s = Mul(own, w) }>"""
    step = checked(make_model(body, X, {"c": np.array(condition), "w": noise(3)}, "y, z"), X, "fold-constants")
    assert ops_of(step) == ["Add" if condition else "Identity"]


def test_random_quantized_and_unknown_nodes_stay():
    body = (
        "r = RandomNormal<shape=[3]>() d = DequantizeLinear(q, s) u = custom.Blur(s) n = Neg(s) y = Sum(x, r, d, u, n)"
    )
    step = apply(make_model(body, X, {"q": np.int8([1, 2, 3]), "s": floats(0.5)}), "fold-constants")
    assert ops_of(step) == ["RandomNormal", "DequantizeLinear", "Blur", "Sum"]
    assert [each.node for each in step.info.declined] == ["r", "d", "u"]
