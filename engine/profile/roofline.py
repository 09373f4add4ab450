"""The machine that a profile is taken on, and its ceilings."""

import os
import platform
import re
from functools import cache
from pathlib import Path
from timeit import repeat

import numpy as np

from onnxscope.engine.gpu.cache import cache_file, read_cache, write_cache
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.peaks import measure_peaks
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.profile import DevicePeaks
from onnxscope.engine.text.wording import counted

_SIDE, _COPIED = 768, 2**23


@cache
def describe_machine() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text(errors="replace")) if listing.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    processor = named[1] if named else platform.processor() or platform.machine()
    return f"{processor}, {counted(cores, 'core')}, {platform.system()}"


def device_peaks(device: Device | None) -> DevicePeaks:
    path = cache_file("ceilings", describe_machine(), device.info if device else np.__version__)
    known = read_cache(path, DevicePeaks)
    if known is None or min(known.gflops, known.gbps, known.dispatch_ms) <= 0:
        write_cache(path, known := measure_peaks(device) if device else _measure_numpy())
    return known


def _measure_numpy() -> DevicePeaks:
    square, source, target = (
        np.ones((_SIDE, _SIDE), np.float32),
        np.ones(_COPIED, np.float32),
        np.ones(_COPIED, np.float32),
    )
    call, interpreter = Call("", "Neg", "", {"": 13}, ("x",), ("y",), {}, ()), Interpreter()
    product, copy, nothing = (
        min(repeat(work, number=1, repeat=7))
        for work in (
            lambda: square @ square,
            lambda: np.copyto(target, source),
            lambda: interpreter.evaluate(call, {"x": source[:1]}),
        )
    )
    return DevicePeaks(2 * _SIDE**3 / product / 1e9, 2 * source.nbytes / copy / 1e9, nothing * 1000)
