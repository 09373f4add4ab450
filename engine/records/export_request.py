"""What a command that writes a model asks for."""

from dataclasses import dataclass
from pathlib import Path

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import PassChoice, Target


@dataclass(frozen=True)
class ExportRequest:
    """The steps to take, the file to write, and how to check it."""

    choices: tuple[PassChoice, ...]
    output: Path
    target: Target
    replay: Path | None = None  # a recipe whose steps come before the choices
    save_to: Path | None = None  # where to save all the steps as a recipe
    verify: bool = True
    tolerance: float | None = None
    gains: tuple[RunOptions, MeasureOptions] | None = None  # how to measure each step
    requirements: tuple[Requirement, ...] = ()  # for the lossy steps, in the place of the tolerance
