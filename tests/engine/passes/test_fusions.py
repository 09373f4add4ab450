"""Decomposed activations, norms and attention, element-wise chains, and the other fused matmuls."""

import numpy as np
import pytest

from support.models import ints, make_model, node_text, noise
from support.passes import checked, ops_of, reasons_of

NUMBERS = {
    name: np.array(value, np.float32)
    for name, value in {
        "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5, "cubic": 0.044715,
        "outer": 0.7978846, "tiny": 1e-5, "minus_half": -0.5, "low": -1e4,
    }.items()
}  # fmt: skip
X = {"x": noise(2, 3, 8)}
ACTIVATIONS = {
    "Gelu": "d = Div(c, root) e = Erf(d) g = Add(e, one) m = Mul(c, g) y = Mul(m, half)",
    "Gelu halved first": "h = Mul(half, c) d = Div(c, root) e = Erf(d) g = Add(one, e) y = Mul(h, g)",
    "Gelu tanh": "p = Pow(c, three) q = Mul(p, cubic) s = Add(c, q) u = Mul(s, outer) t = Tanh(u) g = Add(t, one) "
    "h = Mul(g, half) y = Mul(c, h)",
    "SiLU": "s = Sigmoid(c) y = Mul(c, s)",
    "HardSwish": "a = Add(c, three) k = Clip(a, zero, six) m = Mul(c, k) y = Div(m, six)",
}


def fused(body, name, device=None, inputs=X, outputs="y", opset=17, **weights):
    return checked(make_model(body, inputs, NUMBERS | weights, outputs, opset), inputs, name, device=device)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_decomposed_activations_become_standard_operators_or_epilogues(device, activation):
    body = f"c = MatMul(x, w) {ACTIVATIONS[activation]}"
    standard = ["Sigmoid", "Mul"] if activation == "SiLU" else [activation.split()[0]]
    assert ops_of(fused(body, "recognize-activations", opset=24, w=noise(8, 5))) == ["MatMul", *standard]
    assert ops_of(fused(body, "gemm-to-fc", device, opset=11, w=noise(8, 5))) == ["FullyConnected"]


def test_a_gelu_without_its_half_still_fuses(device):
    body = "c = MatMul(x, w) d = Div(c, root) e = Erf(d) g = Add(e, one) y = Mul(c, g)"
    assert ops_of(fused(body, "gemm-to-fc", device, w=noise(8, 5))) == ["FullyConnected"]
    assert "2 times Gelu" in reasons_of(fused(body, "recognize-activations", opset=20, w=noise(8, 5)))


@pytest.mark.parametrize(
    ("body", "outputs", "opset", "reason"),
    [
        (ACTIVATIONS["Gelu"], "y", 17, "came with opset 20"),
        (ACTIVATIONS["Gelu"], "y, d", 20, "Div's output is a graph output"),
        (ACTIVATIONS["Gelu"].replace("root", "two"), "y", 20, "other constants"),
    ],
)
def test_decomposed_activations_that_stay(body, outputs, opset, reason):
    step = fused(f"c = Relu(x) {body}", "recognize-activations", outputs=outputs, opset=opset)
    assert not step.info.rewrites
    assert reason in reasons_of(step)


CENTERED = "m = ReduceMean(x, axes) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, axes) e = Add(v, tiny) "
UNCENTERED = "s = Mul(x, x) v = ReduceMean(s, axes) e = Add(tiny, v) "
NORMS = {
    "LayerNormalization": CENTERED + "r = Sqrt(e) n = Div(d, r) k = Mul(n, scale) y = Add(k, bias)",
    "LayerNormalization bare": CENTERED + "r = Pow(e, minus_half) again = Sub(x, m) y = Mul(again, r)",
    "RMSNormalization": UNCENTERED + "r = Sqrt(e) i = Div(one, r) n = Mul(x, i) y = Mul(scale, n)",
    "RMSNormalization reciprocal": UNCENTERED + "r = Sqrt(e) i = Reciprocal(r) y = Mul(i, x)",
}


@pytest.mark.parametrize("axes", [[-1], [1, 2]])
@pytest.mark.parametrize("norm", NORMS)
def test_norms(device, norm, axes):
    weights = {"axes": ints(*axes), "scale": noise(8), "bias": noise(1, 1, 8, seed=1)}
    assert ops_of(fused(NORMS[norm], "recognize-norms", device, opset=23, **weights)) == [norm.split()[0]]
    assert ops_of(fused(NORMS[norm], "fuse-norms", device, opset=18, **weights)) == ["Norm"]


def test_norms_that_stay_or_leave_a_scale_outside():
    body = NORMS["LayerNormalization"]
    weights = {"axes": ints(-1), "scale": noise(3, 1), "bias": noise(8)}
    assert ops_of(fused(body, "fuse-norms", opset=18, **weights)) == ["Norm", "Mul", "Add"]
    assert "other axes" in reasons_of(fused(body, "fuse-norms", opset=18, **weights | {"axes": ints(1)}))
    exposed = fused(body, "fuse-norms", outputs="y, d", opset=18, **weights)
    assert "Sub's output is a graph output" in reasons_of(exposed)


@pytest.mark.parametrize(
    "middle",
    [
        "d = Div(s, two) a = Add(added, d) p = Softmax(a)",
        "d = Mul(half, s) a = Where(flags, d, low) p = Softmax<axis=3>(a)",
        "a = Where(flags, low, s) p = Softmax(a)",
        "a = Add(s, blind) n = Softmax(a) bad = IsNaN(n) p = Where(bad, zero, n)",
        "p = Softmax(s)",
    ],
)
@pytest.mark.parametrize("key_heads", [3, 1])
def test_attention(device, middle, key_heads):
    inputs = {
        "q": noise(2, 6, 3, 4),
        "k": noise(2, 7, key_heads, 4),
        "v": noise(2, 7, key_heads, 5),
        "added": noise(2, 1, 1, 7),
    }
    masks = {"flags": noise(6, 7) > 0, "blind": np.where(np.tri(6, 7, -1), 0, -np.inf).astype(np.float32)}
    body = (
        "qt = Transpose<perm=[0,2,1,3]>(q) qs = Mul(qt, half) kt = Transpose<perm=[0,2,1,3]>(k) "
        f"ku = Transpose<perm=[0,1,3,2]>(kt) vt = Transpose<perm=[0,2,1,3]>(v) s = MatMul(qs, ku) {middle} "
        "o = MatMul(p, vt) y = Transpose<perm=[0,2,1,3]>(o)"
    )
    assert ops_of(fused(body, "fuse-attention", device, inputs, **masks)) == ["FusedAttention"]


def test_attention_whose_weights_are_wanted_stays():
    body = "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)"
    assert "Softmax's output is a graph output" in reasons_of(fused(body, "fuse-attention", outputs="y, p"))


def test_a_chain_is_one_kernel_up_to_a_value_that_others_read(device):
    body = (
        "shared = Tanh(x) a = Mul(shared, row) big = Greater(a, zero) e = LeakyRelu<alpha=0.3>(a) "
        "w = Where(big, e, column) c = Clip(w, minus_half) y = Sum(c, a, x) z = Softmax(shared)"
    )
    step = fused(body, "fuse-elementwise", device, outputs="y, z", row=noise(8), column=noise(3, 1))
    assert ops_of(step) == ["Tanh", "Elementwise", "Softmax"]


def test_a_chain_keeps_its_rounding_to_float16(devices):
    device = devices["full"] if devices["full"].capabilities.float16 else None
    model = make_model("h = Cast<to=10>(x) f = Cast<to=1>(h) d = Sub(f, x) y = Mul(d, k)", X, {"k": np.float32([1e4])})
    assert ops_of(checked(model, X, "fuse-elementwise", device=device)) == ["Elementwise"]


def test_long_chains_are_cut_to_the_binding_limit(device):
    weights = {f"w{at}": noise(8, seed=at) for at in range(20)}
    body = "t0 = Relu(x) " + " ".join(f"t{at + 1} = Add(t{at}, w{at})" for at in range(20)) + " y = Neg(t20)"
    assert ops_of(fused(body, "fuse-elementwise", device, **weights)) == ["Elementwise"] * 4


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 7, 4, 5), (7, 5, 3, 4), {"strides": [2, 3], "pads": [0, 2, 1, 0], "output_padding": [1, 2]}),
        ((1, 6, 4, 3), (6, 2, 2, 2), {"strides": [2, 2], "group": 2}),
        ((2, 4, 9), (4, 3, 4), {"strides": [3], "dilations": [2]}),
        ((1, 4, 3, 3), (4, 1, 3, 3), {"strides": [2, 2], "output_shape": [6, 6]}),
        ((1, 4, 3, 4), (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 4, 3, 4), (4, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_conv_transpose_as_a_matmul(device, x, w, attributes):
    bias = noise(w[1] * attributes.get("group", 1), *[1] * (len(x) - 2))
    body = node_text("ConvTranspose", "x, w", "c", **attributes) + " a = Add(c, b) y = Relu(a)"
    step = fused(body, "convtranspose-to-matmul", device, {"x": noise(*x)}, w=noise(*w), b=bias)
    assert ops_of(step) == ["ConvTransposeMatMul"]


def test_a_depthwise_conv_transpose_keeps_the_direct_kernel():
    step = fused("y = ConvTranspose<group=3>(x, w)", "convtranspose-to-matmul", w=noise(3, 1, 2))
    assert "fewer than min_channels=2" in reasons_of(step)


def test_an_integer_matmul_takes_its_scales_bias_and_residual(device):
    body = (
        "q, s, z = DynamicQuantizeLinear(x) k = Mul(s, scales) m = MatMulInteger(q, w, z, zeros) c = Cast<to=1>(m) "
        "f = Mul(c, k) a = Add(b, f) r = Add(a, x) y = Relu(r)"
    )
    w = (noise(8, 8) * 40 + 128).astype(np.uint8)
    zeros = (noise(8) * 40 + 128).astype(np.uint8)
    step = fused(body, "fuse-integer-matmul", device, w=w, zeros=zeros, scales=noise(8) / 99, b=noise(8, seed=1))
    assert ops_of(step) == ["DynamicQuantizeLinear", "IntegerFullyConnected"]


def test_integer_arithmetic_is_no_activation():
    inputs = {"c": np.int32([-4, -1, 2, 5])}
    numbers = {name: NUMBERS[name].astype(np.int32) for name in ("zero", "three", "six")}
    step = checked(make_model(ACTIVATIONS["HardSwish"], inputs, numbers), inputs, "recognize-activations")
    assert not step.info.rewrites
