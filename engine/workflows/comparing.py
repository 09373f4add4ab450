"""What comparing two runs and comparing two generations have in common."""

from dataclasses import replace

from onnxscope.engine.backends.selection import names_a_backend
from onnxscope.engine.passes.growth import OriginalSize
from onnxscope.engine.profile.comparison import exact_change
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.comparisons import Change
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.workflows.workspace import StepContext


def options_like(captured: Profile, options: RunOptions) -> RunOptions:
    """The options that a captured profile was measured with, unless these name a backend of their own."""
    if names_a_backend(options):
        return options
    recorded = captured.runtime_options or replace(options, backend=captured.backend)
    # The folder of onnxruntime-web, and whether there is a display, depend on the machine.
    return replace(recorded, ort_web=options.ort_web, headless=options.headless or recorded.headless)


def size_change(baseline: StepContext, candidate: StepContext) -> Change:
    """The change in size: of the two files, or after different steps, of the models that those have made."""
    if [step.choice for step in baseline.history] == [step.choice for step in candidate.history]:
        return exact_change(baseline.workspace.info.size_bytes, candidate.workspace.info.size_bytes)
    return exact_change(OriginalSize(baseline.step.model).bytes, OriginalSize(candidate.step.model).bytes)
