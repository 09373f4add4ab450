"""Linear attention, causal convolutions and their gates, with ONNX Runtime's CPU provider as the oracle."""

import numpy as np
import pytest

from onnxscope.engine import ModelError, UnsupportedError
from onnxscope.engine.ops.cost import flops_of
from support.microsoft import check_everywhere, node_model
from support.models import noise, on_gpu, on_numpy, to_program
from support.nodes import int32


def linear_attention(heads=(2, 2, 2), length=5, state=True, decay=1, beta=None, key_size=8, **attributes):
    query_heads, key_heads, value_heads = heads
    operands = [
        noise(2, length, query_heads * key_size),
        noise(2, length, key_heads * key_size, seed=1) / key_size**0.5,
        noise(2, length, value_heads * 6),
        noise(2, value_heads, key_size, 6) if state else None,
        -np.abs(noise(2, length, value_heads * decay)) / 4,
        np.abs(np.tanh(noise(2, length, beta or value_heads, seed=2))),
    ]
    return node_model(
        "LinearAttention", operands, (), 2, q_num_heads=query_heads, kv_num_heads=value_heads, **attributes
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"length": 1, "scale": 0.7},
        {"heads": (4, 2, 2), "state": False},
        {"heads": (2, 2, 4)},
        {"heads": (4, 1, 2), "beta": 1},
        {"decay": 8},
        {"update_rule": "linear"},
        {"update_rule": "gated"},
        {"update_rule": "delta"},
        {"length": 300, "key_size": 128},  # More than one dispatch may loop over.
    ],
    ids=str,
)
def test_linear_attention(device, options):
    check_everywhere(device, *linear_attention(**options))


def delta_net_operands(tokens=(6,), decay=()):
    q = noise(*tokens, 2, 8)
    k = noise(*tokens, 2, 8, seed=1) / 3
    gates = [-np.abs(noise(*tokens, 4, *decay)), np.abs(np.tanh(noise(*tokens, 4, seed=2)))]
    return [q, k, noise(*tokens, 4, 5), None, *gates, noise(2, 4, 5, 8)]


FUSED = {"beta_activation": "sigmoid", "qk_l2_norm": 1}


@pytest.mark.parametrize(
    ("form", "attributes"),
    [
        ("uniform", {}),
        ("ragged", {"scale": 0.5}),
        ("ragged without a state", {"update_rule": "delta"}),
        ("batched", FUSED | {"gate_activation": "softplus"}),
        ("packed", FUSED | {"gate_activation": "qwen"}),
        ("decay by key", {"gate_activation": "sigmoid", "gate_lower_bound": -2.0}),
    ],
)
def test_gated_delta_net(device, form, attributes):
    by_key = (8,) if form == "decay by key" else ()
    operands = delta_net_operands((2, 3) if form == "batched" else (6,), by_key)
    if form.startswith("ragged"):
        operands[3] = int32(0, 1, 6)
    if form == "ragged without a state":
        operands[4] = operands[6] = None
    if form == "packed":
        operands[:3] = [np.concatenate([x.reshape(6, -1) for x in operands[:3]], axis=1), None, None]
    if "gate_activation" in attributes:
        operands += [noise(4), noise(4, *by_key, seed=1)]
    check_everywhere(device, *node_model("GatedDeltaNet", operands, (7, 8), 2, **attributes))


def test_offsets_beyond_the_tokens_are_refused(device):
    operands = delta_net_operands()
    operands[3] = int32(0, 2, 9)
    model, feeds = node_model("GatedDeltaNet", operands, (), 2)
    with pytest.raises(ModelError, match="offsets must rise"):
        on_numpy(model, feeds)
    with pytest.raises(ModelError, match="offsets must rise"):
        on_gpu(model, feeds, device)


FILTERS = [noise(6, 1, 3), noise(6)]
X = noise(2, 3, 12)
CASES = {
    "CausalConvWithState": ([noise(2, 6, 5), *FILTERS, noise(2, 6, 2)], (1, 2), 2, {"activation": "silu"}),
    "CausalConvWithState one token": ([noise(2, 6, 1), *FILTERS, noise(2, 6, 4)], (1, 2), 2, {"dilation": 2}),
    "CausalConvWithState no state": ([noise(2, 6, 5), FILTERS[0]], (1,), 2, {}),
    "CausalConvWithState last": ([noise(2, 5, 2, 3), *FILTERS, noise(2, 2, 2, 3)], (1, 2), 2, {"channels_last": 1}),
    "VarlenCausalConvWithState": (
        [noise(8, 6), FILTERS[0], int32(0, 5, 6, 8), FILTERS[1], noise(3, 6, 4)],
        (1, 3),
        2,
        {"activation": "silu", "dilation": 2},
    ),
    "LinearAttentionGate": ([9 * X, noise(12), noise(12, seed=1), -X], (1, 2), 2, {}),
    "LinearAttentionGate decay alone": ([X, noise(12), noise(12, seed=1)], (1, 2), 1, {}),
    "GatedRMSNorm": ([X, noise(4), noise(2, 3, 12, seed=1)], (1,), 1, {"epsilon": 0.1}),
    "GatedRMSNorm sigmoid": ([X, noise(12), noise(2, 3, 12, seed=1)], (1,), 1, {"activation": "sigmoid"}),
    "GatedAdd": ([X, noise(2, 3, 12, seed=1), noise(2, 3, 1)], (), 1, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(device, name):
    *arguments, attributes = CASES[name]
    check_everywhere(device, *node_model(name.split()[0], *arguments, **attributes))


def test_the_costs_count_multiply_adds():
    def flops(model, feeds):
        (call,) = to_program(model).calls
        return flops_of(call, [feeds.get(name) for name in call.inputs], on_numpy(model, feeds))

    # For each token and element of a state: one to look the key up, one to update, and one for each query head.
    assert flops(*linear_attention(heads=(4, 2, 2))) == 2 * 10 * (2 * 8 * 6) * 4
    assert flops(*linear_attention(update_rule="gated")) == 2 * 10 * (2 * 8 * 6) * 2
    assert flops(*node_model("GatedDeltaNet", delta_net_operands(), (), 2)) == 2 * 6 * (4 * 5 * 8) * 3
    assert flops(*node_model("CausalConvWithState", [noise(2, 6, 5), *FILTERS], (), 2)) == 2 * 60 * 3


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (linear_attention(state_window=2), "state_window"),
        (linear_attention(update_rule="other"), "update rule 'other'"),
        (node_model("GatedDeltaNet", delta_net_operands(), state_update_capacity=2), "state_update_capacity"),
        (node_model("GatedDeltaNet", delta_net_operands(), gate_activation="tanh"), "tanh"),
        (node_model("CausalConvWithState", [noise(2, 6, 5), *FILTERS], ndim=2), "ndim"),
        (node_model("CausalConvWithState", [noise(2, 6, 5), *FILTERS], activation="relu"), "relu"),
        (node_model("GatedAdd", [X, X, X, noise(12, 1)]), "gate_weight"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, reason):
    with pytest.raises(UnsupportedError, match=reason):
        on_numpy(*model)
