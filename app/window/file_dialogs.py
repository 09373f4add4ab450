"""Asks the user for a file to read or to write."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.settings import Settings


@dataclass(frozen=True)
class FileType:
    title: str
    suffixes: tuple[str, ...]  # the first is added to a name that has none

    @property
    def filter(self) -> str:
        """As Qt's dialogs take it, and give it back."""
        patterns = " ".join(f"*{suffix}" for suffix in self.suffixes)
        return f"{self.title} ({patterns})"


@dataclass(frozen=True)
class SaveTarget:
    path: Path
    type: FileType


MODEL_SUFFIXES = (
    *(".onnx", ".ONNX"),
    *(".onnxtxt", ".onnxtext", ".onnxjson", ".textproto", ".txtpb", ".prototxt", ".pbtxt"),
)
MODELS = FileType("ONNX models", MODEL_SUFFIXES)
CAPTURES = FileType("Captures", (".oxs",))
RECIPES = FileType("Recipes", (".json",))
ALL_FILES = FileType("All files", ("",))


class FileDialogs:
    def __init__(self, window: QWidget, state: WindowState, settings: Settings) -> None:
        self._window = window
        self._state = state
        self._settings = settings

    def ask_to_open(self, title: str, *types: FileType) -> Path | None:
        recent = self._settings.recent
        folder = str(recent[0].parent) if recent else ""
        chosen, _ = QFileDialog.getOpenFileName(self._window, title, folder, _filters(types))
        return Path(chosen) if chosen else None

    def ask_for_folder(self, title: str) -> Path | None:
        """Starts beside the open file."""
        chosen = QFileDialog.getExistingDirectory(self._window, title, str(self._state.recipe.path.parent))
        return Path(chosen) if chosen else None

    def ask_to_save(self, title: str, ending: str, *types: FileType) -> SaveTarget | None:
        """Suggests the open file's name, with `ending` in place of its suffix."""
        source = self._state.recipe.path
        suggestion = source.with_name(f"{source.stem}.{ending}")
        chosen, chosen_filter = QFileDialog.getSaveFileName(self._window, title, str(suggestion), _filters(types))
        if not chosen:
            return None
        file_type = next((each for each in types if each.filter == chosen_filter), types[0])
        # Qt's own dialog adds no suffix. An added one must not lead onto a file that the user was not asked about.
        completed = Path(chosen + file_type.suffixes[0])
        if Path(chosen).suffix or completed.exists():
            return SaveTarget(Path(chosen), file_type)
        return SaveTarget(completed, file_type)


def _filters(types: Sequence[FileType]) -> str:
    return ";;".join(each.filter for each in types)
