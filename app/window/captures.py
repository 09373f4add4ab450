"""Turns the window's steps into a capture, and back."""

from collections.abc import Sequence

from onnxscope.app.window.steps import StepState
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import Capture, CapturedStep
from onnxscope.engine.records.graph import ModelInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.text.profile import describe_profile_device


def capture_of(
    model: ModelInfo, inputs: tuple[InputInfo, ...], steps: Sequence[StepState], passes: Sequence[PassChoice]
) -> Capture:
    captured = []
    for step, choice in zip(steps, (None, *passes), strict=False):
        # A step that changed nothing shares its graph and results with the one before.
        has_own = choice is None or bool(step.info.rewrites)
        results = list(step.results.values()) if has_own else []
        captured.append(
            CapturedStep(
                step.info,
                step.figure.index.graph if has_own else None,
                flat_options(choice.options) if choice else {},
                tuple(each.profile for each in results if each.profile),
                tuple(each.sweep for each in results if each.sweep),
                tuple(each.gain for each in results if each.gain),
            )
        )
    return Capture(model, inputs, tuple(captured))


def fill(step: StepState, captured: CapturedStep) -> None:
    for profile in captured.profiles:
        step.results[captured_on(describe_profile_device(profile))].profile = profile
    for sweep in captured.sweeps:
        step.results[captured_on(sweep.device)].sweep = sweep
    for gain in captured.gains:
        step.results[captured_on(gain.device)].gain = gain


def captured_on(device: str) -> RunOptions:
    """Stands for a device that this machine need not have."""
    return RunOptions(adapter=device)
