"""The pass to-nhwc."""

import pytest

from support.models import floats, make_model, noise
from support.passes import checked, ops_of, reasons_of

X = {"x": noise(2, 4, 6, 4)}
WEIGHTS = {
    "w": noise(4, 4, 3, 3) / 6,
    "deep": noise(4, 1, 3, 3),
    "channel": noise(4, 1, 1),
    "last": noise(4),
    "up": floats(1, 1, 2, 1.5),
}
CONV = "c = Conv<pads=[1,1,1,1]>(x, w) "


@pytest.mark.parametrize("opset", [13, 18])
def test_a_region_has_one_transpose_at_each_end(device, opset):
    body = CONV + (
        "p = PRelu(c, last) d = Conv<group=4, pads=[1,1,1,1]>(p, deep) g = GlobalAveragePool(d) m = Mul(d, g) "
        'a = Add(m, x) j = Concat<axis=1>(a, c) r = Resize<mode="linear">(j, "", up) '
        "k = MaxPool<kernel_shape=[2,2], strides=[2,1]>(r) y = AveragePool<kernel_shape=[3,2], pads=[1,0,0,1]>(k)"
    )
    ops = ops_of(checked(make_model(body, X, WEIGHTS, opset=opset), X, "to-nhwc", device=device))
    assert ops[0] == "Transpose"
    assert ops[-1] == "Transpose"
    assert ops.count("Transpose") == 2


def test_a_channels_last_model_loses_its_transposes(device):
    body = "t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) r = Relu(c) y = Transpose<perm=[0,2,3,1]>(r)"
    assert ops_of(checked(make_model(body, X, WEIGHTS), X, "to-nhwc", "fuse-conv", device=device)) == ["FusedConv"]


def test_a_region_ends_where_it_must(device):
    inputs = {**X, "row": noise(4)}
    step = checked(
        make_model(CONV + "y = Add(c, row) z = Softmax(c)", inputs, WEIGHTS, "y, z"), inputs, "to-nhwc", device=device
    )
    assert "fewer axes" in reasons_of(step)
    assert "Softmax has no channels-last form" in reasons_of(step)
