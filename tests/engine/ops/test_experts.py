"""MoE and QMoE, with ONNX Runtime's CPU provider as the oracle."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import Document, ModelError, RunOptions, UnsupportedError
from onnxscope.engine.backends.wgpu.session import WgpuSession
from support.microsoft import check_everywhere, node_model
from support.models import assert_same, noise, on_gpu, on_numpy, on_onnxruntime, save_model, to_program
from support.nodes import packed

EXPERTS = 5
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
LIMITED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def float_operands(hidden=16, inner=12, halves=1, rows=(2, 3)):
    first = [noise(EXPERTS, halves * inner, hidden) / 4, noise(EXPERTS, halves * inner)]
    second = [noise(EXPERTS, hidden, inner) / 4, noise(EXPERTS, hidden)]
    return [noise(*rows, hidden), noise(int(np.prod(rows)), EXPERTS), *first, *second]


def moe(operands, **attributes):
    return node_model("MoE", operands, range(2, 8), k=2, **attributes)


def quantized_operands(bits=(4, 4), block_size=None, zero_points=False, hidden=96, inner=32):
    layers = []
    zeros = []
    for outputs, inputs, width in ((2 * inner, hidden, bits[0]), (hidden, inner, bits[1])):
        shape = (EXPERTS, outputs, inputs // block_size) if block_size else (EXPERTS, outputs)
        layers += [packed(EXPERTS, outputs, inputs * width // 8), noise(*shape) / 2 ** (width + 2), noise(*shape[:2])]
        zeros.append(packed(*shape[:-1], -(-shape[-1] * width // 8)) if zero_points else None)
    return [noise(3, hidden), noise(3, EXPERTS), *layers, None, None, None, *zeros, None]


def qmoe(operands, **attributes):
    return node_model("QMoE", operands, range(2, 14), k=2, **LIMITED | attributes)


@pytest.mark.parametrize(
    ("sizes", "attributes"),
    [
        ({}, {}),
        ({"hidden": 7, "inner": 5}, {"activation_type": "gelu", "normalize_routing_weights": 1}),
        ({"rows": (1,)}, {"activation_type": "silu"}),
        ({}, {"activation_type": "identity"}),
        ({"halves": 2}, SWIGLU),
        ({"halves": 2}, LIMITED | {"normalize_routing_weights": 1}),
    ],
)
def test_float_experts(device, sizes, attributes):
    check_everywhere(device, *moe(float_operands(**sizes), **attributes))


@pytest.mark.parametrize("layout", ["one after the other", "apart", "silu"])
def test_other_layouts_equal_the_interleaved_one(device, layout):
    # The CPU provider runs only the interleaved one.
    x, router, weights, bias, *second = operands = float_operands(halves=2)
    attributes = SWIGLU if layout == "silu" else LIMITED
    expected = on_onnxruntime(*moe(operands, **attributes))
    gate = [weights[:, 0::2], bias[:, 0::2]]
    linear = [weights[:, 1::2], bias[:, 1::2]]
    if layout == "one after the other":
        joined = [np.concatenate(pair, axis=1) for pair in zip(gate, linear, strict=True)]
        model = moe([x, router, *joined, *second], **attributes | {"swiglu_fusion": 2})
    else:
        apart = {"swiglu_fusion": 0, "activation_type": "silu" if layout == "silu" else "swiglu"}
        model = moe([x, router, *gate, *second, *linear], **attributes | apart)
    check_everywhere(device, *model, expected)


def test_geglu_with_a_constant_linear_half_is_a_scaled_gelu(device):
    x, router, weights, bias, down, down_bias = float_operands()
    expected = on_onnxruntime(*moe([x, router, weights, bias, 3 * down, down_bias], activation_type="gelu"))
    fused = [np.concatenate([weights, 0 * weights], axis=1), np.concatenate([bias, 0 * bias + 3], axis=1)]
    check_everywhere(
        device, *moe([x, router, *fused, down, down_bias], activation_type="geglu", swiglu_fusion=2), expected
    )


@pytest.mark.parametrize(
    ("bits", "block_size", "zero_points"),
    [(4, None, False), (4, 32, True), (8, None, True), (4, None, True), (2, 16, False)],
)
def test_quantized_experts(device, bits, block_size, zero_points):
    operands = quantized_operands((bits, bits), block_size, zero_points)
    check_everywhere(device, *qmoe(operands, block_size=block_size, expert_weight_bits=bits))


def test_layers_of_different_widths(device):
    # The CPU provider runs only one width, so it gets the second layer's 4-bit levels in bytes of their own.
    operands = quantized_operands(bits=(8, 4))
    wide = list(operands)
    wide[5] = np.stack([operands[5] & 15, operands[5] >> 4], axis=-1).reshape(EXPERTS, 96, 32) + 120
    expected = on_onnxruntime(*qmoe(wide, expert_weight_bits=8))
    check_everywhere(device, *qmoe(operands, fc1_expert_weight_bits=8), expected)


def test_quantized_rows_that_are_not_whole_words(device):
    check_everywhere(device, *qmoe(quantized_operands(hidden=6, inner=10)))


@pytest.mark.parametrize("normalized", [0, 1])
def test_weights_apart_from_the_scores(device, normalized):
    weights = noise(3, EXPERTS, seed=1) + 0.5
    check_everywhere(device, *qmoe([*quantized_operands(), weights], normalize_routing_weights=normalized))


def test_float16(devices):
    operands = [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in quantized_operands()]
    model, feeds = qmoe(operands)
    expected = on_onnxruntime(model, feeds)
    assert_same(on_numpy(model, feeds), expected)
    assert_same(on_gpu(model, feeds, devices["full"], fallback=not devices["full"].capabilities.float16), expected)


def test_one_plan_serves_every_routing_and_no_other_expert_is_touched(device):
    operands = float_operands(rows=(1,))
    operands[2][2] = np.nan
    model, feeds = moe(operands)
    session = WgpuSession(to_program(model), device, False)
    plans = set()
    for scores in ([5, 4, 0, 0, 0], [0, 0, -np.inf, 2, 3], [1, 1, 1, 1, 1]):
        feeds["x1"] = np.array([scores], np.float32)
        expected = on_numpy(model, feeds)
        assert np.isfinite(expected[0]).all()
        assert_same(session.run(list(feeds.values())), expected)
        plans.add(tuple(session.plans.segments()))
    assert len(plans) == 1


def test_experts_above_the_binding_limit_come_in_parts(device, monkeypatch):
    model, feeds = qmoe(quantized_operands(block_size=32, zero_points=True), block_size=32)
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, binding_bytes=7000))
    check_everywhere(device, model, feeds)


def test_packed_experts_count_as_the_parameters_that_they_stand_for(tmp_path):
    model, _ = qmoe(quantized_operands(block_size=32, zero_points=True), block_size=32)
    weights_and_biases = EXPERTS * (64 * 96 + 64 + 96 * 32 + 96)
    assert Document(save_model(tmp_path, model)).info.parameters == weights_and_biases


@pytest.mark.parametrize("backend", ["numpy", "wgpu", "onnxruntime"])
def test_a_profile_counts_only_the_chosen_experts(adapter, tmp_path, backend):
    operands = float_operands(hidden=128, inner=64, halves=2, rows=(1,))
    model, feeds = moe(operands, **SWIGLU)
    document = Document(save_model(tmp_path, model))
    document.set_inputs(arrays=feeds)
    kernels = document.profile(RunOptions(backend=backend), runs=1).kernels
    assert sum(kernel.flops for kernel in kernels) == 2 * 2 * 3 * 128 * 64
    chosen_bytes = sum(x.nbytes for x in operands[2:]) * 2 / EXPERTS
    assert sum(kernel.bytes for kernel in kernels) == pytest.approx(chosen_bytes, rel=0.05)


@pytest.mark.parametrize(
    ("attributes", "error", "reason"),
    [
        ({"use_sparse_mixer": 1}, UnsupportedError, "use_sparse_mixer"),
        ({"quant_type": "fp4"}, UnsupportedError, "quant_type"),
        ({"weights_prepacked": 1}, UnsupportedError, "prepacked"),
        ({"expert_weight_bits": 3}, UnsupportedError, "3-bit"),
        ({"activation_type": "relu2"}, UnsupportedError, "relu2"),
        ({"swiglu_fusion": 0}, ModelError, "swiglu_fusion"),
        ({"expert_weight_bits": 8}, ModelError, "must have the shape"),
        ({"block_size": 32}, ModelError, "scales must have the shape"),
    ],
)
def test_what_cannot_be_honoured_is_refused(device, attributes, error, reason):
    model, feeds = qmoe(quantized_operands(), **attributes)
    with pytest.raises(error, match=reason):
        on_numpy(model, feeds)
    with pytest.raises(error, match=reason):
        on_gpu(model, feeds, device, fallback=True)
