"""The pass gemm-to-fc."""

import pytest

from support.models import make_model, noise
from support.passes import checked, ops_of, reasons_of


def converted(body, device, x=(5, 5), **shapes):
    inputs = {"x": noise(*x)}
    weights = {name: noise(*shape, seed=3) for name, shape in {"w": (5, 5), **shapes}.items()}
    return checked(make_model(body, inputs, weights), inputs, "gemm-to-fc", device=device)


@pytest.mark.parametrize("c", [(5,), (1, 5), (1,), ()])
@pytest.mark.parametrize("attributes", ["transB=1", "alpha=0.5, beta=2.0"])
def test_a_bias_per_column_converts(device, c, attributes):
    assert ops_of(converted(f"g = Gemm<{attributes}>(x, w, c) y = Relu(g)", device, c=c)) == ["FullyConnected"]


@pytest.mark.parametrize(
    ("body", "c", "reason"),
    [
        ("y = Gemm(x, w, c)", (5, 1), "C has the shape 5×1"),
        ("y = Gemm(x, w, c)", (5, 5), "C has the shape 5×5"),
        ("y = Gemm(x, w, x)", (), "C, of shape 5×5, is not a constant"),
        ("y = Gemm<transA=1>(x, w)", (), "A is transposed"),
        ("y = Gemm(w, x)", (), "B is not a constant"),
        ("m = MatMul(x, w) y = Add(m, c)", (1, 1, 5), "of shape 1×1×5"),
    ],
)
def test_the_log_names_what_decided(device, body, c, reason):
    step = converted(body, device, c=c)
    assert reason in reasons_of(step)
    assert not step.info.rewrites


@pytest.mark.parametrize(("x", "c"), [((5,), (5,)), ((2, 3, 5), (1, 1, 5)), ((2, 1, 3, 5), (5,))])
def test_matmul_and_add_at_any_rank(device, x, c):
    assert ops_of(converted("m = MatMul(x, w) a = Add(c, m) y = Add(a, x)", device, x, c=c)) == ["FullyConnected"]
