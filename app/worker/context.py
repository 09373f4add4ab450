"""What a job finds in the worker: a line to its caller, and the model that is open there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxscope.engine.workflows.replay import Replayer


@dataclass(frozen=True)
class ProgressMessage:
    text: str


@dataclass(frozen=True)
class LogLine:
    level: int
    text: str


class JobContext:
    def __init__(self, send: Callable[[object], None]) -> None:
        self.send = send

    def progress(self, text: str) -> None:
        self.send(ProgressMessage(text))

    @cached_property
    def replayer(self) -> "Replayer":
        # The calling process imports this module too, and must not pay for onnx and wgpu.
        from onnxscope.engine.workflows.replay import Replayer

        return Replayer(self.progress)
