"""Whatever ONNX Runtime fuses in the original, it fuses in the export: its optimized graph gains no kernel."""

import re
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from onnxscope.engine.passes.catalog import PASSES
from support.models import ints, make_model, noise
from support.passes import apply, ops_of

DEFAULT = [name for name, each in PASSES.items() if each.default]
STANDARD = [name for name in DEFAULT if PASSES[name].kind == "standard"]
NUMBERS = {
    "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5, "cubic": 0.044715,
    "outer": 0.7978845608, "quick": 1.702, "tiny": 1e-5, "low": -1e4, "step": 0.05,
}  # fmt: skip
WEIGHTS = {name: np.array(value, np.float32) for name, value in NUMBERS.items()} | {
    **{f"w{at}": noise(16, 16, 1, 1, seed=at) for at in range(2)},
    **{f"m{at}": noise(16, 16, seed=at) for at in range(4)},
    **{f"b{at}": noise(16, seed=at) for at in range(6)},
    "last": ints(-1), "heads": ints(0, 0, 4, 4), "hidden": ints(0, 0, 16), "middle": np.uint8(128), "none": np.int8(0),
    "begin": ints(0), "end": ints(2**63 - 1), "channels": ints(1), "rows": ints(2), "eight": ints(8),
    "qkv": noise(16, 48), "qkv_bias": noise(48), "wide": ints(48), "narrow": ints(16), "first": np.array(0),
    "second": np.array(1), "any_heads": ints(0, 0, 4, -1), "any_width": ints(0, 0, -1), "before_last": ints(-2),
    "columns": ints(3), "causal": np.tri(8, dtype=np.uint8)[None, None],
    "levels": (30 * noise(16, 16, 1, 1)).astype(np.int8),
}  # fmt: skip
ERF = "d = Div(a, root) e = Erf(d) g = Add(e, one)"
TANH = "p = Pow(a, three) q = Mul(p, cubic) s = Add(a, q) u = Mul(s, outer) t = Tanh(u) g = Add(t, one)"
ROOT = "p = Pow(d, two) v = MEAN(p) e = Add(v, tiny) s = Sqrt(e)"
# Each makes r of a.
PATTERNS = {
    "GELU, halved last": f"{ERF} h = Mul(a, g) r = Mul(h, half)",
    "GELU, halved first": f"{ERF} h = Mul(a, half) r = Mul(h, g)",
    "tanh GELU, halved first": f"{TANH} h = Mul(a, half) r = Mul(h, g)",
    "tanh GELU, halved last": f"{TANH} h = Mul(g, a) r = Mul(h, half)",
    "SiLU": "s = Sigmoid(a) r = Mul(a, s)",
    "QuickGelu": "q = Mul(a, quick) s = Sigmoid(q) r = Mul(a, s)",
    "HardSwish": "s = HardSigmoid<alpha=0.16666667>(a) r = Mul(a, s)",
    "Relu": "r = Relu(a)",
    "LayerNorm": f"c = MEAN(a) d = Sub(a, c) {ROOT} n = Div(d, s) k = Mul(n, b4) r = Add(k, b5)",
    "RMSNorm": f"d = Identity(a) {ROOT} n = Div(d, s) r = Mul(n, b4)",
    "RMSNorm by a reciprocal": f"d = Identity(a) {ROOT} i = Div(one, s) n = Mul(d, i) r = Mul(b4, n)",
}
LAYERS = {
    "Conv": ("a = Conv(x, w0, b0) {} y = Conv(r, w1)", (1, 16, 4, 16)),
    "Gemm": ("f = MatMul(x, m0) a = Add(f, b0) {} o = MatMul(r, m1) y = Add(o, b1)", (3, 16)),
    "MatMul": ("f = MatMul(x, m0) a = Add(f, b0) {} o = MatMul(r, m1) y = Add(o, b1)", (2, 3, 16)),
}
# One kernel goes by two names, by whether ONNX Runtime or the standard defines it.
STANDARD_NAMES = {"SimplifiedLayerNormalization": "RMSNormalization", "FastGelu": "Gelu"}


def model_of(body, inputs, opset):
    mean = r"ReduceMean<axes=[-1]>(\1)" if opset < 18 else r"ReduceMean(\1, last)"
    body = re.sub(r"MEAN\((\w+)\)", mean, body)
    weights = {name: array for name, array in WEIGHTS.items() if name in re.findall(r"\w+", body)}
    shapes = {name: ["batch", *array.shape[1:]] for name, array in inputs.items()}
    return make_model(body, inputs, weights, opset=opset, shapes=shapes)


def kernels(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    return Counter(STANDARD_NAMES.get(node.op_type, node.op_type) for node in nodes)


def assert_still_fused(model, folder):
    """Returns the export's kernels, which must be the same as the original's, or else fewer."""
    before = kernels(model, folder)
    after = kernels(ir.to_proto(apply(model, *STANDARD).model), folder)
    assert after == before or after.total() < before.total()
    return after


@pytest.mark.parametrize("opset", [13, 24])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_activations_and_norms_between_layers(tmp_path, pattern, layer, opset):
    body, shape = LAYERS[layer]
    assert_still_fused(model_of(body.format(PATTERNS[pattern]), {"x": noise(*shape)}, opset), tmp_path)


def test_berts_attention(tmp_path):
    body = "a = Identity(x) " + PATTERNS["LayerNorm"]
    for at, order in enumerate(["0,2,1,3", "0,2,3,1", "0,2,1,3"]):
        body += f""" f{at} = MatMul(r, m{at}) g{at} = Add(f{at}, b{at}) h{at} = Reshape(g{at}, heads)
            t{at} = Transpose<perm=[{order}]>(h{at})"""
    body += """ u1 = Unsqueeze<axes=[1]>(mask) u2 = Unsqueeze<axes=[2]>(u1) u3 = Cast<to=1>(u2) u4 = Sub(one, u3)
        u5 = Mul(u4, low) s1 = MatMul(t0, t1) s2 = Div(s1, two) s3 = Add(s2, u5) s4 = Softmax<axis=3>(s3)
        o1 = MatMul(s4, t2) o2 = Transpose<perm=[0,2,1,3]>(o1) o3 = Reshape(o2, hidden) o4 = MatMul(o3, m3)
        o5 = Add(o4, b3) y = Add(o5, r)"""
    model = model_of(body, {"x": noise(2, 3, 16), "mask": np.ones((2, 3), np.int64)}, opset=11)
    assert "Attention" in assert_still_fused(model, tmp_path)
    assert "FusedAttention" in ops_of(apply(model, *DEFAULT))


def gpt2_projection(x, y, weights):
    """GPT-2's Conv1D as PyTorch exports it. `weights` names the matrix, the bias and the width."""
    matrix, bias, width = weights.split()
    return f""" {y}a = Shape({x}) {y}b = Slice({y}a, last, end, begin) {y}c = Squeeze<axes=[0]>({y}b)
        {y}d = Unsqueeze<axes=[0]>({y}c) {y}e = Concat<axis=0>(last, {y}d) {y}f = Reshape({x}, {y}e)
        {y}g = Gemm({y}f, {matrix}, {bias}) {y}h = Shape({x}) {y}i = Gather<axis=0>({y}h, first)
        {y}j = Unsqueeze<axes=[0]>({y}i) {y}k = Shape({x}) {y}l = Gather<axis=0>({y}k, second)
        {y}m = Unsqueeze<axes=[0]>({y}l) {y}n = Concat<axis=0>({y}j, {y}m, {width}) {y} = Reshape({y}g, {y}n) """


def test_gpt2s_attention(tmp_path):
    body = "a = Add(x, b0) " + PATTERNS["LayerNorm"] + gpt2_projection("r", "P", "qkv qkv_bias wide")
    body += "g0, g1, g2 = Split<axis=2, split=[16,16,16]>(P)"
    for at, order in enumerate(["0,2,1,3", "0,2,3,1", "0,2,1,3"]):
        body += f" h{at} = Reshape(g{at}, any_heads) t{at} = Transpose<perm=[{order}]>(h{at})"
    body += """ s1 = MatMul(t0, t1) s2 = Div(s1, two) k1 = Shape(s2) k2 = Slice(k1, last, end, begin)
        k3 = Squeeze<axes=[0]>(k2) q1 = Shape(s2) q2 = Slice(q1, before_last, last, begin) q3 = Squeeze<axes=[0]>(q2)
        past = Sub(k3, q3) u1 = Unsqueeze<axes=[0]>(past) u2 = Unsqueeze<axes=[0]>(k3) u3 = Unsqueeze<axes=[0]>(k3)
        c1 = Slice(causal, u1, u2, rows, channels) c2 = Slice(c1, begin, u3, columns, channels) c3 = Cast<to=9>(c2)
        s3 = Where(c3, s2, low) s4 = Softmax<axis=3>(s3) o1 = MatMul(s4, t2) o2 = Transpose<perm=[0,2,1,3]>(o1)
        o3 = Reshape(o2, any_width)"""
    body += gpt2_projection("o3", "O", "m0 b1 narrow") + "y = Add(a, O)"
    model = model_of(body, {"x": noise(2, 3, 16)}, opset=11)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    assert "Attention" in kernels(model, tmp_path)
    assert "Attention" in assert_still_fused(model, tmp_path)


@pytest.mark.parametrize(
    "weight", ["q = Identity(levels)", "q = QuantizeLinear(w0, step, none)"], ids=["quantized", "trained for it"]
)
def test_groups_between_dequantize_and_quantize(tmp_path, weight):
    body = f"""{weight} k = DequantizeLinear(q, step, none) i = QuantizeLinear(x, step, middle)
        a = DequantizeLinear(i, step, middle) c = Conv(a, k) o = QuantizeLinear(c, step, middle)
        y = DequantizeLinear(o, step, middle)"""
    assert "QLinearConv" in assert_still_fused(model_of(body, {"x": noise(1, 16, 4, 4)}, opset=13), tmp_path)


@pytest.mark.parametrize("passes", [STANDARD, ["merge-layout"]], ids=["default", "merge-layout"])
def test_slices_that_make_a_split(tmp_path, passes):
    body = """c = Conv(x, w0) a = Slice(c, begin, end, begin) b = Slice(c, begin, end, rows)
        low_half = Slice(a, begin, eight, channels) high_half = Slice(b, eight, end, channels)
        y = Mul(low_half, high_half)"""
    model = model_of(body, {"x": noise(1, 16, 4, 4)}, opset=13)
    model.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    assert "Split" in kernels(model, tmp_path)
    assert "Split" in kernels(ir.to_proto(apply(model, *passes).model), tmp_path)


def test_a_scale_after_a_whole_gelu_still_folds_and_the_engine_fuses_the_rest():
    body = f"a = Conv(x, w0) {PATTERNS['GELU, halved last']} z = Mul(r, three) y = Conv(z, w1)"
    model = model_of(body, {"x": noise(1, 16, 4, 4)}, opset=13)
    assert ops_of(apply(model, *DEFAULT)) == ["FusedConv", "Conv"]
