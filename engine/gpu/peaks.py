"""Micro-benchmarks of a device's peak compute and bandwidth, for the roofline."""

from statistics import median
from typing import NoReturn

from onnxscope.engine.gpu.batch import Batch, Region
from onnxscope.engine.gpu.builder import Builder, Dispatch
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.profile import DevicePeaks

_CHAINS = 3
_UNROLLED = 16
_ROUNDS = 32
# Each link of a chain is a multiply-add on a vector of four.
_FLOPS_PER_THREAD = _ROUNDS * _UNROLLED * _CHAINS * 8
_VECTOR_BYTES = 16
_LONG_ENOUGH_MS = 15
_TRIES = 5
_MAX_THREADS = 2**22


def measure_peaks(device: Device) -> DevicePeaks:
    """Measures peak compute, peak bandwidth, and the time of a dispatch that does next to nothing."""
    with device.reporting():
        gflops = _peak_gflops(device)
        gbps = _peak_gbps(device)
        dispatch_ms = median(time_alone(device, [_benchmark(device, 1, computes=False)], 4 * _TRIES))
    return DevicePeaks(gflops, gbps, dispatch_ms)


def _peak_gflops(device: Device) -> float:
    threads = 2**12
    while True:
        elapsed_ms = min(time_alone(device, [_benchmark(device, threads, computes=True)], _TRIES))
        if elapsed_ms >= _LONG_ENOUGH_MS or threads == _MAX_THREADS:
            return threads * _FLOPS_PER_THREAD / elapsed_ms / 1e6
        threads *= 4


def _peak_gbps(device: Device) -> float:
    # Beyond any cache of a card, and within what a processor gets through quickly.
    size = 32 * 2**20 if device.info.type == "software" else 128 * 2**20
    elapsed_ms = min(time_alone(device, [_benchmark(device, size // _VECTOR_BYTES, computes=False)], _TRIES))
    return 2 * size / elapsed_ms / 1e6


def time_alone(device: Device, dispatches: list[Dispatch], tries: int) -> list[float]:
    """The milliseconds that these take in each try, as kernels are timed, on buffers of zeros."""
    storages = dict.fromkeys(each for dispatch in dispatches for each in dispatch.storages if each.constant is None)
    fence = Tensor.new((1,), FLOAT32).storage
    regions = {each: Region(device.buffers.storage(each.nbytes, "activation"), 0) for each in (*storages, fence)}
    device.watch = Stopwatch()
    batch = Batch(device, dispatches, regions, [], [fence])
    _time_once(device, batch)  # The first try compiles.
    times = [_time_once(device, batch) for _ in range(tries)]
    # A coarse or reset counter can give no time at all.
    return [each for each in times if each > 0] or [1e-3]


def _time_once(device: Device, batch: Batch) -> float:
    if device.timestamps is None:
        return sum(batch.run({}, "kernels").host_times_ms)
    device.timestamps.restart()
    batch.run({}, "kernels")
    return sum(end - begin for begin, end in device.timestamps.collect())


def _benchmark(device: Device, threads: int, *, computes: bool) -> Dispatch:
    """A dispatch that only computes, or else only copies."""
    k = Builder(Call("peak", "", "", {}, (), (), {}, ()), device.capabilities, _unused, _unused)
    k.dispatch(
        "peak",
        {"x": k.new((4 if computes else 4 * threads,), FLOAT32)},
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
