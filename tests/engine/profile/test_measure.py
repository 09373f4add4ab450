"""Measuring a profile."""

import gc
from itertools import combinations, pairwise

import numpy as np
import pytest
import wgpu

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.backend import WgpuBackend
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.timestamps import Timestamps
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.profile.measure import measure
from onnxscope.engine.profile.statistics import latency_of, median_interval, repeats
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.text.memory import addresses, at_the_peak
from onnxscope.resources import SAMPLES
from support.models import ints, make_model, noise, save_model, to_program

X = {"x": noise(8, 32)}
WEIGHTS = {"w": noise(32, 16), "b": noise(16), "flat": ints(-1)}
MODEL = make_model("m = MatMul(x, w) a = Add(m, b) r = Relu(a) v = Reshape(r, flat) y = Softmax(v)", X, WEIGHTS)


def profile_on(device, model=MODEL, **options):
    feeds = Feeds(tuple(X.values()), (), 0)
    measuring = MeasureOptions(**{"warmup": 0, "runs": 3} | options)
    return measure(WgpuBackend(device), to_program(model), feeds, measuring, print).profile("", ())


def test_a_fused_kernel_is_charged_to_its_original_nodes(adapter, tmp_path):
    document = Document(save_model(tmp_path, MODEL))
    document.apply("gemm-to-fc")
    profile = document.profile(RunOptions(backend="wgpu"), runs=4)
    assert [(k.op, k.nodes, k.device, k.clock) for k in profile.kernels] == [
        ("FullyConnected", ("m", "a", "r"), "gpu", "gpu"),
        ("Softmax", ("y",), "gpu", "gpu"),
    ]
    assert profile.kernels[0].flops == 2 * 8 * 32 * 16
    assert profile.kernels[0].bytes == 4 * (8 * 32 + 32 * 16 + 16 + 8 * 16)
    assert profile.passes == ("gemm-to-fc",)
    assert len(profile.latency_ms.samples) == 4
    assert 0 < profile.gpu_span_ms <= profile.latency_ms.median
    assert profile.memory.weight_bytes == 4 * (512 + 16)
    assert profile.memory.activation_lower_bound_bytes == 4 * (256 + 128)
    usage = profile.descriptors
    assert usage.bind_groups == 2
    assert usage.bindings == 5 + 3
    assert usage.pipelines == 2
    assert usage.created_per_run == 0
    assert any("software adapter" in note for note in profile.notes) == (adapter.info.type == "software")


def test_numpy_is_timed_on_the_host_and_views_cost_no_memory(tmp_path):
    profile = Document(save_model(tmp_path, MODEL)).profile(RunOptions(backend="numpy"), runs=2)
    assert {(kernel.device, kernel.clock, kernel.fallback_reason) for kernel in profile.kernels} == {
        ("cpu", "host", None)
    }
    assert profile.adapter is None
    assert profile.gpu_span_ms is None
    assert profile.descriptors is None
    spans = [(each.tensor, each.first_kernel, each.last_kernel) for each in profile.allocations]
    assert spans == [("x", 0, 0), ("m", 0, 1), ("a", 1, 2), ("r", 2, 4), ("y", 4, 4)]


def test_without_timestamps_kernels_are_timed_on_the_host_and_say_so(devices):
    profile = profile_on(devices["minimal"])
    assert {(kernel.device, kernel.clock) for kernel in profile.kernels} == {("gpu", "host")}
    assert profile.gpu_span_ms is None
    assert any("no timestamp queries" in note for note in profile.notes)


def test_ticks_are_scaled_by_the_adapters_period(adapter):
    device = Device(adapter)
    WgpuSession(to_program(MODEL), device).run([X["x"]], trace=Trace(detailed=True))
    plain = np.array(device.timestamps.collect())
    device.timestamps.nanoseconds_per_tick *= 83.333
    assert plain[-1, 1] > 0
    np.testing.assert_allclose(device.timestamps.collect(), plain * 83.333)


def test_the_first_run_and_a_run_in_which_the_counter_resets_never_count(adapter, monkeypatch):
    # In nanoseconds: the first run, which compiles, then interleaved latency and kernel runs.
    durations = iter([500, 9, 2, 9, -1e6, 3, 9, 4])

    def collect(timestamps):
        duration = next(durations) * 1e-6
        return [(at * duration, (at + 1) * duration) for at in range(timestamps._used)]

    monkeypatch.setattr(Timestamps, "collect", collect)
    profile = profile_on(Device(adapter))
    assert [kernel.time_ms for kernel in profile.kernels] == pytest.approx([3e-6] * 4)
    assert {kernel.clock for kernel in profile.kernels} == {"gpu"}
    assert profile.gpu_span_ms == pytest.approx(9e-6)
    assert {each.phase for each in profile.events if (each.run, each.track) == ("cold", "gpu")} == {"compile"}


@pytest.mark.usefixtures("adapter")
def test_the_cost_estimate_matches_the_run(tmp_path):
    body = "m = MatMul(x, w) h = Mod<fmod=1>(m, m) s = Shape(h) r = Reshape(h, s) y = Relu(r)"
    document = Document(save_model(tmp_path, make_model(body, X, WEIGHTS, shapes={"x": ["batch", 32]})))
    estimate = document.forecast()
    kernels = document.profile(RunOptions(backend="wgpu"), runs=1).kernels
    assert estimate.flops == sum(kernel.flops for kernel in kernels)
    assert estimate.unsized_nodes == 0
    assert [(each.node, each.reason) for each in estimate.fallbacks] == [("h", kernels[1].fallback_reason)]


def test_counts_agree_with_wgpus_own_and_nothing_outlives_its_session(adapter):
    def live():
        counts = wgpu.diagnostics.object_counts.get_dict()
        return np.array(
            [counts[kind]["count"] for kind in ("Buffer", "BindGroup", "ComputePipeline", "BindGroupLayout")]
        )

    device = Device(adapter)
    gc.collect()
    gc.disable()
    try:
        before = live()
        feeds = Feeds((X["x"],), (), 0)
        measurement = measure(WgpuBackend(device), to_program(MODEL), feeds, MeasureOptions(runs=2), print)
        usage = measurement.profile("", ()).descriptors
        created = [usage.created_by_first_run[kind] for kind in ("buffer", "bind group", "pipeline", "layout")]
        # Two more buffers hold the timestamps.
        assert created == [usage.buffers + 2, usage.bind_groups, usage.pipelines, usage.layouts]
        assert list(live() - before) == created
        del measurement
        assert list(live() - before) == [3, 0, usage.pipelines, usage.layouts]
    finally:
        gc.enable()


def test_timing_beyond_one_query_set(adapter):
    body = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(2100)).replace("(v0)", "(x)")
    profile = profile_on(Device(adapter), make_model(body, X, outputs="v2100"), runs=1)
    assert len(profile.kernels) == 2100
    assert min(kernel.time_ms for kernel in profile.kernels) > 0
    dispatches = [each for each in profile.events if (each.run, each.track) == ("instrumented", "gpu")]
    assert [each.kernel for each in dispatches] == list(range(2100))
    assert [g.capacity_after for g in profile.descriptors.growths if g.storage == "queries"] == [4096, 8192]


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
def test_the_timeline_accounts_for_the_latency(backend, tmp_path, adapter):
    model = make_model("m = MatMul(x, w) h = Mod<fmod=1>(m, m) y = Relu(h)", X, WEIGHTS)
    profile = Document(save_model(tmp_path, model)).profile(RunOptions(backend=backend), runs=4)
    assert sum(profile.latency_parts_ms.values()) == pytest.approx(profile.latency_ms.median)
    for place in {(each.run, each.track) for each in profile.events}:
        events = [each for each in profile.events if (each.run, each.track) == place]
        assert all(a.start_ms + a.duration_ms <= b.start_ms + 1e-9 for a, b in pairwise(events))
    phases = {run: {each.phase for each in profile.events if each.run == run} for run in ("cold", "steady")}
    only_when_cold = {"wgpu": {"load", "plan", "compile"}, "numpy": {"load", "plan"}}
    assert phases["cold"] - phases["steady"] == only_when_cold[backend]
    assert sorted(each.kernel for each in profile.events if each.kernel is not None) == [0, 1, 2]
    if backend == "wgpu":
        assert phases["steady"] == {"upload", "encode", "wait", "readback", "compute", "host", "dispatch"}
        assert profile.descriptors.submits == 2
        assert len(profile.transfers) == 4


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
def test_tensors_that_are_alive_together_never_share_an_address(backend, adapter):
    profile = Document(SAMPLES[0].path).profile(RunOptions(backend=backend), runs=1)
    placed = list(zip(addresses(profile), profile.allocations, strict=True))
    for (start, a), (other, b) in combinations(placed, 2):
        together = a.first_kernel <= b.last_kernel and b.first_kernel <= a.last_kernel
        assert not together or start + a.bytes <= other or other + b.bytes <= start
    peak, alive = at_the_peak(profile)
    in_use = sum(each.bytes for each in alive) + profile.kernels[peak].temporary_bytes
    assert in_use == profile.memory.activation_lower_bound_bytes + profile.memory.temporary_bytes


def test_a_planted_slow_node_ranks_first_under_its_own_name_after_fusion(tmp_path, adapter):
    weights = {"small": noise(4, 4, 1, 1), "huge": noise(4, 4, 15, 15)}
    body = "a = Conv(x, small) r = Relu(a) slow = Conv<pads=[7,7,7,7]>(r, huge) s = Relu(slow)"
    body += " t = Tanh(s) u = Conv(t, small) y = Softmax(u)"
    document = Document(save_model(tmp_path, make_model(body, {"x": noise(1, 4, 64, 64)}, weights)))
    document.apply("fuse-conv")
    profile = document.profile(RunOptions(backend="wgpu"), runs=5)
    assert max(profile.kernels, key=lambda kernel: kernel.time_ms).nodes == ("slow", "s")


def test_runs_end_when_the_median_is_stable_or_the_time_is_up(monkeypatch):
    clock = iter(np.arange(0, 1e4, 0.1))
    monkeypatch.setattr("time.perf_counter", lambda: next(clock))
    assert len(list(repeats(7, 3.95, lambda: True))) == 7
    assert len(list(repeats(None, 3.95, lambda: False))) == 40
    assert len(list(repeats(None, 3.95, lambda: True))) == 10
    assert [median_interval(range(count)) for count in (3, 6, 9, 100)] == [(0, 2), (0, 5), (1, 7), (39, 60)]
    calm = latency_of([100, 101] * 6)
    wild = latency_of([100, 150] * 6)
    assert calm.stable
    assert not wild.stable
    assert wild.noise == 0.2
    assert latency_of([1, 1]).noise is None


def test_a_sweep_goes_on_past_a_size_that_cannot_run(tmp_path):
    model = make_model("r = Reshape(x, s) y = Relu(r)", {"x": noise(2, 3)}, {"s": ints(-1, 2)}, shapes={"x": [None, 3]})
    document = Document(save_model(tmp_path, model))
    numpy = RunOptions(backend="numpy")
    points = document.sweep("x:0", [2, 3, 8], numpy, runs=1).points
    assert [point.memory and point.memory.activation_bytes for point in points] == [48, None, 192]
    assert "cannot run on float32 3×3" in points[1].problem
    with pytest.raises(UsageError, match="They have: x:0"):
        document.sweep("batch", [1], numpy)
