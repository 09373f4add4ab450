"""Applies the light or the dark theme."""

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication

from onnxscope.app.state.events import Event
from onnxscope.app.state.view import ThemeChoice
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.settings import Settings
from onnxscope.views.style.theme import DARK, LIGHT


class ThemeController(QObject):
    def __init__(self, parent: QObject, state: WindowState, settings: Settings) -> None:
        super().__init__(parent)
        self._state = state
        self._settings = settings
        QGuiApplication.styleHints().colorSchemeChanged.connect(self.apply)

    def choose(self, theme: ThemeChoice) -> None:
        self._settings.set_theme(theme)
        self.apply()

    def apply(self) -> None:
        if self._settings.theme is ThemeChoice.SYSTEM:
            is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        else:
            is_dark = self._settings.theme is ThemeChoice.DARK
        theme = DARK if is_dark else LIGHT
        QApplication.setPalette(theme.palette())
        self._state.events.emit(Event.THEME)
