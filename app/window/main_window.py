"""The main window: its docks, its dialogs, and the ways to open a file."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication
from PySide6.QtWidgets import QApplication, QDockWidget, QFileDialog, QMainWindow, QStackedWidget, QVBoxLayout, QWidget

from onnxscope.app.window.actions import Actions
from onnxscope.app.window.session import Session
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.status import StatusBar
from onnxscope.app.window.workbench import Workbench
from onnxscope.resources import SAMPLES
from onnxscope.views.banner import Banner
from onnxscope.views.inputs_dialog import InputsDialog
from onnxscope.views.pipeline_dialog import PipelineDialog
from onnxscope.views.theme import DARK, LIGHT, icon
from onnxscope.views.welcome import WelcomePage

_PREFERRED_SIZE, _FRAME_SIZE = QSize(1500, 950), QSize(4, 32)
_MODELS = "ONNX models (*.onnx);;All files (*)"
_STANDARD, _FOR_ENGINE = "Standard ONNX (*.onnx)", "ONNX with the fused nodes as functions (*.onnx)"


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
        self.commands = Actions(self, self.session, self.bench)
        self.status = StatusBar(self.session, self.commands.cancel)
        self.setStatusBar(self.status)
        self.banner, self.welcome, self._pages = Banner(), WelcomePage(), QStackedWidget()
        self._build_centre()
        self._themes = self.commands.add_choices("&Theme", ("System", "Light", "Dark"), "Ctrl+Alt+", self.set_theme)
        self._docks = [
            self._dock("Passes", self.bench.passes, Qt.DockWidgetArea.LeftDockWidgetArea, "Ctrl+Shift+P"),
            self._dock("Inspector", self.bench.inspector, Qt.DockWidgetArea.RightDockWidgetArea, "Ctrl+Shift+I"),
            self._dock("Results", self.bench.tabs, Qt.DockWidgetArea.BottomDockWidgetArea, "Ctrl+Shift+R"),
        ]
        self._connect()
        self._list_recent()
        self._apply_theme()
        self.settings.restore_geometry(self)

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
        column = QVBoxLayout(centre)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addWidget(self.banner)
        column.addWidget(self._pages, 1)
        self.setCentralWidget(centre)

    def _dock(self, title: str, content: QWidget, area: Qt.DockWidgetArea, keys: str) -> QDockWidget:
        dock = QDockWidget(title, self)
        dock.setObjectName(title.lower())
        dock.setWidget(content)
        self.addDockWidget(area, dock)
        dock.hide()
        dock.toggleViewAction().setShortcut(keys)
        self.commands.view_menu.addAction(dock.toggleViewAction())
        return dock

    def _connect(self) -> None:
        commands, session = self.commands, self.session
        commands.open.triggered.connect(self._browse)
        commands.inputs.triggered.connect(self._edit_inputs)
        commands.pipeline.triggered.connect(self._edit_pipeline)
        commands.export.triggered.connect(self._export)
        commands.save_outputs.triggered.connect(self._save_outputs)
        for sample in SAMPLES:
            commands.samples_menu.addAction(sample.title, partial(self.open, sample.path))
        self.welcome.browse.connect(self._browse)
        self.welcome.chosen.connect(self.open)
        session.opened.connect(self._show_model)
        session.noted.connect(self.banner.show_message)
        session.failed.connect(partial(self.banner.show_message, error=True))
        session.runner.busy_changed.connect(self._dismiss_banner)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply_theme)

    def _dismiss_banner(self, busy: bool) -> None:
        if busy:
            self.banner.hide()

    def _apply_theme(self) -> None:
        name = self.settings.theme if self.settings.theme in self._themes else "System"
        system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        QApplication.setPalette((DARK if name == "Dark" or (name == "System" and system_is_dark) else LIGHT).palette())
        self._themes[name].setChecked(True)
        self.commands.paint_icons()
        self.bench.refresh()

    def _show_model(self) -> None:
        path = self.session.recipe.path
        # Qt takes "[*]" in a title for its mark of unsaved changes.
        self.setWindowTitle(f"{path.name.replace('[*]', '[*][*]')} – onnxscope")
        if all(path != sample.path for sample in SAMPLES):
            self.settings.add_recent(path)
            self._list_recent()
        if self._pages.currentWidget() is self.welcome:
            self._pages.setCurrentWidget(self.bench.graph)
            self._pages.removeWidget(self.welcome)  # Its height would otherwise bound the graph's.
            for dock in self._docks:
                dock.show()
            self.resizeDocks(self._docks[:2], [340, 350], Qt.Orientation.Horizontal)
            self.resizeDocks(self._docks[2:], [self.height() // 3], Qt.Orientation.Vertical)
            self.settings.restore_docks(self)
        self.bench.graph.setFocus()

    def _list_recent(self) -> None:
        menu, paths = self.commands.recent_menu, self.settings.recent
        menu.clear()
        for path in paths:
            menu.addAction(str(path).replace("&", "&&"), partial(self.open, path))
        menu.setEnabled(bool(paths))
        self.welcome.show_recent(paths)

    def _browse(self) -> None:
        folder = str(self.settings.recent[0].parent) if self.settings.recent else ""
        if chosen := QFileDialog.getOpenFileName(self, "Open a model", folder, _MODELS)[0]:
            self.open(Path(chosen))

    def _edit_inputs(self) -> None:
        session = self.session
        assert session.model is not None
        dialog = InputsDialog(session.model.inputs, session.inputs, session.recipe.inputs, self)
        dialog.submitted.connect(lambda options: session.set_inputs(options, dialog.accept, dialog.refuse))
        # Not while a job may still report to it.
        dialog.accepted.connect(dialog.deleteLater)
        dialog.open()

    def _edit_pipeline(self) -> None:
        dialog = PipelineDialog(self.session.catalog, self.session.pipeline, self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(self.session.set_pipeline)
        dialog.open()

    def _export(self) -> None:
        suggestion = str(self.session.recipe.path.with_suffix(".optimized.onnx"))
        chosen, kind = QFileDialog.getSaveFileName(self, "Export this step", suggestion, f"{_STANDARD};;{_FOR_ENGINE}")
        if chosen:
            self.session.export(Path(chosen), "engine" if kind == _FOR_ENGINE else "standard")

    def _save_outputs(self) -> None:
        suggestion = str(self.session.recipe.path.with_suffix(".outputs.npz"))
        if chosen := QFileDialog.getSaveFileName(self, "Save the outputs", suggestion, "NumPy archives (*.npz)")[0]:
            self.session.run(Path(chosen))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped_file(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if path := _dropped_file(event):
            event.acceptProposedAction()
            self.open(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.settings.save(self, with_docks=self.session.model is not None)
        self.session.runner.close()
        super().closeEvent(event)


def _dropped_file(event: QDropEvent) -> Path | None:
    return next((Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()), None)
