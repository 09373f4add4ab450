"""The main window: its docks, its theme, and the ways to open a file."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QStackedWidget, QVBoxLayout, QWidget

from onnxscope.app.window.actions import Actions
from onnxscope.app.window.session import Session
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.status import StatusBar
from onnxscope.app.window.watcher import FileWatcher
from onnxscope.app.window.workbench import Workbench
from onnxscope.resources import SAMPLES
from onnxscope.views.panes.welcome import WelcomePage
from onnxscope.views.style.colours import GREEN, RED
from onnxscope.views.style.theme import DARK, LIGHT, icon
from onnxscope.views.widgets.banner import Banner
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.names import button_text, short_name

_PREFERRED_SIZE, _FRAME_SIZE = QSize(1500, 950), QSize(4, 32)
_THEMES = ("System", "Light", "Dark")


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("onnxscope")
        self.setWindowIcon(icon("application"))
        self.setAcceptDrops(True)
        self.resize(_PREFERRED_SIZE.boundedTo(self.screen().availableSize() - _FRAME_SIZE))
        self.settings = Settings()
        self.session = Session(self)
        self.bench = Workbench(self.session)
        self.commands = Actions(self, self.session, self.bench, self.settings)
        self.status = StatusBar(self.session, self.commands.cancel)
        self.setStatusBar(self.status)
        self.banner, self.welcome, self._pages = Banner(), WelcomePage(), QStackedWidget()
        self._build_centre()
        self._watcher, self._showing = FileWatcher(self), QTimer(self, singleShot=True, interval=1)
        self._showing.timeout.connect(self._show_model)
        self.commands.make.choices(self.commands.theme_menu, _THEMES, "Ctrl+Alt+", self._theme_name, self.set_theme)
        self._docks = [
            self._dock("Passes", self.bench.passes, Qt.DockWidgetArea.LeftDockWidgetArea, "Ctrl+Shift+P"),
            self._dock("Inspector", self.bench.inspector, Qt.DockWidgetArea.RightDockWidgetArea, "Ctrl+Shift+I"),
            self._dock("Results", self.bench.tabs, Qt.DockWidgetArea.BottomDockWidgetArea, "Ctrl+Shift+R"),
        ]
        self._connect()
        self._list_recent()
        self._apply_theme()
        self.settings.restore_geometry(self)

    @property
    def is_settled(self) -> bool:
        return self.bench.is_settled and not self._showing.isActive()

    def open(self, path: Path) -> None:
        self.banner.hide()
        self.session.open(path)

    def set_theme(self, name: str) -> None:
        self.settings.set_theme(name)
        self._apply_theme()

    def _build_centre(self) -> None:
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self.bench.graph)
        centre = QWidget()
        stacked(QVBoxLayout(centre), self.banner, self._pages, stretch=self._pages)
        self.setCentralWidget(centre)

    def _dock(self, title: str, content: QWidget, area: Qt.DockWidgetArea, keys: str) -> QDockWidget:
        dock = QDockWidget(title, self)
        dock.setObjectName(title.lower())
        dock.setWidget(content)
        self.addDockWidget(area, dock)
        if area == Qt.DockWidgetArea.BottomDockWidgetArea:
            dock.setFeatures(dock.features() | QDockWidget.DockWidgetFeature.DockWidgetVerticalTitleBar)
        dock.hide()
        self.commands.make.adopt(self.commands.view_menu, dock.toggleViewAction(), keys)
        return dock

    def _connect(self) -> None:
        commands, session = self.commands, self.session
        self._watcher.changed.connect(self._reload_or_offer)
        self.bench.pane_raised.connect(self._show_results)
        for sample in SAMPLES:
            commands.samples_menu.addAction(sample.title, partial(self.open, sample.path))
        self.welcome.browse.connect(commands.dialogs.open)
        self.welcome.chosen.connect(self.open)
        session.opened.connect(lambda _: self.banner.hide())
        # In a turn of the event loop of its own, since the panes have just taken one.
        session.opened.connect(lambda _: self._showing.start())
        session.closed.connect(self._show_welcome)
        session.noted.connect(self.banner.show_message)
        session.failed.connect(partial(self.banner.show_message, colour=RED))
        session.wrote.connect(partial(self.banner.show_message, colour=GREEN))
        session.runner.busy_changed.connect(self._dismiss_banner)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_theme)

    def _show_results(self) -> None:
        if self._docks[2].isHidden():
            self._docks[2].show()
            self.resizeDocks(self._docks[2:], [self.height() // 3], Qt.Orientation.Vertical)

    def _dismiss_banner(self, busy: bool) -> None:
        if busy and self.banner.offer.isHidden():
            self.banner.hide()

    def _theme_name(self) -> str:
        return self.settings.theme if self.settings.theme in _THEMES else "System"

    def _apply_theme(self) -> None:
        name = self._theme_name()
        system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        QApplication.setPalette((DARK if name == "Dark" or (name == "System" and system_is_dark) else LIGHT).palette())
        self.commands.make.paint_icons()
        self.bench.refresh()

    def _show_model(self) -> None:
        self._watcher.watch(path := self.session.recipe.path)
        # Qt takes "[*]" in a title for its mark of unsaved changes.
        self.setWindowTitle(f"{short_name(path.name).replace('[*]', '[*][*]')} – onnxscope")
        if all(path != sample.path for sample in SAMPLES):
            self.settings.add_recent(path)
            self._list_recent()
        if self._pages.currentWidget() is self.welcome:
            self._pages.setCurrentWidget(self.bench.graph)
            self._pages.removeWidget(self.welcome)  # Its height would otherwise bound the graph's.
            for dock in self._docks[:2]:  # The results wait until there are some, and leave the graph their room.
                dock.show()
            self.resizeDocks(self._docks[:2], [330, 310], Qt.Orientation.Horizontal)
            self.settings.restore_docks(self)
        if self.session.captured_devices:
            self._show_results()
        self.bench.graph.view.setFocus()

    def _show_welcome(self) -> None:
        self._showing.stop()
        self._watcher.stop()
        self.settings.save(self, with_docks=self._pages.currentWidget() is not self.welcome)
        for widget in (self.banner, *self._docks):
            widget.hide()
        self._pages.addWidget(self.welcome)
        self._pages.setCurrentWidget(self.welcome)
        self.setWindowTitle("onnxscope")

    def _list_recent(self) -> None:
        menu, paths = self.commands.recent_menu, self.settings.recent
        menu.clear()
        for path in paths:
            menu.addAction(button_text(str(path)), partial(self.open, path))
        menu.setEnabled(bool(paths))
        self.welcome.show_recent(paths)

    def _reload_or_offer(self) -> None:
        session = self.session
        if self.settings.auto_reload and not session.has_measurements and not session.runner.busy:
            session.reload()
        else:
            loss = " Reloading discards the measurements." * session.has_measurements
            self.banner.show_message(f"{session.recipe.path.name} has changed.{loss}", offer=("Reload", session.reload))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped_file(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if path := _dropped_file(event):
            event.acceptProposedAction()
            self.open(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.settings.save(self, with_docks=self.session.model is not None)
        self.session.close()
        super().closeEvent(event)


def _dropped_file(event: QDropEvent) -> Path | None:
    return next((Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()), None)
