"""The kernels that only a decoder uses, apart from it."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import ModelError
from onnxscope.engine.backends.wgpu.selfcheck.kernels import KernelChecker
from onnxscope.engine.backends.wgpu.selfcheck.probes import Probe, probes
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.kernels.kv_cache import DECODER_DOMAIN
from onnxscope.engine.gpu.shaders import Shader
from support.models import assert_same, ints, make_model, noise, on_onnxruntime, to_program
from support.variants import run_as

PROBES = [probe for probe in probes() if probe.domain == DECODER_DOMAIN or probe.op == "GroupQueryAttention"]


def run(device, op, inputs, weights=(), **attributes):
    program = Probe(op, op, inputs, weights, attributes, DECODER_DOMAIN).program()
    return WgpuSession(program, device, fallback=False).run(inputs)[0]


@pytest.mark.parametrize("family", ["hardware", "software"])
def test_the_doctor_passes_each(adapter, family):
    checker = KernelChecker(adapter, family)
    for check in map(checker.check_default, PROBES):
        assert check.verdict == "passed", check
        assert not check.detail.startswith("not run"), check


def test_the_doctor_fails_each_that_computes_nothing(adapter, monkeypatch):
    monkeypatch.setattr(Shader, "source", lambda _: "@compute @workgroup_size(1) fn main() {}")
    checker = KernelChecker(adapter, "hardware")
    assert {checker.check_default(probe).verdict for probe in PROBES} == {"failed"}


@pytest.mark.parametrize(("keys", "size", "dtype"), [(1, 8, np.float32), (701, 80, np.float32), (50, 272, np.float16)])
def test_what_lies_past_the_last_key_is_never_used(device, keys, size, dtype):
    if dtype == np.float16 and not device.capabilities.float16:
        pytest.skip("the device lacks float16")
    q = noise(1, 6, 1, size, dtype=dtype)
    caches = {name: noise(1, 2, keys, size, dtype=dtype, seed=ord(name)) for name in "kv"}
    inputs = {"q": q, **caches}
    expected = on_onnxruntime(make_model("y = Attention<scale=0.125>(q, k, v)", inputs, opset=23), inputs)
    k, v = (np.pad(x, [(0, 0), (0, 0), (0, 720 - keys), (0, 0)], constant_values=np.nan) for x in caches.values())
    last = np.array([keys - 1], np.int32)
    scores = run(device, "CacheScores", [q, k, last], scale=0.125).copy()
    scores[..., keys:] = np.nan
    assert_same([run(device, "CacheValues", [scores, v, last], zeroed_rows="none")], expected)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_tied_embedding_in_parts_with_zero_points(device, monkeypatch, bits):
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, binding_bytes=1600))
    random = np.random.default_rng(bits)
    weights = {"table": random.integers(0, 256, (70, 12 * bits), np.uint8), "scales": noise(70, 3)}
    weights["zeros"] = random.integers(0, 256, (70, -(-3 * bits // 8)), np.uint8)
    tokens = {"tokens": ints(0, 69, 33, -2)}
    body = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(table, tokens, scales, zeros)"
    expected = on_onnxruntime(make_model(body, tokens, weights, "float[4,96] y"), tokens)
    sizes = {"K": 96, "N": 70, "bits": bits, "block_size": 32}
    assert_same([run(device, "TiedEmbeddingNBits", [tokens["tokens"]], list(weights.values()), **sizes)], expected)


def test_a_token_outside_a_tied_embedding_is_reported(device):
    with pytest.raises(ModelError, match="out of range"):
        run(device, "TiedEmbedding", [ints(9)], [noise(12, 9)], transB=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_residual_and_its_norm_take_one_dispatch(device, dtype):
    if dtype == np.float16 and not device.capabilities.float16:
        pytest.skip("the device lacks float16")
    inputs = {"x": noise(1, 3, 200, dtype=dtype), "skip": noise(1, 3, 200, dtype=dtype, seed=1)}
    body = 'y, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, gamma)'
    model = make_model(body, inputs, {"gamma": noise(200, dtype=dtype)}, "y, total")
    actual, kernels = run_as(device, to_program(model), inputs, "normalize")
    assert_same(actual, on_onnxruntime(model, inputs))
    assert len(kernels) == 1
