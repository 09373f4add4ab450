import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.timestamps import Timestamps
from onnxscope.engine.profile.measure import measure
from onnxscope.engine.runtime.gpu_session import GpuSession
from onnxscope.engine.runtime.inputs import Feeds
from onnxscope.engine.runtime.trace import Trace
from support.models import ints, make_model, noise, save_model, to_program

X, WEIGHTS = {"x": noise(8, 32)}, {"w": noise(32, 16), "b": noise(16), "flat": ints(-1)}
MODEL = make_model("m = MatMul(x, w) a = Add(m, b) r = Relu(a) v = Reshape(r, flat) y = Softmax(v)", X, WEIGHTS)


def profile_on(device, **options):
    feeds = Feeds(tuple(X.values()), (), 0)
    return measure(
        GpuSession(to_program(MODEL), device), feeds, "", (), progress=print, **{"warmup": 0, "runs": 3} | options
    )


def test_a_fused_kernel_is_charged_to_its_original_nodes(adapter, tmp_path):
    document = Document(save_model(tmp_path, MODEL))
    document.apply("gemm-to-fc")
    profile = document.profile(RunOptions(backend="wgpu"), runs=4)
    assert [(k.op, k.nodes, k.device, k.clock) for k in profile.kernels] == [
        ("FullyConnected", ("m", "a", "r"), "gpu", "gpu"),
        ("Softmax", ("y",), "gpu", "gpu"),
    ]
    assert (profile.kernels[0].flops, profile.kernels[0].bytes) == (
        2 * 8 * 32 * 16,
        4 * (8 * 32 + 32 * 16 + 16 + 8 * 16),
    )
    assert (profile.passes, len(profile.latency_ms.samples)) == (("gemm-to-fc",), 4)
    assert 0 < profile.gpu_span_ms <= profile.latency_ms.median
    assert (profile.memory.weight_bytes, profile.memory.activation_lower_bound_bytes) == (
        4 * (512 + 16),
        4 * (256 + 128),
    )
    usage = profile.descriptors
    assert (usage.bind_groups, usage.bindings, usage.pipelines, usage.created_per_run) == (2, 5 + 3, 2, 0)
    assert any("software adapter" in note for note in profile.notes) == (adapter.info.type == "software")


def test_numpy_is_timed_on_the_host_and_views_cost_no_memory(tmp_path):
    profile = Document(save_model(tmp_path, MODEL)).profile(RunOptions(backend="numpy"), runs=2)
    assert {(kernel.device, kernel.clock, kernel.fallback_reason) for kernel in profile.kernels} == {
        ("cpu", "host", None)
    }
    assert (profile.adapter, profile.gpu_span_ms, profile.descriptors) == (None, None, None)
    spans = [(each.tensor, each.first_kernel, each.last_kernel) for each in profile.allocations]
    assert spans == [("x", 0, 0), ("m", 0, 1), ("a", 1, 2), ("r", 2, 4), ("y", 4, 4)]


def test_without_timestamps_kernels_are_timed_on_the_host_and_say_so(devices):
    profile = profile_on(devices["minimal"])
    assert {(kernel.device, kernel.clock) for kernel in profile.kernels} == {("gpu", "host")}
    assert profile.gpu_span_ms is None
    assert any("no timestamp queries" in note for note in profile.notes)


def test_ticks_are_scaled_by_the_adapters_period(adapter):
    device = Device(adapter)
    GpuSession(to_program(MODEL), device).run([X["x"]], trace=Trace(detailed=True))
    plain = np.array(device.timestamps.collect())
    device.timestamps.nanoseconds_per_tick *= 83.333
    assert plain[-1, 1] > 0
    np.testing.assert_allclose(device.timestamps.collect(), plain * 83.333)


def test_the_first_run_and_backward_intervals_never_count(devices, monkeypatch):
    # The first run, which compiles, then latency and kernel runs in turns.
    durations = iter([500, 9, 2, 9, -1e6, 9, 4])

    def collect(timestamps):
        return [(0, next(durations))] * timestamps._used

    monkeypatch.setattr(Timestamps, "collect", collect)
    profile = profile_on(devices["full"])
    assert ({kernel.time_ms for kernel in profile.kernels}, profile.gpu_span_ms) == ({3}, 9)


@pytest.mark.usefixtures("adapter")
def test_the_forecast_matches_the_run(tmp_path):
    body = "m = MatMul(x, w) h = Hardmax(m) s = Shape(h) r = Reshape(h, s) y = Relu(r)"
    document = Document(save_model(tmp_path, make_model(body, X, WEIGHTS, shapes={"x": ["batch", 32]})))
    forecast, kernels = document.forecast(), document.profile(RunOptions(backend="wgpu"), runs=1).kernels
    assert (forecast.flops, forecast.unsized_nodes) == (sum(kernel.flops for kernel in kernels), 0)
    assert [(each.node, each.reason) for each in forecast.fallbacks] == [("h", kernels[1].fallback_reason)]
