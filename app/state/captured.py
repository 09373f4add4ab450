"""Turns the measurements of a captured step back into the window's results."""

from onnxscope.app.state.backends import CapturedDevice, distinct_devices
from onnxscope.app.state.comparison import Comparisons
from onnxscope.app.state.steps import StepState
from onnxscope.engine.records.captures import CapturedStep
from onnxscope.engine.text.profile import describe_profile_device


def restore_results(
    captured: CapturedStep, step: StepState, comparisons: Comparisons, model_bytes: int
) -> list[CapturedDevice]:
    """Files each measurement under its device, and offers the profiles for comparison. Returns those devices."""
    by_device = step.results

    devices = distinct_devices(map(describe_profile_device, captured.profiles))
    for device, profile in zip(devices, captured.profiles, strict=True):
        by_device[device].profile = profile
        comparisons.add_profile(by_device[device], model_bytes)

    devices = distinct_devices(describe_profile_device(each.prefill) for each in captured.generations)
    for device, generation in zip(devices, captured.generations, strict=True):
        by_device[device].set_generation(generation)
        comparisons.add_generation(by_device[device], model_bytes)

    devices = distinct_devices(sweep.device for sweep in captured.sweeps)
    for device, sweep in zip(devices, captured.sweeps, strict=True):
        by_device[device].sweep = sweep

    devices = distinct_devices(gain.device for gain in captured.gains)
    for device, gain in zip(devices, captured.gains, strict=True):
        by_device[device].gain = gain

    return [key for key in by_device if isinstance(key, CapturedDevice)]
