"""Plans, transfers, descriptors and memory."""

import gc
import threading
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import wgpu
from hypothesis import given
from hypothesis import strategies as st

from onnxscope.engine import DeviceError, FallbackError, UsageError
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.plan_cache import MAX_PLANS
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu import adapters
from onnxscope.engine.gpu.buffers import Buffers
from onnxscope.engine.gpu.builder import PARAMETER_BYTES
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.records.backends import AdapterInfo
from onnxscope.engine.records.profile import live_bytes
from support.models import assert_same, floats, ints, make_model, noise, on_numpy, to_program

X = {"x": noise(4, 64)}


def chain(length):
    steps = " ".join(f"t{at + 1} = Add(t{at}, one)" for at in range(length))
    return make_model(f"t0 = Identity(x) {steps} y = Identity(t{length})", X, {"one": floats(1)})


def traced(session, inputs):
    trace = Trace(detailed=True)
    outputs = session.run(list(inputs.values()), trace=trace)
    return outputs, trace


def live_handles():
    gc.collect()
    counts = wgpu.diagnostics.object_counts.get_dict()
    return {name: counts[name]["count"] for name in ("Buffer", "BindGroup", "ComputePipeline")}


def test_a_repeat_run_creates_nothing(device):
    session = WgpuSession(to_program(chain(5)), device)
    session.run([X["x"]])
    created = device.created.copy()
    handles = live_handles()
    assert_same(session.run([X["x"] * 2]), [X["x"] * 2 + 5])
    assert device.created == created
    assert live_handles() == handles


def test_our_counts_agree_with_wgpus_and_a_closed_session_frees_its_objects(adapter):
    before = live_handles()
    device = Device(adapter)
    session = WgpuSession(to_program(chain(5)), device)
    session.run([X["x"]])
    made = {name: count - before[name] for name, count in live_handles().items()}
    # The queue's receipt has a bind group, a pipeline and two words of its own.
    assert made == {"Buffer": device.created["buffer"], "BindGroup": 5 + 1, "ComputePipeline": 1 + 1}
    del session
    assert live_handles()["BindGroup"] == before["BindGroup"] + 1
    assert device.buffers.live_bytes == device.parameters.capacity * PARAMETER_BYTES + 8


def test_descriptor_storage_grows_without_harming_live_plans(adapter):
    device = Device(adapter)
    small = WgpuSession(to_program(chain(3)), device)
    large = WgpuSession(to_program(chain(2100)), device)
    traced(small, X)
    outputs, trace = traced(large, X)
    assert_same(outputs, [X["x"] + 2100], 1e-3)
    assert len(trace.kernels) == 2100
    assert all(kernel.time_ms > 0 and kernel.clock == "gpu" for kernel in trace.kernels)
    assert_same(traced(small, X)[0], [X["x"] + 3])
    growth = {
        kind: [g.capacity_after for g in device.growths if g.storage == kind] for kind in ("parameters", "queries")
    }
    assert growth == {"parameters": [64, 128, 256, 512, 1024, 2048, 4096], "queries": [4096, 8192]}


def test_one_write_for_all_inputs_and_one_mapping_for_all_outputs(device, monkeypatch):
    inputs = {"a": noise(3), "b": noise(5, 3), "flags": np.array([True, False, True])}
    body = "y = Add(a, b) z = Mul(a, a) v = Reshape(a, column) u = Where(flags, v, b3)"
    model = make_model(body, inputs, {"column": ints(3, 1), "b3": noise(3, 3)}, "y, z, u")
    session = WgpuSession(to_program(model), device)
    calls = []
    session.run(list(inputs.values()))

    def record_calls_of(name):
        real = getattr(device.queue, name)

        def recording(*arguments):
            calls.append(name)
            return real(*arguments)

        monkeypatch.setattr(device.queue, name, recording)

    record_calls_of("write")
    record_calls_of("read")
    assert_same(session.run(list(inputs.values())), on_numpy(model, inputs))
    # The first read is the receipt's.
    assert calls == ["write", "read", "read"]
    transfers = [(each.direction, each.tensors) for each in traced(session, inputs)[1].transfers]
    assert transfers == [("upload", ("a", "b", "flags")), ("readback", ("y", "z", "u"))]


def test_an_input_is_uploaded_once_across_a_fallback(device):
    inputs = {"x": noise(3, 3)}
    model = make_model("r = Relu(x) d = Det(r) y = Mul(x, d)", inputs)
    outputs, trace = traced(WgpuSession(to_program(model), device), inputs)
    assert_same(outputs, on_numpy(model, inputs))
    assert [each.tensors for each in trace.transfers if each.direction == "upload"] == [("x",), ("d",)]
    fallback = trace.kernels[1]
    assert fallback.device == "cpu"
    assert fallback.clock == "host"
    assert fallback.fallback_reason == "there is no GPU kernel for Det"
    with pytest.raises(FallbackError, match=r"node 'd' \(Det\) would run on the CPU"):
        WgpuSession(to_program(model), device, fallback=False).run([inputs["x"]])


def test_any_outputs_stay_valid(device):
    many = [f"o{at}" for at in range(70)]
    body = " ".join(f"{result} = Add({operand}, w)" for operand, result in pairwise(["x", *many]))
    model = make_model(body, X, {"w": noise(64)}, ", ".join([*many, "x", "w", "o3"]))
    session = WgpuSession(to_program(model), device)
    first = session.run([X["x"]])
    session.run([X["x"] * 0])
    assert_same(first, on_numpy(model, X))


def test_staging_is_split_at_the_buffer_limit(device, monkeypatch):
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, buffer_bytes=1500))
    inputs = {"a": noise(256), "b": noise(256, seed=1)}
    model = make_model("y = Add(a, b) z = Sub(a, b)", inputs, outputs="y, z")
    session = WgpuSession(to_program(model), device)
    outputs, trace = traced(session, inputs)
    assert_same(outputs, on_numpy(model, inputs))
    assert [buffer.size for buffer in trace.buffers if buffer.kind == "staging"] == [1024] * 4


def test_pipelines_compile_in_parallel(adapter, monkeypatch):
    device = Device(adapter)
    meeting = threading.Barrier(2, timeout=20)
    compile_one = device._compile

    def compile_with_another(*arguments):
        meeting.wait()
        return compile_one(*arguments)

    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr(device, "_compile", compile_with_another)
    model = make_model("r = Relu(x) y = Tanh(r)", X)
    assert_same(WgpuSession(to_program(model), device).run([X["x"]]), on_numpy(model, X))


def test_a_plan_is_keyed_on_the_values_that_the_host_read(device):
    inputs = {**X, "shape": ints(8, 32)}
    model = make_model("r = Reshape(x, shape) y = Softmax(r)", inputs)
    session = WgpuSession(to_program(model), device, fallback=False)
    for shape in ([8, 32], [2, 128], [8, 32]):
        inputs["shape"][:] = shape
        assert_same(session.run(list(inputs.values())), on_numpy(model, inputs))


def test_new_data_dependent_sizes_compile_nothing_and_the_cache_is_bounded(adapter):
    body = "kept = Greater(x, zero) at = NonZero(kept) picked = Gather(x, at) n = ReduceMax<keepdims=0>(at) "
    body += "steps = Range(start, n, one) y = Exp(picked) z = Add(steps, n)"
    weights = {"zero": floats(0), "start": np.array(0), "one": np.array(1)}
    model = make_model(body, {"x": noise(64)}, weights, "y, z")
    device = Device(adapter)
    session = WgpuSession(to_program(model), device)
    history = []
    for count in range(5, 5 + 4 * MAX_PLANS):
        inputs = {"x": np.where(np.arange(64) < count, 1, -1).astype(np.float32)}
        assert_same(session.run([inputs["x"]]), on_numpy(model, inputs))
        history.append((device.created["pipeline"], live_handles()))
    assert history[0][0] == history[-1][0]
    assert history[MAX_PLANS] == history[-1]


def test_memory_strategies_agree_and_rank(device):
    body = "a = Relu(x) b = Concat<axis=1>(a, a, a) c = Tanh(b) d = Sigmoid(c) "
    body += "e = Add(d, b) f = ReduceSum(e, one) y = Add(f, a)"
    model = make_model(body, X, {"one": ints(1)})
    reserved = {}
    for strategy in ("plan", "pool", "none"):
        session = WgpuSession(to_program(model), device, memory=strategy)
        outputs, trace = traced(session, X)
        assert_same(outputs, on_numpy(model, X))
        reserved[strategy] = sum(buffer.size for buffer in trace.buffers if buffer.kind == "activation")
    assert max(live_bytes(trace.allocations, len(trace.kernels))) == 1024 + 3 * 3072
    assert reserved == {"plan": 1024 + 3 * 3072, "pool": 2 * 1024 + 3 * 4096 + 256, "none": 3 * 1024 + 4 * 3072 + 256}


@given(st.data(), st.sampled_from(["plan", "pool"]))
def test_reused_memory_never_changes_a_result(device, data, strategy):
    values = ["x"]
    lines = []
    for at in range(data.draw(st.integers(1, 40))):
        a, b = (data.draw(st.sampled_from(values)) for _ in range(2))
        forms = [
            f"v{at} = Sub({a}, {b})",
            f"v{at} = Tanh({a})",
            f"v{at} = Identity({a})",
            # Mod of floats runs on the CPU, which splits the plan.
            f"k{at} = Constant<value_float=1000.0>() v{at} = Mod<fmod=1>({a}, k{at})",
            f"c{at} = Concat<axis=0>({a}, {b}) v{at}, w{at} = Split<axis=0>(c{at})",
        ]
        lines.append(data.draw(st.sampled_from(forms)))
        values.append(f"v{at}")
    outputs = sorted(data.draw(st.sets(st.sampled_from(values), min_size=1)))
    model = make_model(" ".join(lines), X, outputs=", ".join(outputs))
    session = WgpuSession(to_program(model), device, memory=strategy)
    unshared = WgpuSession(to_program(model), device, memory="none")
    for x in (X["x"], -X["x"]):
        assert_same(session.run([x]), unshared.run([x]), 1e-30)


def test_a_software_adapters_buffers_are_held_to_the_memory_limit(adapter, monkeypatch):
    device = Device(adapter)
    device.buffers = Buffers(device.handle, device.created, shares_host_memory=True)
    monkeypatch.setenv("ONNXSCOPE_MAX_MEMORY_MIB", "0")
    with pytest.raises(DeviceError, match=r"buffers need at least .* over the limit of 0 B"):
        WgpuSession(to_program(chain(2)), device).run([X["x"]])


def test_adapters_are_chosen_by_type_or_name(monkeypatch):
    kinds = [("Fast 9000", "discrete"), ("Chip with software in its name", "integrated"), ("llvmpipe", "software")]
    found = tuple(adapters.Adapter(AdapterInfo(name, kind, "Vulkan", "", ()), None) for name, kind in kinds)
    monkeypatch.setattr(adapters, "list_adapters", lambda: found)
    discrete, integrated, software = found
    assert adapters.choose_adapter(None) == discrete
    assert adapters.choose_adapter("integrated") == integrated
    assert adapters.choose_adapter("software") == software
    assert adapters.choose_adapter("LLVM") == software
    with pytest.raises(UsageError, match="Fast 9000"):
        adapters.choose_adapter("npu")


def test_a_loop_with_a_plan_for_each_iteration_replays_them_all(device):
    body = """y = Loop(iterations, "", x) <body = b (int64 i, bool c, float[4,64] v) => (bool d, float[4,64] w) {
        d = Identity(c) at = Unsqueeze(i, zero) rest = Slice(v, at, end, one)
        top = ReduceMax(rest) w = Sub(v, top) }>"""
    model = make_model(
        body, X, {"iterations": np.array(3 * MAX_PLANS), "zero": ints(0), "one": ints(1), "end": ints(64)}
    )
    session = WgpuSession(to_program(model), device)
    session.run([X["x"]])
    created = device.created.copy()
    assert_same(session.run([X["x"]]), on_numpy(model, X))
    assert device.created == created


def test_heavy_work_on_values_from_shapes_is_dispatched(device):
    inputs = {"x": noise(64, 64)}
    model = make_model("s = Shape(x) z = ConstantOfShape<value=float[1]{2}>(s) m = MatMul(z, z) y = Add(m, x)", inputs)
    outputs, trace = traced(WgpuSession(to_program(model), device), inputs)
    assert_same(outputs, on_numpy(model, inputs))
    assert [kernel.op for kernel in trace.kernels] == ["MatMul", "Add"]
