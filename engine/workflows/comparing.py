"""What comparing two runs and comparing two generations have in common."""

from collections.abc import Sequence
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


def size_change(baseline: Sequence[StepContext], candidate: Sequence[StepContext]) -> Change:
    """The change in size: of the files, or after different steps, of the models that those have made.

    Each side lists all the parts that run, with the open file first.
    """
    if [step.choice for step in baseline[0].history] == [step.choice for step in candidate[0].history]:
        return exact_change(_file_bytes(baseline), _file_bytes(candidate))
    return exact_change(_model_bytes(baseline), _model_bytes(candidate))


def _file_bytes(parts: Sequence[StepContext]) -> int:
    return sum(part.workspace.info.size_bytes for part in parts)


def _model_bytes(parts: Sequence[StepContext]) -> int:
    return sum(OriginalSize(part.step.model).bytes for part in parts)
