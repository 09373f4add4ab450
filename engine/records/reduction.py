"""A failing model, shrunk for a bug report."""

from dataclasses import dataclass

from onnxscope.engine.records.faults import Fault
from onnxscope.engine.records.steps import Verification


@dataclass(frozen=True)
class Reduction:
    """The outcome of shrinking a model to the fewest nodes that still fail."""

    verification: Verification  # of the whole model
    folder: str
    nodes_before: int
    fault: Fault | None = None  # whose nodes were written; None if nothing was
    files: tuple[str, ...] = ()  # their names in the folder
    script: str | None = None  # the one that shows the fault without onnxscope, where the backend has one

    @property
    def written(self) -> bool:
        return self.fault is not None
