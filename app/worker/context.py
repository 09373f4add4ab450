"""What a job finds in the worker: a line to its caller, and the document that a recipe describes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope import engine
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.steps import PassChoice


@dataclass(frozen=True)
class Recipe:
    """Enough for any worker, even a new one after a crash, to rebuild a document."""

    path: Path
    inputs: InputOptions = field(default_factory=InputOptions)
    passes: tuple[PassChoice, ...] = ()
    sha256: str | None = None  # None reads the file anew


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
        self._document: engine.Document | None = None
        self._path: Path | None = None
        self.inputs = InputOptions()
        self._passes: list[PassChoice] = []
        self.tensor: tuple[object, Any] | None = None  # the one last looked at, with what it was asked for by

    def progress(self, text: str) -> None:
        self.send(ProgressMessage(text))

    def document(self, recipe: Recipe) -> "engine.Document":
        """Does only the work that the last recipe has not done already."""
        document = self._document
        if document is None or (self._path, document.info.sha256) != (recipe.path, recipe.sha256):
            self.progress(f"Reading {recipe.path.name}")
            document = engine.Document(recipe.path)
            if recipe.sha256 not in (None, document.info.sha256):
                raise ModelError(f"{recipe.path} has changed since it was opened. Open it again.")
            self._document, self._path, self.inputs, self._passes = document, recipe.path, InputOptions(), []
            self.tensor = None
        if recipe.inputs != self.inputs:
            self.set_inputs(document, recipe.inputs)
        while any(done != wanted for done, wanted in zip(self._passes, recipe.passes, strict=False)):
            document.back()
            self._passes.pop()
        for choice in recipe.passes[len(self._passes) :]:
            self.progress(f"Applying {choice.name}")
            document.apply(choice.name, **choice.options)
            self._passes.append(choice)
        return document

    def set_inputs(self, document: "engine.Document", inputs: InputOptions) -> None:
        from onnxscope.engine.passes.catalog import freezes

        document.set_inputs(inputs)
        self.inputs, self.tensor = inputs, None
        while freezes(self._passes):
            document.back()
            self._passes.pop()
