"""The user's earlier choices of pipeline and inputs, for Undo and Redo."""

from dataclasses import dataclass

from onnxscope.app.state.pipeline import Entries
from onnxscope.engine.records.inputs import InputOptions


@dataclass(frozen=True)
class Setup:
    """All that Undo brings back. The steps and their results follow from it."""

    entries: Entries
    inputs: InputOptions
    step: int


class UndoStack:
    def __init__(self) -> None:
        self.earlier: list[Setup] = []  # in both lists, the nearest is last
        self.later: list[Setup] = []

    def record(self, before: Setup) -> None:
        self.earlier.append(before)
        self.later.clear()

    def nearest(self, *, back: bool) -> Setup:
        return self.earlier[-1] if back else self.later[-1]

    def move(self, current: Setup, *, back: bool) -> Setup:
        """Leaves the current setup for the one before or after it, and returns that."""
        if back:
            self.later.append(current)
            return self.earlier.pop()
        self.earlier.append(current)
        return self.later.pop()
