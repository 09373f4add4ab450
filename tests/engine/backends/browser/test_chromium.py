"""onnxruntime-web in a real headless Chromium, held against ONNX Runtime's CPU provider."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxscope.engine import DeviceError, Document, FallbackError, ModelError, RunOptions, UnsupportedError
from onnxscope.engine.backends.browser import session
from onnxscope.engine.backends.scope import request_scope
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.records.profile import INSERTED
from support.browser import browser_processes, of_type, still_running
from support.models import assert_same, make_model, noise, on_onnxruntime, to_program
from support.providers import ISLAND, X, opened

IMAGE = {"x": noise(1, 4, 8, 8)}
# ONNX Runtime fuses the Relu into the Conv, and puts Transposes around that.
CONVOLUTION = make_model("conv = Conv(x, w) relu = Relu(conv) y = Neg(relu)", IMAGE, {"w": noise(4, 4, 1, 1)})


@pytest.fixture(scope="module")
def browser(ort_web):
    """The options for WebGPU. These tests share one tab."""
    with request_scope():
        yield RunOptions(backend="browser", ort_web=ort_web, headless=True, threads=1)


def outputs_of(document, options):
    return list(document.run(options).values())


def test_outputs_are_right_and_gpu_times_land_on_the_nodes(browser, tmp_path):
    document = opened(tmp_path, CONVOLUTION, IMAGE)
    assert_same(outputs_of(document, browser), on_onnxruntime(CONVOLUTION, IMAGE))
    profile = document.profile(browser, runs=3, warmup=0)
    placed = [kernel for kernel in profile.kernels if kernel.variant != INSERTED]
    assert {kernel.nodes for kernel in placed} == {("conv", "relu"), ("y",)}
    assert {kernel.clock for kernel in profile.kernels} == {"gpu"}
    assert all(kernel.time_ms > 0 for kernel in placed)
    # A wrong unit would be off by a thousand, which no noise reaches.
    assert sum(kernel.time_ms for kernel in placed) < 50 * max(profile.latency_ms.samples)
    assert profile.load_ms > 0
    assert profile.adapter.name in profile.runtime
    assert (profile.adapter.type == "software") == any("software adapter" in note for note in profile.notes)
    assert any(f"onnxruntime-web {profile.versions['onnxruntime-web']} in " in note for note in profile.notes)
    assert not any("rounds" in note for note in profile.notes)
    assert profile.runtime_options.ort_web is None


def test_what_falls_back_to_wasm_is_shown_or_refused(browser, tmp_path):
    document = opened(tmp_path, ISLAND)
    profile = document.profile(browser, runs=1, warmup=0)
    (on_cpu,) = (kernel for kernel in profile.kernels if kernel.device == "cpu")
    assert on_cpu.name == "b"
    assert "no kernel for Hardmax" in on_cpu.fallback_reason
    assert [(each.provider, each.nodes) for each in profile.placement] == [
        ("webgpu", ("a",)),
        ("cpu", ("b",)),
        ("webgpu", ("c", "y")),
    ]
    assert {(each.tensor, each.direction) for each in profile.placement[1].copies} == {
        ("a", "readback"),
        ("b", "upload"),
    }
    assert_same(outputs_of(document, browser), on_onnxruntime(ISLAND, X))
    with pytest.raises(FallbackError, match="Hardmax"):
        document.run(replace(browser, fallback=False))


def test_verify_and_gains_use_the_browser(browser, tmp_path):
    document = opened(tmp_path, make_model("a = Relu(x) b = Relu(x) y = Add(a, b)", X))
    document.apply("merge-duplicates")
    assert document.verify(browser).verdict == "passed"
    gain = document.gain(replace(browser, level="none"), runs=2, warmup=0)
    assert gain.before.dispatches == 3
    assert gain.after.dispatches == 2


def test_external_data_works(browser, tmp_path, monkeypatch):
    inputs = {"x": noise(2, 64)}
    model = make_model("y = Add(x, w)", inputs, {"w": noise(64, 2, 64)})
    expected = on_onnxruntime(model, inputs)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="my weights é.bin")
    monkeypatch.setattr(session, "MAX_EMBEDDED_BYTES", 0)
    document = Document(tmp_path / "model.onnx")
    document.set_inputs(arrays=inputs)
    assert_same(outputs_of(document, browser), expected)


def test_float16_works_or_is_refused_with_the_cause(browser, tmp_path):
    inputs = {"x": noise(2, 8, dtype=np.float16)}
    model = make_model("y = Tanh(x)", inputs)
    document = opened(tmp_path, model, inputs)
    if "shader-f16" in choose_backend(browser, measuring=False)[0].adapter.features:
        assert_same(outputs_of(document, browser), on_onnxruntime(model, inputs))
    else:
        with pytest.raises(UnsupportedError, match="shader-f16"):
            document.run(browser)


def test_a_failed_run_is_reported_and_the_next_one_works(browser):
    model = make_model("y = Reshape(x, shape)", {"x": noise(4), "shape": np.array([2, 2])})
    running = choose_backend(browser, measuring=False)[0].open(to_program(model))
    with pytest.raises(ModelError, match=r"cannot run this.*[Rr]eshape"):
        running.run([noise(4), np.array([3, 2])])
    for _ in range(2):  # The failed session is released with the command after the next.
        assert_same(running.run([noise(4), np.array([4, 1])]), [noise(4).reshape(4, 1)])


def test_a_lost_device_is_reported_and_leaves_nothing(browser):
    running = choose_backend(browser, measuring=False)[0].open(to_program(ISLAND))
    processes = browser_processes()
    flag = next(each for each in processes[0].cmdline() if each.startswith("--user-data-dir="))
    profile_folder = Path(flag.partition("=")[2])
    assert profile_folder.exists()
    (gpu_process,) = of_type(processes, "gpu-process")
    gpu_process.kill()
    with pytest.raises(DeviceError, match="device was lost"):
        running.run([X["x"]])
    assert not profile_folder.parent.exists()
    assert not still_running(processes)


def test_wasm_times_each_node_and_takes_other_types(browser, tmp_path):
    inputs = {
        "h": noise(3, dtype=np.float16),
        "n": np.array([2**40, -1]),
        "flag": np.array(True),
        "text": np.array(["é", "<b>"], object),
    }
    model = make_model("a = Tanh(h) b = Neg(n) c = Not(flag) d = Identity(text)", inputs, outputs="a, b, c, d")
    document = opened(tmp_path, model, inputs)
    wasm = replace(browser, provider="wasm")
    assert_same(outputs_of(document, wasm), on_onnxruntime(model, inputs))
    profile = document.profile(wasm, runs=1, warmup=0)
    assert {node for kernel in profile.kernels for node in kernel.nodes} >= set("abc")
    assert {kernel.clock for kernel in profile.kernels} == {"host"}
    assert profile.adapter is None
