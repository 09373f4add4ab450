"""What a lossy step is calibrated on and held to."""

from dataclasses import dataclass

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.requirements import Requirement


@dataclass(frozen=True)
class AccuracyBudget:
    """The samples and the requirements of a lossy step. They travel with its choice, so a recipe has them too."""

    requirements: tuple[Requirement, ...] = ()  # which take the tolerance's place
    inputs: InputOptions | None = None  # with the samples among its sources. None stands for the current inputs
    running: RunOptions | None = None  # where accuracy is measured. None is ONNX Runtime's CPU provider, or else NumPy
