"""The passes that fold a neighbour into a layer."""

import pytest

from support.models import floats, ints, make_model, noise
from support.passes import checked, ops_of, reasons_of

X = {"x": noise(2, 4, 5, 4)}
WEIGHTS = {
    "w": noise(4, 2, 2, 1), "b": noise(4), "channel": noise(4, 1, 1) + 3, "last": noise(4, seed=1), "one": floats(2),
    "pads": ints(0, 0, 1, 0, 0, 0, 1, 2), "row": ints(0, 0, 1, 0, 0, 0, 1, 0), "crop": ints(0, 0, -1, 0, 0, 0, 0, 0),
    "matrix": noise(4, 4), "rows": ints(-1, 4),
}  # fmt: skip


def folded(body, name, outputs="y"):
    return checked(make_model(body, X, WEIGHTS, outputs), X, name)


@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose"])
def test_scales_and_biases_on_both_sides(layer):
    body = f"p = Div(x, channel) q = Mul(one, p) c = {layer}<group=2, pads=[1,0,0,0]>(q, w, b) "
    assert ops_of(folded(body + "d = Sub(c, channel) e = Mul(d, channel) y = Add(one, e)", "fold-affine")) == [layer]


def test_matmul_and_its_bias_become_gemm():
    body = "r = Reshape(x, rows) m = MatMul(r, matrix) a = Add(m, b) y = Mul(a, last)"
    assert ops_of(folded(body, "fold-affine")) == ["Reshape", "Gemm"]


@pytest.mark.parametrize("epilogue", ["y = Mul(c, last)", "y = Sub(channel, c)", "y = Div(one, c)"])
def test_what_is_no_scale_per_channel_stays(epilogue):
    assert len(ops_of(folded(f"c = Conv<group=2>(x, w) {epilogue}", "fold-affine"))) == 2


def test_a_pad_folds_into_each_of_its_consumers():
    body = "p = Pad(x, pads) y = Conv<group=2, pads=[1,0,0,1]>(p, w) z = Conv<group=2, strides=[2,2]>(p, w)"
    assert ops_of(folded(body, "fold-pad", "y, z")) == ["Conv", "Conv"]
    body = "p = Pad(x, row) y = ConvTranspose<group=2, strides=[2,1], pads=[2,0,3,0]>(p, w)"
    assert ops_of(folded(body, "fold-pad")) == ["ConvTranspose"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("p = Pad(x, pads) y = MaxPool<kernel_shape=[2,2]>(p)", "MaxPool ignores"),
        ('p = Pad<mode="edge">(x, pads) y = Conv<group=2>(p, w)', "zeros"),
        ("p = Pad(x, pads, one) y = Conv<group=2>(p, w)", "zeros"),
        ("p = Pad(x, crop) y = Conv<group=2>(p, w)", "crops"),
        ('p = Pad(x, pads) y = Conv<group=2, auto_pad="SAME_UPPER">(p, w)', "its own padding"),
        ("p = Pad(x, pads) y = ConvTranspose<group=2>(p, w)", "crops less"),
    ],
)
def test_pads_that_must_stay(body, reason):
    assert reason in reasons_of(folded(body, "fold-pad"))
