"""How to rebuild a step from its file."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxscope.engine.records.graph import DataFile, ModelInfo
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.steps import PassChoice


@dataclass(frozen=True)
class SavedStep:
    """A step in a recipe file."""

    choice: PassChoice
    rewrites: int = 0  # how many it made when it was saved


@dataclass(frozen=True)
class Recipe:
    """A file, its inputs and its steps: enough for any process, even a new one after a crash, to rebuild a step."""

    path: Path
    inputs: InputOptions = field(default_factory=InputOptions)
    passes: tuple[PassChoice, ...] = ()
    sha256: str | None = None  # None reads the file anew
    data_files: tuple[DataFile, ...] = ()  # the external data as it was when `sha256` was taken
    keep_initializer_inputs: bool = False  # whether weights that are listed as inputs stay inputs

    def pinned_to(self, model: ModelInfo) -> "Recipe":
        """The recipe for the files as they were when this model was read. It fails if they have changed since.

        A folder gives way to the file that was opened for it.
        """
        return replace(self, path=Path(model.path), sha256=model.sha256, data_files=model.data_files)

    def unpinned(self) -> "Recipe":
        """The recipe that reads the files anew."""
        return replace(self, sha256=None, data_files=())

    def original(self) -> "Recipe":
        """The recipe for the same files, with no passes and with generated inputs."""
        return replace(self, inputs=InputOptions(), passes=())
