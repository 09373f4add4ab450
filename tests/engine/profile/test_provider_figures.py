"""Times and memory on ONNX Runtime: what each figure is, and what may rest on it."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from onnxscope.engine import RunOptions, UsageError, check_budgets
from onnxscope.engine.profile.comparison import compare_profiles
from support.models import ints, make_model, noise, profile_with_onnxruntime
from support.providers import X, opened

MIB = 2**20
CHAIN = make_model("a = Relu(x) b = Neg(a) c = Exp(b) d = Reshape(c, s) y = Tanh(d)", X, {"s": ints(16)})


def as_if_on(provider, path, device_events):
    """Rewrites a real profile as that provider's, in which launching `a` takes longest."""
    events = []
    for event in json.loads(path.read_text("utf-8")):
        events.append(event)
        if event["cat"] == "Node":
            event["args"]["provider"] = provider
            event["dur"] = 900 if event["name"] == "a_kernel_time" else 0
            events += device_events(event, event["name"].removesuffix("_kernel_time"))
    path.write_text(json.dumps(events))
    return path


def cuda_events(launch, node):
    event = {"cat": "Kernel", "name": "k", "ts": launch["ts"] + 1, "args": {"parent_name": launch["name"]}}
    return [] if node == "d" else [event | {"dur": 4000 if node == "c" else 10}] * 2


def webgpu_events(launch, node):
    event = {"cat": "Api", "name": f"{node}&Op&Program", "ts": launch["ts"] / 1000}
    return [] if node == "d" else [event | {"dur": 4000 if node == "c" else 10}] * 2


@pytest.mark.parametrize(("provider", "events"), [("CUDA", cuda_events), ("WebGpu", webgpu_events)])
def test_device_events_take_the_place_of_launch_times(tmp_path, provider, events):
    document = opened(tmp_path, CHAIN)
    path = as_if_on(f"{provider}ExecutionProvider", profile_with_onnxruntime(tmp_path / "model.onnx", X), events)
    profile = document.import_ort_profile(path)
    times = {kernel.name: kernel.time_ms for kernel in profile.kernels}
    assert times == pytest.approx({"a": 0.02, "b": 0.02, "c": 8, "d": 0, "y": 0.02})
    assert {kernel.clock for kernel in profile.kernels} == {"gpu"}
    assert [each.nodes for each in profile.findings if each.kind == "hot spot"] == [("c",)]


def test_launch_times_make_no_hot_spot_and_no_change(tmp_path):
    document = opened(tmp_path, CHAIN)
    path = as_if_on("CUDAExecutionProvider", profile_with_onnxruntime(tmp_path / "model.onnx", X), lambda *_: [])
    profile = document.import_ort_profile(path)
    assert {kernel.clock for kernel in profile.kernels} == {"launch"}
    assert not profile.findings
    assert not any(kernel.gflops or kernel.gbps for kernel in profile.kernels)
    assert any("launches" in note for note in profile.notes)
    assert not compare_profiles(profile, profile).nodes


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A model with 16 MiB of weights and two activations of 32 MiB, with its profile."""
    inputs = {"x": noise(64, 1)}
    body = "e = Mul(x, w) t = Transpose(e) r = ReduceSum<keepdims=0>(t) y = Mul(r, v)"
    model = make_model(body, inputs, {"w": noise(1, 2**17), "v": noise(2**22)})
    document = opened(tmp_path_factory.mktemp("large"), model, inputs)
    return document, document.profile(RunOptions(backend="onnxruntime", level="none"), runs=3)


def test_peak_memory_is_what_a_bare_process_grows_by(large):
    document, profile = large
    script = f"""if True:
        import numpy, onnxruntime, psutil
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        before = psutil.Process().memory_info().rss
        session = onnxruntime.InferenceSession({document.info.path!r}, options)
        for _ in range(3):
            session.run(None, {{"x": numpy.ones((64, 1), "f")}})
        print(psutil.Process().memory_info().rss - before)
    """
    bare = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    memory = profile.memory
    assert memory.method == "process"
    assert memory.peak_bytes == pytest.approx(bare, rel=0.1)
    assert 16 * MIB < memory.loaded_bytes <= memory.load_peak_bytes < memory.peak_bytes
    allocated = {kernel.name: round(kernel.allocated_bytes / MIB) for kernel in profile.kernels}
    assert allocated["e"] == 32
    assert allocated["t"] == 64


def test_gates_rest_only_on_figures_that_can_bear_them(large):
    _, profile = large

    def verdict(budget, before=profile, **changes):
        return check_budgets(compare_profiles(before, replace(before, **changes)), [budget]).verdict

    def with_more(size, **changes):
        return replace(profile.memory, peak_bytes=profile.memory.peak_bytes + size, **changes)

    assert verdict("memory=0", memory=with_more(MIB)) == "passed"
    assert verdict("memory=0", memory=with_more(16 * MIB)) == "failed"
    assert verdict("memory=0", memory=with_more(0, omits_device=True)) == "inconclusive"
    with pytest.raises(UsageError, match="--allow-different"):
        verdict("memory=0", memory=with_more(0, method="counted"))
    assert verdict("latency=5%") == "passed"
    assert verdict("latency=5%", replace(profile, latency_clock="simulated")) == "inconclusive"
