"""The machine that a profile is taken on, and the peak compute and bandwidth of its devices."""

import os
import platform
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from timeit import repeat

import numpy as np

from onnxscope.engine.gpu.cache import cache_file, read_cache, write_cache
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.profile import DevicePeaks
from onnxscope.engine.text.wording import counted

_MATRIX_SIDE = 768
_ELEMENTS_COPIED = 2**23
_MEASURE_AGAIN_SECONDS = 600


@cache
def describe_machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    processor = _processor_model() or platform.processor() or platform.machine()
    return f"{processor}, {counted(cores, 'core')}, {platform.system()}"


def _processor_model() -> str:
    """The processor's name, where `platform` gives only its kind: it calls every Apple chip "arm"."""
    with suppress(OSError):
        if platform.system() == "Darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(command, capture_output=True, encoding="utf-8", check=False).stdout.strip()
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8", "replace")):
            return named[1]
    return ""


def cached_peaks(device: object, measure: Callable[[], DevicePeaks]) -> DevicePeaks:
    """The best peaks that a device has reached on this machine. `device` is whatever tells it from others.

    Other programs can only lower a measurement. It is repeated now and then, so that a low one does not last.
    """
    path = cache_file("ceilings", describe_machine(), device)
    saved = read_cache(path, DevicePeaks)
    if saved is None or min(saved.gflops, saved.gbps, saved.dispatch_ms) <= 0:
        peaks = measure()
    elif _is_recent(path):
        return saved
    else:
        peaks = _best_of(saved, measure())
    write_cache(path, peaks)
    return peaks


def _is_recent(path: Path) -> bool:
    return abs(time.time() - path.stat().st_mtime) < _MEASURE_AGAIN_SECONDS


def _best_of(one: DevicePeaks, other: DevicePeaks) -> DevicePeaks:
    return DevicePeaks(
        gflops=max(one.gflops, other.gflops),
        gbps=max(one.gbps, other.gbps),
        dispatch_ms=min(one.dispatch_ms, other.dispatch_ms),
    )


def cpu_peaks() -> DevicePeaks:
    """What NumPy reaches on this processor."""
    return cached_peaks(np.__version__, _measure_numpy)


def _measure_numpy() -> DevicePeaks:
    square = np.ones((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    source = np.ones(_ELEMENTS_COPIED, np.float32)
    target = np.ones(_ELEMENTS_COPIED, np.float32)
    negation = Call("", "Neg", "", {"": 13}, ("x",), ("y",), {}, ())
    interpreter = Interpreter()
    matmul_seconds = _fastest(lambda: square @ square)
    copy_seconds = _fastest(lambda: np.copyto(target, source))
    call_seconds = _fastest(lambda: interpreter.evaluate(negation, {"x": source[:1]}))
    return DevicePeaks(
        gflops=2 * _MATRIX_SIDE**3 / matmul_seconds / 1e9,
        gbps=2 * source.nbytes / copy_seconds / 1e9,
        dispatch_ms=call_seconds * 1000,
    )


def _fastest(work: Callable[[], object]) -> float:
    return min(repeat(work, number=1, repeat=7))
