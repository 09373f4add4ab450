"""The main window, which puts the state, the controllers, the panes and the actions together."""

from pathlib import Path

from PySide6.QtCore import QSize
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QPaintEvent
from PySide6.QtWidgets import QMainWindow, QStackedWidget, QVBoxLayout, QWidget

from onnxscope.app.state.activity import Severity
from onnxscope.app.state.events import MODEL_LOADED, Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.actions.builder import ActionBuilder
from onnxscope.app.window.actions.context_menus import ContextMenus
from onnxscope.app.window.actions.table import MENUS
from onnxscope.app.window.actions.toolbars import MainToolbar, fill_graph_toolbar, fill_passes_toolbar
from onnxscope.app.window.controllers import Controllers
from onnxscope.app.window.disposal import StepDisposer
from onnxscope.app.window.panes.generate import new_phase_choice
from onnxscope.app.window.panes.host import PaneHost
from onnxscope.app.window.panes.table import PANES
from onnxscope.app.window.sample_jobs import SAMPLE_JOBS
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.status import StatusBar
from onnxscope.app.window.watcher import FileWatcher
from onnxscope.resources import ALL_SAMPLES
from onnxscope.views.panes.passes import PassesPane
from onnxscope.views.panes.welcome import WelcomePage
from onnxscope.views.style.colours import GREEN, RED
from onnxscope.views.style.theme import icon
from onnxscope.views.widgets.banner import FloatingBanner
from onnxscope.views.widgets.layouts import stacked
from onnxscope.views.widgets.names import short_name

_PREFERRED_SIZE = QSize(1500, 950)
_FRAME_SIZE = QSize(4, 32)


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("onnxscope")
        self.setWindowIcon(icon("application"))
        self.setAcceptDrops(True)
        self.resize(_PREFERRED_SIZE.boundedTo(self.screen().availableSize() - _FRAME_SIZE))

        self.settings = Settings()
        self.state = WindowState()
        self.controllers = Controllers(self, self.state, self.settings)
        self.graph = self.controllers.graph.panel
        self.panes = PaneHost(self, self.controllers, PANES)
        self.phase_choice = new_phase_choice(self.state, self)
        self.action_by_id = ActionBuilder(self, self.controllers, MENUS).by_id
        self._context_menus = ContextMenus(self.controllers, self.action_by_id)
        self.toolbar = MainToolbar(self.controllers, self.action_by_id)
        self.addToolBar(self.toolbar)
        fill_graph_toolbar(self.graph, self.action_by_id)
        fill_passes_toolbar(self.panes.find(PassesPane), self.action_by_id)
        self.status = StatusBar(self.state, self.action_by_id["cancel"])
        self.setStatusBar(self.status)

        self.welcome = WelcomePage([(job.title, job.summary) for job in SAMPLE_JOBS])
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self.graph)
        centre = QWidget()
        stacked(QVBoxLayout(centre), self._pages)
        self.banner = FloatingBanner(centre)
        self.setCentralWidget(centre)

        self._watcher = FileWatcher(self)
        self._disposer = StepDisposer(self, self.state)
        self._connect()
        self._list_recent()
        self.controllers.theme.apply()
        self.settings.restore_geometry(self)
        self.controllers.model.start_workers()

    @property
    def is_settled(self) -> bool:
        """Whether all work has ended, and all that it brought is on show."""
        return self.graph.is_settled and self.panes.is_settled and self.controllers.workers.idle

    def open(self, path: Path) -> None:
        self.controllers.model.open(path)

    def _connect(self) -> None:
        self.panes.tabs_made.connect(self._context_menus.extend_menus_in)
        self.panes.tabs_made.connect(lambda tabs: tabs.add_corner(self.phase_choice))
        self._watcher.changed.connect(self._reload_or_offer)
        self.welcome.browse.connect(self.controllers.model.ask_to_open)
        self.welcome.browse_folder.connect(self.controllers.model.ask_to_open_folder)
        self.welcome.chosen.connect(self.controllers.model.request_open)
        self.welcome.job_chosen.connect(lambda index: SAMPLE_JOBS[index].start(self.controllers))
        events = self.state.events
        events.subscribe(MODEL_LOADED | Event.MODEL_REQUESTED, self.banner.hide)
        self.controllers.pacer.subscribe(MODEL_LOADED, self._show_model)
        events.subscribe(Event.MODEL_CLOSED, self._show_welcome)
        events.subscribe(Event.RECENT_FILES, self._list_recent)
        events.subscribe(Event.BUSY, self._dismiss_banner)
        events.subscribe(Event.MESSAGE, self._show_message)

    def _show_message(self) -> None:
        message = self.state.activity.message
        assert message is not None
        match message.severity:
            case Severity.SUCCESS:
                self.banner.show_message(message.text, colour=GREEN)
            case Severity.NOTE:
                self.banner.show_message(message.text)
            case Severity.ERROR:
                self.banner.show_message(message.text, colour=RED)

    def _dismiss_banner(self) -> None:
        if self.state.activity.busy and self.banner.offer.isHidden():
            self.banner.hide()

    def _show_model(self) -> None:
        if not self.state.is_open:
            return
        path = self.state.recipe.path
        data_files = self.state.model.data_files if self.state.model and self.state.can_run else ()
        self._watcher.watch([path, *(Path(each.path) for each in data_files)])
        # Many models are called model.onnx, and only their folders tell them apart.
        title = f"{short_name(path.name)} – {short_name(str(path.parent))} – onnxscope"
        self.setWindowTitle(title.replace("[*]", "[*][*]"))  # Qt takes "[*]" for its mark of unsaved changes.
        if all(path != sample.path for sample in ALL_SAMPLES):
            self.settings.add_recent(path)
            self.state.events.emit(Event.RECENT_FILES)
        if self._pages.currentWidget() is self.welcome:
            self._pages.setCurrentWidget(self.graph)
            self._pages.removeWidget(self.welcome)  # Its height would otherwise bound the graph's.
            self.panes.show_side_docks()
            self.settings.restore_docks(self)
        if self.state.backends.has_captured_devices:
            self.panes.show_results_dock()
        self.graph.view.setFocus()

    def _show_welcome(self) -> None:
        self._watcher.stop()
        self.settings.save(self, with_docks=self._pages.currentWidget() is not self.welcome)
        self.banner.hide()
        self.panes.hide_docks()
        self._pages.addWidget(self.welcome)
        self._pages.setCurrentWidget(self.welcome)
        self.setWindowTitle("onnxscope")

    def _list_recent(self) -> None:
        self.welcome.show_recent(self.settings.recent)

    def _reload_or_offer(self, changed: Path) -> None:
        state = self.state
        reload = self.controllers.model.request_reload
        has_measurements = bool(state.saved.all_measurements()) or state.quantization is not None
        if self.settings.auto_reload and not has_measurements and not state.activity.busy:
            reload()
            return
        text = f"{changed.name} has changed."
        if has_measurements:
            text += " Reloading discards the measurements."
        self.banner.show_message(text, offer=("Reload", reload))

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        self.panes.make_tabs_soon()  # Once the window is on show, and while the workers start.

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped_file(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if path := _dropped_file(event):
            event.acceptProposedAction()
            self.controllers.model.request_open(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        state = self.state
        would_lose = state.saved.count_unsaved() or state.pipeline.unsaved_edits or state.would_lose_search()
        if event.spontaneous() and would_lose:  # The user closed it, and not the program.
            event.ignore()
            self.controllers.unsaved.ask_before(self.close)
            return
        self.settings.save(self, with_docks=self.state.is_open)
        self.controllers.workers.close()
        super().closeEvent(event)


def _dropped_file(event: QDropEvent) -> Path | None:
    return next((Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()), None)
