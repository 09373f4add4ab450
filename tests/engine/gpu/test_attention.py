"""Each variant of attention against ONNX Runtime and NumPy, and the memory that flash attention saves."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import ModelError
from onnxscope.engine.backends.numpy import NumpySession
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.memory_plan import MemoryPlan, plan_memory
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.kernels import flash_attention
from onnxscope.engine.gpu.lowering import lower
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.program import Call, Program
from support.models import assert_same, ints, make_model, noise, on_gpu, on_numpy, on_onnxruntime, to_program

VARIANTS = {"GEMMs": "attention_softmax", "registers": "registers", "workgroup tiles": "workgroup tiles"}


@pytest.fixture(params=VARIANTS)
def run(request, devices, monkeypatch):
    """Runs a program with one variant of attention, and checks that this variant ran."""
    device = devices["full"]
    # Single rows are the GEMM that compiles fastest.
    forced = replace(device.capabilities, software=True, choices={"attention": request.param, "product": "single rows"})
    monkeypatch.setattr(device, "capabilities", forced)

    def run_program(program, inputs):
        trace = Trace(True)
        outputs = WgpuSession(program, device, fallback=False).run(list(inputs.values()), trace=trace)
        assert any(VARIANTS[request.param] in kernel.variant for kernel in trace.kernels)
        return outputs

    return run_program


def heads(queries, keys, query_heads=4, key_heads=2, depth=8, width=8):
    return {
        "q": noise(2, query_heads, queries, depth),
        "k": noise(2, key_heads, keys, depth, seed=1),
        "v": noise(2, key_heads, keys, width, seed=2),
    }


def test_causal_grouped_heads_with_a_soft_cap_and_a_past(run):
    inputs = {"q": noise(2, 37, 4 * 36), "k": noise(2, 37, 2 * 36), "v": noise(2, 37, 2 * 40)}
    inputs |= {"pk": noise(2, 2, 30, 36), "pv": noise(2, 2, 30, 40)}
    body = 'y, nk, nv = Attention<is_causal=1, softcap=2.0, q_num_heads=4, kv_num_heads=2>(q, k, v, "", pk, pv)'
    model = make_model(body, inputs, outputs="y, nk, nv", opset=23)
    assert_same(run(to_program(model), inputs), on_onnxruntime(model, inputs))


def test_a_boolean_mask_for_each_head_and_rows_of_odd_lengths(run):
    inputs = heads(33, 65, depth=5, width=3) | {"m": noise(4, 33, 65) > 0}
    inputs["m"][:, 3, :40] = False
    model = make_model("y = Attention(q, k, v, m)", inputs, opset=23)
    assert_same(run(to_program(model), inputs), on_onnxruntime(model, inputs))

    inputs["m"][:, 5] = False
    (got,) = run(to_program(model), inputs)
    assert not got[:, :, 5].any()

    inputs["m"] = inputs["m"][..., :50].copy()
    model = make_model("y = Attention(q, k, v, m)", inputs, opset=24)
    assert_same(run(to_program(model), inputs), on_numpy(model, inputs))


def test_valid_lengths_and_windows(run):
    inputs = heads(40, 100) | {"n": ints(100, 35)}
    # The second sequence's first queries lie before its first key, and see nothing.
    for attributes in ("<is_causal=1>", "<left_window_size=7, right_window_size=2>", ""):
        model = make_model(f'y = Attention{attributes}(q, k, v, "", "", "", n)', inputs, opset=25)
        assert_same(run(to_program(model), inputs), on_numpy(model, inputs))


@pytest.mark.parametrize("nan_to_zero", [0, 1])
def test_the_fused_node_with_transposed_operands_and_extreme_scores(run, nan_to_zero):
    mask = 30 * noise(2, 1, 35, 45)
    mask[:, :, 0] = np.finfo(np.float32).min
    mask[:, :, 1] = -np.inf
    mask[:, :, 2, :44] = -np.inf
    mask[:, :, 3, 40] = np.nan
    mask[:, :, 4, 7] = np.inf
    inputs = {"q": noise(1, 35, 3, 8), "k": noise(1, 3, 8, 45), "v": noise(1, 45, 1, 8), "m": mask}
    attributes = {"q_perm": [0, 2, 1, 3], "k_perm": [0, 1, 2, 3], "v_perm": [0, 2, 1, 3], "perm": [2, 0, 3, 1]}
    attributes |= {"scale": 0.7, "nan_to_zero": nan_to_zero}
    call = Call("a", "FusedAttention", "onnxscope", {}, tuple(inputs), ("y",), attributes, ("a",))
    program = Program(tuple(inputs), ("y",), (call,), {})
    assert_same(run(program, inputs), NumpySession(program).run(list(inputs.values())))


def test_wide_float16_heads_in_several_dispatches(devices, monkeypatch):
    device = devices["full"]
    dtype = np.float16 if device.capabilities.float16 else np.float32
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, software=False))
    monkeypatch.setattr(flash_attention, "_MAX_DISPATCH_FLOPS", 1_000_000)
    inputs = {name: x.astype(dtype) for name, x in heads(40, 40, 2, 2, depth=132, width=132).items()}
    model = make_model("y = Attention(q, k, v)", inputs, opset=23)
    trace = Trace(True)
    outputs = WgpuSession(to_program(model), device, fallback=False).run(list(inputs.values()), trace=trace)
    assert_same(outputs, on_onnxruntime(model, inputs))
    assert [kernel.variant for kernel in trace.kernels] == ["flash attention, workgroup tiles"] * 4
    assert sum(kernel.flops for kernel in trace.kernels) == 2 * 4 * 40 * 40 * 264


@pytest.mark.parametrize("software", [False, True])
def test_memory_is_linear_in_the_length(software):
    inputs = {name: np.empty((1, 4, 4096, 64), np.float32) for name in "qkv"}
    (call,) = to_program(make_model("y = Attention<is_causal=1>(q, k, v)", inputs, opset=23)).calls
    operands = [Tensor.new(x.shape, x.dtype) for x in inputs.values()]
    (result,), dispatches = lower(call, operands, Capabilities(software=software), None)
    plan = plan_memory(dispatches, [x.storage for x in operands], [result.storage], MemoryPlan(), "plan")
    assert sum(plan.buffer_sizes) == 16 * 2**20
    assert all(storage.constant is None for each in dispatches for storage in each.storages)


def test_heads_and_masks_that_do_not_fit_are_refused(devices):
    uneven = heads(3, 3, query_heads=3)
    too_long = heads(3, 3) | {"m": noise(3, 4)}
    for inputs in (uneven, too_long):
        model = make_model(f"y = Attention({', '.join(inputs)})", inputs, outputs="float[?,?,?,?] y", opset=23)
        with pytest.raises(ModelError, match="Attention"):
            on_gpu(model, inputs, devices["full"])
