"""Micro-benchmarks of a device's peak compute and bandwidth, for the roofline."""

from statistics import median
from typing import NoReturn

from onnxscope.engine.gpu.batch import Batch, Region
from onnxscope.engine.gpu.builder import Builder, Dispatch
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import FLOAT32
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


class ClockChanged(Exception):
    """The device gave up its timestamps in the middle of a measurement, whose figures then do not go together."""


def measure_peaks(device: Device) -> DevicePeaks:
    """Measures peak compute, peak bandwidth, and the time of a dispatch that does next to nothing."""
    timestamps = device.timestamps
    with device.reporting():
        gflops = _peak_gflops(device)
        gbps = _peak_gbps(device)
        dispatch_ms = median(time_alone(device, [micro_benchmark(device, 1, computes=False)], 4 * _TRIES))
    if device.timestamps is not timestamps:
        raise ClockChanged
    return DevicePeaks(gflops, gbps, dispatch_ms)


def _peak_gflops(device: Device) -> float:
    threads = 2**12
    while True:
        elapsed_ms = min(time_alone(device, [micro_benchmark(device, threads, computes=True)], _TRIES))
        if elapsed_ms >= _LONG_ENOUGH_MS or threads == _MAX_THREADS:
            return threads * _FLOPS_PER_THREAD / elapsed_ms / 1e6
        threads *= 4


def _peak_gbps(device: Device) -> float:
    # Beyond any cache of a card, and within what a processor gets through quickly.
    size = 32 * 2**20 if device.info.type == "software" else 128 * 2**20
    elapsed_ms = min(time_alone(device, [micro_benchmark(device, size // _VECTOR_BYTES, computes=False)], _TRIES))
    return 2 * size / elapsed_ms / 1e6


def time_alone(device: Device, dispatches: list[Dispatch], tries: int) -> list[float]:
    """The milliseconds that these take in each try, as kernels are timed, on buffers of zeros."""
    batch = batch_on_zeros(device, dispatches)
    return [_time_once(device, batch) for _ in range(tries)]


def batch_on_zeros(device: Device, dispatches: list[Dispatch]) -> Batch:
    """A batch of these with new buffers. It has run once, since some drivers compile only then."""
    storages = dict.fromkeys(each for dispatch in dispatches for each in dispatch.storages if each.constant is None)
    regions = {each: Region(device.buffers.storage(each.nbytes, "activation"), 0) for each in storages}
    device.watch = Stopwatch()
    batch = Batch(device, dispatches, regions, [], [])
    batch.run({}, "off")
    return batch


def _time_once(device: Device, batch: Batch) -> float:
    # Bad timestamps are tried again, until they are good or the device gives them up.
    while device.timestamps is not None:
        device.timestamps.restart()
        device.watch.restart("host")
        finished_ms = batch.run({}, "kernels").finished_ms
        if passes := device.pass_times(finished_ms, per_kernel=True):
            return sum(end - begin for begin, end in passes)
    return sum(batch.run({}, "kernels").host_times_ms)


def micro_benchmark(device: Device, threads: int, *, computes: bool) -> Dispatch:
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
