"""ONNX Runtime's own operators, with it as the oracle."""

import numpy as np
import pytest

from onnxscope.engine.ops.cost import flops_of
from onnxscope.engine.ops.interpreter import Interpreter
from support.microsoft import with_explicit_defaults
from support.models import assert_same, make_model, node_text, noise, on_gpu, on_numpy, on_onnxruntime, to_program
from support.nodes import int32, packed

X = {"x": noise(2, 5, 8)}
CONV = ({"x": noise(1, 3, 6, 7)}, {"w": noise(4, 3, 3, 3), "b": noise(4)})
NORM = {"skip": noise(2, 5, 8, seed=1), "gamma": noise(8)}
QKV = {"w": noise(8, 24) / 3, "b": noise(24)}
CASES = {
    "FusedConv": (*CONV, {"activation": "Relu", "pads": [1, 0, 1, 2]}),
    "FusedConv clip": (*CONV, {"activation": "Clip", "activation_params": [-0.5, 2.0]}),
    "FusedConv residual": (
        CONV[0],
        {**CONV[1], "z": noise(1, 4, 4, 5)},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ),
    "FusedGemm": (
        {"a": noise(5, 8)},
        {"b": noise(3, 8), "c": noise(3)},
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
    ),
    "FusedMatMul": (X, {"b": noise(2, 3, 8)}, {"transB": 1, "alpha": 0.5}),
    "FusedMatMul batch": ({"a": noise(4, 2, 3)}, {"b": noise(2, 4, 5)}, {"transA": 1, "transBatchA": 1}),
    "Gelu": (X, {}, {}),
    "BiasGelu": (X, {"b": noise(8)}, {}),
    "FastGelu": (X, {"b": noise(8)}, {}),
    "QuickGelu": (X, {}, {"alpha": 1.3}),
    "SkipLayerNormalization": (X, {**NORM, "beta": noise(8, seed=2), "bias": noise(8, seed=3)}, {"epsilon": 1e-5}),
    "SkipSimplifiedLayerNormalization": (X, {**NORM, "bias": noise(8, seed=3)}, {"epsilon": 1e-5}),
    "Attention": (X, QKV, {"num_heads": 2}),
    "Attention causal": (X, QKV, {"num_heads": 2, "unidirectional": 1, "scale": 0.3}),
    "Attention sizes": (X, {"w": noise(8, 20), "b": noise(20)}, {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 12]}),
    "Attention lengths": (X, {**QKV, "mask": int32(5, 3)}, {"num_heads": 2}),
    "Attention ends and starts": (X, {**QKV, "mask": int32(5, 4, 1, 2)}, {"num_heads": 2}),
    "Attention mask": (X, {**QKV, "mask": int32([1, 1, 0, 1, 0], [1, 0, 0, 0, 0])}, {"num_heads": 4}),
    "Attention mask per query": (X, {**QKV, "mask": np.tile(np.tri(5, dtype=np.int32), (2, 1, 1))}, {"num_heads": 4}),
    "MatMulNBits": (
        {"a": noise(2, 5, 40)},
        {"b": packed(6, 3, 8), "s": noise(18)},
        {"K": 40, "N": 6, "block_size": 16, "bits": 4},
    ),
    "MatMulNBits zeros": (
        {"a": noise(1, 48)},
        {"b": packed(6, 3, 8), "s": noise(6, 3), "z": packed(6, 2)},
        {"K": 48, "N": 6, "block_size": 16, "bits": 4},
    ),
    "MatMulNBits bytes": (
        {"a": noise(9, 32)},
        {"b": packed(5, 2, 16), "s": noise(5, 2) / 50},
        {"K": 32, "N": 5, "block_size": 16, "bits": 8},
    ),
}


def check(device, body, inputs, weights, outputs):
    model = make_model(body, inputs, weights, outputs)
    expected = on_onnxruntime(model, inputs)
    assert_same(on_numpy(model, inputs), expected)
    explicit = with_explicit_defaults(model)
    assert_same(on_numpy(explicit, inputs), expected)
    assert_same(on_gpu(model, inputs, device), expected)
    assert_same(on_gpu(explicit, inputs, device), expected)


@pytest.mark.parametrize("name", CASES)
def test_operator(device, name):
    inputs, weights, attributes = CASES[name]
    body = node_text(f"com.microsoft.{name.split()[0]}", ", ".join([*inputs, *weights]), **attributes)
    check(device, body, inputs, weights, "y")


def test_attention_with_a_kv_cache(device):
    inputs = {**X, "past": noise(2, 2, 2, 3, 4), "added": noise(1, 2, 5, 5)}
    body = (
        'y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past) '
        'z = com.microsoft.Attention<num_heads=2>(x, w, b, "", "", added)'
    )
    check(device, body, inputs, QKV, "y, present, z")


def test_the_norms_other_outputs(device):
    body = (
        'y, "", "", total = com.microsoft.SkipLayerNormalization(x, skip, gamma) '
        "z = SimplifiedLayerNormalization<epsilon=0.001>(x, gamma)"
    )
    check(device, body, X, NORM, "y, total, z")


def test_embeddings_with_their_norm(device):
    inputs = {
        "ids": int32([3, 0, 6], [1, 1, 5]),
        "kinds": int32([0, 0, 1], [0, 1, 1]),
        "mask": int32([1, 1, 0], [1, 0, 0]),
    }
    weights = {
        "words": noise(7, 8),
        "places": noise(5, 8),
        "segments": noise(2, 8),
        "g": noise(8),
        "b": noise(8, seed=1),
    }
    body = (
        "y, lengths, total = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, segments, g, b, mask) "
        'z, zeros = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", g, b, "", kinds)'
    )
    check(device, body, inputs, weights, "y, lengths, total, z, zeros")


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ("x, k, v", {}),
        ("x, k, v, b, mask", {"scale": 0.3}),
        ("x, past_k, past_v, b", {}),
        ('x, x, x, "", "", added, past_k, past_v', {"unidirectional": 1}),
    ],
)
def test_multi_head_attention(device, operands, attributes):
    inputs = {**X, "k": noise(2, 3, 8), "v": noise(2, 3, 8, seed=1), "mask": int32([1, 0, 1], [1, 1, 0])}
    inputs |= {"past_k": noise(2, 2, 3, 4), "past_v": noise(2, 2, 3, 4, seed=1), "added": noise(1, 2, 5, 8)}
    outputs = "y, keys, values" if "added" in operands else "y"
    body = node_text("com.microsoft.MultiHeadAttention", operands, outputs, num_heads=2, **attributes)
    check(device, body, inputs, {"b": noise(24)}, outputs)


@pytest.mark.parametrize(("queries", "keys"), [(3, 5), (3, 2), (1, 4), (3, 3)])
@pytest.mark.parametrize("past", [None, 2])
@pytest.mark.parametrize("mask", [None, "flags", "lengths", "lengths and offsets"])
def test_causal_attention_over_unequal_lengths(device, queries, keys, past, mask):
    total = keys + (past or 0)
    inputs = {"q": noise(2, queries, 8), "k": noise(2, keys, 8, seed=1), "v": noise(2, keys, 8, seed=2)}
    masks = {
        "flags": int32([1] * total, [1, 0] + [1] * (total - 2)),
        "lengths": int32(total, total - 1),
        "lengths and offsets": int32(total, total - 1, 0, queries, 2 * queries, 0, total, 2 * total),
    }
    operands = 'q, k, v, "", ' + ("mask" if mask else '""')
    if mask:
        inputs["mask"] = masks[mask]
    if past:
        inputs |= {"past_k": noise(2, 2, past, 4), "past_v": noise(2, 2, past, 4, seed=1)}
        operands += ', "", past_k, past_v'
    outputs = "y, keys, values"
    body = node_text("com.microsoft.MultiHeadAttention", operands, outputs, num_heads=2, unidirectional=1)
    check(device, body, inputs, {}, outputs)


ANGLES = {"cos": np.cos(noise(12, 8)), "sin": np.sin(noise(12, 8))}


@pytest.mark.parametrize(
    ("length", "past", "last_positions", "attributes"),
    [
        pytest.param(5, 0, [4, 4], {}, id="prompt"),
        pytest.param(5, 0, [4, 2], {"do_rotary": 1}, id="padded prompt"),
        pytest.param(5, 0, [4, 1], {"local_window_size": 2}, id="padded prompt with a window"),
        pytest.param(3, 2, [4], {"causal": 0}, id="bidirectional"),
        pytest.param(1, 6, [6, 3], {"do_rotary": 1, "rotary_interleaved": 1}, id="next token"),
        pytest.param(1, 9, [4, 3], {"scale": 0.4, "softcap": 1.5}, id="preallocated cache"),
        pytest.param(3, 4, [6], {"do_rotary": 1, "local_window_size": 3}, id="later prompt"),
    ],
)
@pytest.mark.parametrize("form", ["apart", "packed", "biased"])
def test_group_query_attention(device, form, length, past, last_positions, attributes):
    batch = len(last_positions)
    total = max(last_positions) + 1
    widths = {"q": 128} if form == "packed" else {"q": 64, "k": 32, "v": 32}
    inputs = {name: noise(batch, length, width, seed=ord(name)) for name, width in widths.items()}
    inputs |= {"past_k": noise(batch, 2, past, 16), "past_v": noise(batch, 2, past, 16, seed=1)}
    inputs |= {"last": int32(*last_positions), "total": np.array(total, np.int32), "bias": noise(1, 4, length, total)}
    operands = 'q, "", ""' if form == "packed" else "q, k, v"
    operands += ", past_k, past_v, last, total, cos, sin"
    if form == "biased":
        operands += ', "", bias'
    outputs = "y, keys, values"
    heads = {"num_heads": 4, "kv_num_heads": 2}
    body = node_text("com.microsoft.GroupQueryAttention", operands, outputs, **heads, **attributes)
    check(device, body, inputs, ANGLES, outputs)


def test_a_first_prompt_counts_on_from_the_first_of_its_positions(device):
    inputs = {"x": noise(2, 3, 16), "last": int32(2, 2), "total": int32(3), "at": np.array([[2, 3, 4], [7, 8, 9]])}
    operands = 'x, x, x, "", "", last, total, cos, sin, at'
    outputs = "y, keys, values"
    body = node_text("com.microsoft.GroupQueryAttention", operands, outputs, num_heads=1, kv_num_heads=1, do_rotary=1)
    check(device, body, inputs, ANGLES, outputs)


@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ((2, 3, 32), [4], {}),
        ((2, 3, 48), [[0, 1, 2], [7, 5, 11]], {"num_heads": 2, "rotary_embedding_dim": 16, "interleaved": 1}),
        ((1, 2, 3, 16), [[3, 1, 2]], {}),
    ],
)
def test_rotary_embedding(device, shape, positions, attributes):
    body = node_text("com.microsoft.RotaryEmbedding", "x, at, cos, sin", **attributes)
    check(device, body, {"x": noise(*shape), "at": np.array(positions, np.int64)}, ANGLES, "y")


@pytest.mark.parametrize(
    ("body", "flops"),
    [
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, scale)", 2 * 80 * 3),
        ("y = com.microsoft.MultiHeadAttention<num_heads=1>(x, x, x)", 4 * 80 * 5),
        (
            "y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, past, past, last, n)",
            4 * 80 * 7,
        ),
        (
            "y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, roomy, roomy, last, n)",
            4 * 80 * 7,
        ),
    ],
)
def test_matmuls_and_attention_count_their_multiply_adds(body, flops):
    values = {
        **X,
        "w": packed(8, 3),
        "scale": noise(1),
        "past": noise(2, 1, 2, 8),
        "roomy": noise(2, 1, 64, 8),
        "last": int32(6, 6),
        "n": int32(7),
    }
    (call,) = to_program(make_model(body, values)).calls
    assert flops_of(call, [values[name] for name in call.inputs], Interpreter().evaluate(call, values)) == flops


def test_a_past_is_attended_to_without_present_outputs_too():
    inputs = {name: noise(1, 2, 8, seed=at) for at, name in enumerate("qkv")}
    inputs |= {"past_key": noise(1, 2, 3, 4), "past_value": noise(1, 2, 3, 4, seed=1)}

    def model(results):
        body = f"{results} = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, , , , past_key, past_value)"
        return make_model(body, inputs, outputs="float[1,2,8] y")

    # Without them, ONNX Runtime reads beyond its keys, and is no oracle.
    assert_same(on_numpy(model("y"), inputs), on_onnxruntime(model("y, keys, values"), inputs))
