"""Turns onnxruntime-web's runs into traces, whether they were made here or read from a console."""

from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.backends.onnxruntime.kernel_names import COPY_DIRECTIONS
from onnxscope.engine.backends.onnxruntime.placement import Placement
from onnxscope.engine.backends.onnxruntime.profile_reader import OrtKernel, OrtRun
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.records.profile import TransferRecord

# Chromium has rounded its timestamps to each of these.
_ROUNDING_STEPS_US = (100.0, 65.536)
_MIN_DURATIONS_FOR_ROUNDING = 5


def fill_web_traces(placement: Placement, traces: Sequence[Trace], runs: Sequence[OrtRun]) -> None:
    """Enters each run's kernels and copies into its trace.

    A copy to the CPU waits for all the GPU's work before it, so its time is no kernel's, and is left out.
    """
    placement.fill_traces(traces, [replace(run, kernels=_without_copies(run.kernels)) for run in runs])
    for trace, run in zip(traces, runs, strict=True):
        trace.transfers = _transfers(run)
        is_on_a_device = any(kernel.device == "gpu" for kernel in trace.kernels)
        trace.memory = replace(trace.memory, omits_device=is_on_a_device)
        _lay_out_gpu_work(trace)


def timing_caveats(runs: Sequence[OrtRun]) -> list[str]:
    """Says so if the browser rounded the GPU's timestamps or the page's clock, which the durations give away."""
    caveats = []
    if step := _rounding_step([each for run in runs for each in run.dispatches_us]):
        caveats.append(
            f"The browser rounds GPU timestamps to {step:.0f} µs, so a shorter kernel reads as 0 or as that. "
            "Use --headless, or turn on chrome://flags/#enable-webgpu-developer-features."
        )
    kernels = [kernel for run in runs for kernel in run.leaves()]
    has_host_times = any(kernel.device_ms is None for kernel in _without_copies(kernels))
    if has_host_times and (step := _rounding_step([kernel.time_ms * 1000 for kernel in kernels])):
        caveats.append(
            f"The page's clock has steps of {step:.0f} µs, so a shorter kernel on the CPU reads as 0 or as that. "
            "A page that is cross-origin isolated gets a finer one."
        )
    return caveats


def _rounding_step(durations_us: Sequence[float]) -> float | None:
    nonzero = [each for each in durations_us if each]
    if len(durations_us) < _MIN_DURATIONS_FOR_ROUNDING:
        return None
    return next((step for step in _ROUNDING_STEPS_US if all(_is_multiple(each, step) for each in nonzero)), None)


def _is_multiple(duration_us: float, step_us: float) -> bool:
    """To within a microsecond, since the profile has whole ones."""
    steps = max(round(duration_us / step_us), 1)
    return abs(duration_us - steps * step_us) <= 1


def _without_copies(kernels: Sequence[OrtKernel]) -> list[OrtKernel]:
    kept = (kernel for kernel in kernels if kernel.op not in COPY_DIRECTIONS)
    return [kernel if kernel.inner is None else replace(kernel, inner=_without_copies(kernel.inner)) for kernel in kept]


def _transfers(run: OrtRun) -> list[TransferRecord]:
    transfers: list[TransferRecord] = []
    for position, kernel in enumerate(run.leaves()):
        if kernel.op in COPY_DIRECTIONS:
            before_kernel = position - len(transfers)
            transfers.append(TransferRecord(COPY_DIRECTIONS[kernel.op], (), kernel.written_bytes, before_kernel))
    return transfers


def _lay_out_gpu_work(trace: Trace) -> None:
    """Puts the GPU's work on a track of its own, from each launch on. What the host did for it is encoding."""
    laps = trace.watch.laps
    free_from = 0.0
    for position, (start, _, number) in enumerate(laps):
        if number is None or trace.kernels[number].device != "gpu":
            continue
        laps[position] = (start, "encode", number)
        if trace.kernels[number].clock == "gpu":
            begin = max(start, free_from)
            free_from = begin + trace.kernels[number].time_ms
            trace.gpu_passes.append((begin, free_from, number))
