"""The roofline's peaks are saved, and a measurement from a busy machine does not last."""

import os
import time
from dataclasses import replace

import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.backends.peaks import cached_peaks
from onnxscope.engine.backends.wgpu.backend import WgpuBackend
from onnxscope.engine.records.profile import DevicePeaks
from onnxscope.engine.text.generation import describe_bandwidth

BUSY = DevicePeaks(gflops=10.0, gbps=0.7, dispatch_ms=0.5)
IDLE = DevicePeaks(gflops=40.0, gbps=3.1, dispatch_ms=0.1)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSCOPE_CACHE_DIR", str(tmp_path))
    return tmp_path


def age(cache, minutes):
    then = time.time() - 60 * minutes
    (file,) = cache.glob("ceilings-*")
    os.utime(file, (then, then))


def test_peaks_are_cached_and_a_damaged_cache_is_measured_again(devices, cache):
    first = WgpuBackend(devices["minimal"]).peaks()
    assert WgpuBackend(devices["minimal"]).peaks() == first
    assert NumpyBackend().peaks() != first
    for file in cache.glob("ceilings-*"):
        file.write_text("{")
    assert first != WgpuBackend(devices["minimal"]).peaks()


@pytest.mark.parametrize(("first", "later"), [(BUSY, IDLE), (IDLE, BUSY)])
def test_old_peaks_are_measured_again_and_the_best_are_kept(cache, first, later):
    assert cached_peaks("a device", lambda: first) == first
    age(cache, minutes=9)
    assert cached_peaks("a device", lambda: later) == first
    age(cache, minutes=11)
    assert cached_peaks("a device", lambda: later) == IDLE
    assert cached_peaks("a device", lambda: pytest.fail("it has just been measured")) == IDLE


def test_no_step_is_said_to_reach_more_than_all_of_the_peak(language_folders):
    generation = Document(language_folders["genai"]).generate(RunOptions(backend="numpy"), context=4, tokens=4, runs=1)
    rate = generation.step_bytes / generation.step_ms / 1e6

    def describe_with_peak(gbps):
        decode = replace(generation.decode, ceilings=replace(IDLE, gbps=gbps))
        return describe_bandwidth(replace(generation, decode=decode))

    assert "50% of the peak" in describe_with_peak(2 * rate)
    assert "above the measured peak" in describe_with_peak(rate / 2)
    assert "%" not in describe_with_peak(rate / 2)
