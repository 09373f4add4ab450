"""The pass fold-bn."""

import numpy as np
import pytest

from support.models import make_model, noise
from support.passes import apply, checked, ops_of, reasons_of

NORM = "y = BatchNormalization<epsilon=0.01>(c, s, t, m, v)"


def statistics(channels, dtype=np.float32):
    s, t, m, v = (noise(channels, seed=seed, dtype=dtype) for seed in range(4))
    return {"s": s, "t": t, "m": m, "v": v**2 + dtype(0.5)}


@pytest.mark.parametrize(
    ("layer", "x", "weights"),
    [
        ("Conv(x, w)", (2, 3, 6, 7), {"w": noise(4, 3, 3, 3)}),
        ("Conv<group=2>(x, w, b)", (2, 4, 7), {"w": noise(4, 2, 3), "b": noise(4, seed=9)}),
        ("ConvTranspose<group=2, strides=[1,2]>(x, w)", (1, 4, 3, 6), {"w": noise(4, 2, 1, 5)}),
        ("Gemm<alpha=0.5, beta=2.0>(x, w, b)", (4, 4), {"w": noise(4, 4, seed=9), "b": noise(4, 1)}),
        ("Gemm<transB=1>(x, w)", (4, 4), {"w": noise(4, 4, seed=9)}),
    ],
)
def test_it_folds_into_each_layer(layer, x, weights):
    inputs = {"x": noise(*x)}
    step = checked(make_model(f"c = {layer} {NORM}", inputs, weights | statistics(4)), inputs, "fold-bn")
    assert step.info.diff.removed == ("y",)
    assert step.info.diff.added == ()
    assert step.info.diff.changed == ("c",)
    assert step.program.calls[0].origins == ("c", "y")


def test_a_shared_weight_stays_as_it_is():
    inputs = {"x": noise(1, 3, 6, 7)}
    model = make_model(
        f"c = Conv(x, w) {NORM} z = Conv(x, w)", inputs, {"w": noise(4, 3, 3, 3), **statistics(4)}, "y, z"
    )
    assert ops_of(checked(model, inputs, "fold-bn")) == ["Conv", "Conv"]


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        (f"c = Conv(x, w) {NORM} z = Relu(c)", "y, z", "Conv's output has 2 consumers"),
        (f"c = Conv(x, w) {NORM}", "y, c", "Conv's output is a graph output"),
        (f"c = Conv(x, x) {NORM}", "y", "Conv's weight is not a constant"),
        (f"c = Relu(x) {NORM}", "y", "it follows Relu"),
    ],
)
def test_skipped_rewrites_are_explained(body, outputs, reason):
    inputs = {"x": noise(4, 4, 3, 3)}
    step = checked(make_model(body, inputs, {"w": noise(4, 4, 1, 1), **statistics(4)}, outputs), inputs, "fold-bn")
    assert reason in reasons_of(step)
    assert not step.info.rewrites


def test_it_never_overflows_float16():
    weights = {"w": np.full((4, 3, 1), 6e4, np.float16), **statistics(4, np.float16), "s": np.full(4, 9, np.float16)}
    model = make_model(f"c = Conv(x, w) {NORM}", {"x": noise(1, 3, 5, dtype=np.float16)}, weights)
    assert "not be finite in float16" in reasons_of(apply(model, "fold-bn"))
