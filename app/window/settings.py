"""What the window remembers between starts."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec
from platformdirs import user_config_path
from PySide6.QtCore import QByteArray, QSettings
from PySide6.QtWidgets import QMainWindow

from onnxscope.app.state.view import ThemeChoice
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import MeasuringSettings

_FORMAT_VERSION = 1
_MAX_RECENT = 10
_MAX_MODELS_WITH_INPUTS = 100

_Record = TypeVar("_Record")


class Settings:
    def __init__(self) -> None:
        folder = Path(os.environ.get("ONNXSCOPE_CONFIG_DIR") or user_config_path("onnxscope"))
        self._store = QSettings(str(folder / "settings.ini"), QSettings.Format.IniFormat)
        if not self._store.contains("format_version"):
            self._store.setValue("format_version", _FORMAT_VERSION)

    @property
    def recent(self) -> list[Path]:
        stored = self._store.value("recent")
        if isinstance(stored, str):  # An INI file gives a list of one back as a plain string.
            stored = [stored]
        if not isinstance(stored, list):
            return []
        return [Path(text) for text in stored if text]

    def add_recent(self, path: Path) -> None:
        paths = [path, *(each for each in self.recent if each != path)]
        self._store.setValue("recent", [str(each) for each in paths[:_MAX_RECENT]])

    @property
    def theme(self) -> ThemeChoice:
        try:
            return ThemeChoice(str(self._store.value("theme")))
        except ValueError:
            return ThemeChoice.SYSTEM

    def set_theme(self, theme: ThemeChoice) -> None:
        self._store.setValue("theme", theme.value)

    @property
    def auto_reload(self) -> bool:
        return str(self._store.value("auto_reload", True)).lower() != "false"

    def set_auto_reload(self, wanted: bool) -> None:
        self._store.setValue("auto_reload", wanted)

    @property
    def measuring(self) -> MeasuringSettings:
        return self._read("measuring", MeasuringSettings)

    def set_measuring(self, measuring: MeasuringSettings) -> None:
        self._write("measuring", measuring)

    @property
    def browser_options(self) -> RunOptions | None:
        options = self._read("browser", RunOptions)
        return options if options.backend == "browser" else None

    def set_browser_options(self, options: RunOptions) -> None:
        self._write("browser", options)

    def inputs_for(self, model: Path) -> InputOptions:
        """The inputs that were last set for this model."""
        return self._read("inputs", dict[str, InputOptions]).get(model.resolve().as_uri(), InputOptions())

    def set_inputs_for(self, model: Path, options: InputOptions) -> None:
        by_model = self._read("inputs", dict[str, InputOptions])
        key = model.resolve().as_uri()
        by_model.pop(key, None)
        if options != InputOptions():
            by_model[key] = options
        self._write("inputs", dict(list(by_model.items())[-_MAX_MODELS_WITH_INPUTS:]))

    def restore_geometry(self, window: QMainWindow) -> None:
        stored = self._store.value("geometry")
        if isinstance(stored, QByteArray):
            window.restoreGeometry(stored)

    def restore_docks(self, window: QMainWindow) -> None:
        stored = self._store.value("docks")
        if isinstance(stored, QByteArray):
            window.restoreState(stored)

    def save(self, window: QMainWindow, with_docks: bool) -> None:
        self._store.setValue("geometry", window.saveGeometry())
        if with_docks:
            self._store.setValue("docks", window.saveState())
        self._store.sync()

    def _read(self, key: str, kind: type[_Record]) -> _Record:
        """Reads a value that is stored as JSON. A missing or damaged one gives the default."""
        try:
            return msgspec.json.decode(str(self._store.value(key, "")), type=kind)
        except (msgspec.DecodeError, UsageError):
            return kind()

    def _write(self, key: str, value: object) -> None:
        self._store.setValue(key, msgspec.json.encode(value).decode())
