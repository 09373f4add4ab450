"""Holds a device's timestamps against the host's clock."""

from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.peaks import batch_on_zeros, micro_benchmark
from onnxscope.engine.gpu.timestamps import find_fault
from onnxscope.engine.records.doctor import Check

_LONG_ENOUGH_MS = 10
_MAX_THREADS = 2**22
_PASSES = 3
_TRIES = 5
# The host's time includes the submit and the wait. A wrong period of the ticks is off by a factor of 10 or more.
_MIN_SHARE = 0.15


def check_clocks(device: Device) -> Check:
    """Times independent passes with both clocks, on work so long that the GPU takes most of the host's time."""
    timestamps = device.timestamps
    if timestamps is None:
        return Check("timestamps", "passed", "the adapter has none, so kernels are timed on the host")
    threads = 2**10
    tries = 0
    problem = ""
    with device.reporting():
        while tries < _TRIES:
            batch = batch_on_zeros(device, [micro_benchmark(device, threads, computes=True) for _ in range(_PASSES)])
            timestamps.restart()
            device.watch.restart("host")
            host_ms = batch.run({}, "kernels").finished_ms
            passes = timestamps.collect()
            if host_ms < _LONG_ENOUGH_MS and threads < _MAX_THREADS:
                threads *= 4
                continue
            share = sum(end - begin for begin, end in passes) / host_ms
            if fault := find_fault(passes, host_ms):
                problem = f"they {fault}, so a profile falls back to the host's clock"
            elif share < _MIN_SHARE:
                problem = f"they show only {share:.1%} of the host's time, so kernel times are too short"
            else:
                period = timestamps.nanoseconds_per_tick
                return Check("timestamps", "passed", f"{share:.0%} of the host's time, at {period:g} ns a tick")
            tries += 1
    return Check("timestamps", "failed", problem)
