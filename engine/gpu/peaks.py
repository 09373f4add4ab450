"""Micro-benchmarks of what a device can do at best."""

from statistics import median
from typing import NoReturn

from onnxscope.engine.gpu.batch import Batch, Region
from onnxscope.engine.gpu.builder import Builder, Dispatch
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.profile import DevicePeaks

_CHAINS, _UNROLLED, _ROUNDS = 3, 16, 32
_LONG_ENOUGH_MS, _TRIES, _MAX_THREADS = 15, 5, 2**22


def measure_peaks(device: Device) -> DevicePeaks:
    with device.reporting():
        threads = 2**12
        while (elapsed := min(time_alone(device, [_peak(device, threads, True)], _TRIES))) < _LONG_ENOUGH_MS:
            if threads == _MAX_THREADS:
                break
            threads *= 4
        # Beyond any cache of a card, and within what a processor gets through quickly.
        vectors = (32 if device.capabilities.software else 128) * 2**20 // 16
        copying = min(time_alone(device, [_peak(device, vectors, False)], _TRIES))
        empty = median(time_alone(device, [_peak(device, 1, False)], 4 * _TRIES))
    return DevicePeaks(
        threads * _ROUNDS * _UNROLLED * _CHAINS * 8 / elapsed / 1e6, 2 * 16 * vectors / copying / 1e6, empty
    )


def time_alone(device: Device, dispatches: list[Dispatch], tries: int) -> list[float]:
    """The milliseconds that these take in each try, as kernels are timed, on buffers of zeros."""
    storages = dict.fromkeys(each for dispatch in dispatches for each in dispatch.storages if each.constant is None)
    fence = Tensor.new((1,), FLOAT32).storage
    regions = {each: Region(device.buffers.storage(each.nbytes, "activation"), 0) for each in (*storages, fence)}
    device.watch = Stopwatch()
    batch, times = Batch(device, dispatches, regions, [], [fence]), []
    for _ in range(tries + 1):
        if device.timestamps:
            device.timestamps.restart()
        on_host = batch.run({}, "kernels").host_times_ms
        times.append(
            sum(on_host or (end - begin for begin, end in (device.timestamps.collect() if device.timestamps else ())))
        )
    # The first try compiles. A coarse or reset counter can give no time at all.
    return [each for each in times[1:] if each > 0] or [1e-3]


def _peak(device: Device, threads: int, computes: bool) -> Dispatch:
    k = Builder(Call("peak", "", "", {}, (), (), {}, ()), device.capabilities, _unused, _unused)
    k.dispatch(
        "peak",
        {"x": k.new((4 * (1 if computes else threads),), FLOAT32)},
        {"y": k.new((4 * threads,), FLOAT32)},
        {"rounds": _ROUNDS, "nearly_one": 0.999},
        threads=threads,
        vectors=("x", "y"),
        computes=computes,
        chains=_CHAINS,
        unrolled=_UNROLLED,
    )
    return k.dispatches[0]


def _unused(*_: object) -> NoReturn:
    raise AssertionError("a micro-benchmark reads no value and lowers no operator")
