"""The pass fuse-conv."""

import numpy as np
import pytest

from support.models import floats, make_model, noise
from support.passes import checked, ops_of, reasons_of

# The result is 2×4×5×4, so that its channels and its width are as many.
X = {"x": noise(2, 4, 6, 5)}
WEIGHTS = {"w": noise(4, 4, 2, 2), "b": noise(4), "deep": noise(4, 1, 2, 2)}
CONSTANTS = {
    "zero": floats(0)[0, ...],
    "six": floats(6)[0, ...],
    "one": floats(0.3),
    "channel": noise(4, 1, 1),
    "last": noise(4, seed=1),
    "each": noise(4, 5, 4),
}
ACTIVATIONS = {
    "Relu": "y = Relu(c)",
    "Relu6": "y = Clip(c, zero, six)",
    "Clip above": 'y = Clip(c, "", zero)',
    "PRelu scalar": "y = PRelu(c, one)",
    "PRelu per channel": "y = PRelu(c, channel)",
    "PRelu per column": "y = PRelu(c, last)",
    "PRelu per element": "y = PRelu(c, each)",
    "LeakyRelu": "y = LeakyRelu<alpha=0.2>(c)",
    "Elu": "y = Elu<alpha=0.7>(c)",
    "Sigmoid": "y = Sigmoid(c)",
    "HardSigmoid": "y = HardSigmoid<alpha=0.3>(c)",
    "HardSwish": "y = HardSwish(c)",
    "SiLU": "s = Sigmoid(c) y = Mul(s, c)",
    "Gelu": "y = Gelu(c)",
    "Gelu tanh": 'y = Gelu<approximate="tanh">(c)',
}


def fused(body, device, outputs="y", opset=20, inputs=X):
    return checked(make_model(body, inputs, WEIGHTS | CONSTANTS, outputs, opset), inputs, "fuse-conv", device=device)


@pytest.mark.parametrize("conv", ["Conv(x, w, b)", "Conv<group=4>(x, deep)"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(device, conv, activation):
    assert ops_of(fused(f"c = {conv} {ACTIVATIONS[activation]}", device)) == ["FusedConv"]


@pytest.mark.parametrize("passes", [("to-nhwc", "fuse-conv"), ("fuse-conv", "to-nhwc")])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_with_the_channels_last(device, passes, activation):
    inputs = {**X, "r": noise(2, 4, 5, 4, seed=5)}
    body = f"a = Conv<group=4>(x, deep, b) d = Add(a, channel) c = Add(r, d) {ACTIVATIONS[activation]}"
    step = checked(make_model(body, inputs, WEIGHTS | CONSTANTS, opset=20), inputs, *passes, device=device)
    assert [op for op in ops_of(step) if op != "Transpose"] == ["FusedConv"]


@pytest.mark.parametrize(
    ("opset", "activation"),
    [(7, "y = Clip<min=0.0, max=6.0>(c)"), (11, "h = HardSigmoid<alpha=0.16666667>(c) y = Mul(c, h)")],
)
def test_the_definition_is_at_the_models_opset(device, opset, activation):
    assert ops_of(fused(f"c = Conv(x, w) {activation}", device, opset=opset)) == ["FusedConv"]


@pytest.mark.parametrize("other", [(2, 4, 5, 4), (2, 4, 1, 1), (3, 2, 4, 5, 4)])
def test_biases_then_a_residual_of_any_broadcast(device, other):
    body = "c = Conv(x, w, b) d = Add(channel, c) e = Add(d, one) t = Tanh(r) f = Add(t, e) y = Relu(f)"
    step = fused(body, device, inputs={**X, "r": noise(*other, seed=5)})
    assert ops_of(step) == ["Tanh", "FusedConv"]
    assert step.program.calls[1].origins == ("c", "d", "e", "f", "y")


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        ("y = Add(c, last)", "y", "of shape 4, is not one value per channel"),
        ("y = Relu(c) z = Tanh(c)", "y, z", "Conv's output has 2 consumers"),
        ("y = Relu(c)", "y, c", "graph output"),
        ("y = Add(c, c)", "y", "twice"),
        ("s = Sigmoid(c) y = Mul(c, s)", "y, s", "2 consumers"),
    ],
)
def test_skipped_rewrites_are_explained(device, body, outputs, reason):
    step = fused(f"c = Conv(x, w) {body}", device, outputs)
    assert reason in reasons_of(step)
    assert "FusedConv" not in ops_of(step)


def test_two_convs_into_one_add(device):
    step = fused("a = Conv(x, w) c = Conv<group=4>(x, deep) s = Add(a, c) y = Relu(s)", device)
    assert ops_of(step) == ["Conv", "FusedConv"]


def test_float16(devices):
    inputs = {"x": noise(1, 3, 5, 5, dtype=np.float16)}
    weights = {"w": noise(5, 3, 3, 3, dtype=np.float16)}
    model = make_model("c = Conv(x, w) y = Clip(c, low)", inputs, weights | {"low": np.array(-1, np.float16)})
    device = devices["full"] if devices["full"].capabilities.float16 else None
    assert ops_of(checked(model, inputs, "fuse-conv", device=device)) == ["FusedConv"]


@pytest.mark.parametrize("bounds", ["zero", '"", zero'])
def test_a_fused_clip_without_one_bound_still_clips_infinity(device, bounds):
    inputs = {"x": floats(np.inf, -np.inf, 1, -1).reshape(1, 1, 2, 2)}
    weights = {"w": np.ones((1, 1, 1, 1), np.float32), "zero": CONSTANTS["zero"]}
    model = make_model(f"c = Conv(x, w) y = Clip(c, {bounds})", inputs, weights)
    assert ops_of(checked(model, inputs, "fuse-conv", device=device)) == ["FusedConv"]
