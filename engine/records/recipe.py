"""How to rebuild a step from its file."""

from dataclasses import dataclass, field
from pathlib import Path

from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.steps import PassChoice


@dataclass(frozen=True)
class Recipe:
    """A file, its inputs and its passes: enough for any process, even a new one after a crash, to rebuild a step."""

    path: Path
    inputs: InputOptions = field(default_factory=InputOptions)
    passes: tuple[PassChoice, ...] = ()
    sha256: str | None = None  # None reads the file anew
