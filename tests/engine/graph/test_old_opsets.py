"""Opsets before 7 keep their meaning through loading. NumPy is the oracle, as ONNX Runtime cannot run them."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxscope.engine import UnsupportedError
from onnxscope.engine.ops.interpreter import require_supported
from support.models import assert_same, floats, make_model, noise, on_numpy, on_onnxruntime, to_ir, to_program

# All axes after the first have one size, so that broadcasting along the wrong one would go unnoticed.
X = noise(2, 3, 3, 3)
VECTOR = floats(0.1, 0.5, 2)
PER_CHANNEL = VECTOR[:, None, None]
WEIGHTS = {"v": VECTOR, "m": noise(2, 3), "shaped": PER_CHANNEL, "one": floats(0.3)}
LEAKY = np.where(X < 0, X * PER_CHANNEL, X)
NORMALIZED = (X - PER_CHANNEL) / np.sqrt(PER_CHANNEL + 1e-5) * PER_CHANNEL + PER_CHANNEL


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (6, "y = PRelu(x, v)", LEAKY),
        (6, "y = PRelu(x, shaped)", LEAKY),
        (6, "y = PRelu(x, one)", np.where(X < 0, X * 0.3, X)),
        (1, "a = Abs<consumed_inputs=[0]>(v) b = Identity(x) y = PRelu<consumed_inputs=[0,0]>(b, a)", LEAKY),
        (6, "y = Add<broadcast=1>(x, v)", X + VECTOR),
        (6, "y = Add<broadcast=1, axis=1>(x, v)", X + PER_CHANNEL),
        (6, "y = Sub<broadcast=1, axis=2>(x, v)", X - VECTOR[:, None]),
        (6, "y = Div<broadcast=1, axis=3>(x, v)", X / VECTOR),
        (1, "y = Mul<broadcast=1, axis=0>(x, m)", X * WEIGHTS["m"][..., None, None]),
        (6, "a = Abs(x) y = Pow<broadcast=1, axis=1>(a, v)", np.abs(X) ** PER_CHANNEL),
        (6, "y = Greater<broadcast=1, axis=1>(x, v)", X > PER_CHANNEL),
        (6, "y, a, b, c, d = BatchNormalization<is_test=1, spatial=0>(x, v, v, v, v)", NORMALIZED),
        (6, "y = Dropout<is_test=1>(x)", X),
        (1, 'y = Cast<to="INT32">(x)', X.astype(np.int32)),
        (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
        (1, "y = GlobalLpPool<p=1.0>(x)", np.abs(X).sum((2, 3), keepdims=True)),
        (1, "y = Pad<paddings=[0,0,1,0,0,0,0,2]>(x)", np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        (1, "y = Reshape<shape=[0,-1]>(x)", X.reshape(2, -1)),
        (1, "y = Selu(x)", 1.0507 * np.where(X < 0, 1.6732 * np.expm1(X), X)),
        (6, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
    ],
)
def test_an_old_node_means_the_same_here_and_in_an_export(opset, body, expected):
    inputs = {"x": X}
    model = make_model(body, inputs, WEIGHTS, opset=opset, shapes={"x": ["n", 3, "h", "w"]})
    model.graph.output[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(expected.dtype), None)
    )
    assert_same(on_numpy(model, inputs), [expected], tolerance=2e-6)
    assert_same(on_onnxruntime(ir.to_proto(to_ir(model)), inputs), [expected], tolerance=2e-6)


def test_nodes_in_a_subgraph_are_upgraded_too():
    body = "y = If(c) <then_branch = a () => (p) { p = PRelu(x, v) }, else_branch = b () => (q) { q = Neg(x) }>"
    inputs = {"x": X, "c": np.array(True)}
    assert_same(on_numpy(make_model(body, inputs, WEIGHTS, opset=6), inputs), [LEAKY])


@pytest.mark.parametrize("body", ["y = Add<broadcast=1, axis=1>(x, v)", "y = PRelu(x, v)", "y = Dropout<is_test=0>(x)"])
def test_a_node_without_a_known_form_in_opset_7_is_never_guessed_at(body):
    model = make_model(body, {"x": X}, WEIGHTS, opset=6, shapes={"x": None})
    with pytest.raises(UnsupportedError, match=r"(opset|version) 6"):
        require_supported(to_program(model))
