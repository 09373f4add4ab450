"""Controllers do what actions and panes ask for: they question the user, queue jobs, and put results in the state."""

from PySide6.QtWidgets import QMainWindow

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.accuracy import AccuracyController
from onnxscope.app.window.controllers.browser import BrowserController
from onnxscope.app.window.controllers.clipboard import ClipboardController
from onnxscope.app.window.controllers.comparison import ComparisonController
from onnxscope.app.window.controllers.editing import EditController
from onnxscope.app.window.controllers.estimates import EstimateController
from onnxscope.app.window.controllers.exports import ExportController
from onnxscope.app.window.controllers.findings import FindingController
from onnxscope.app.window.controllers.generation import GenerationController
from onnxscope.app.window.controllers.graph import GraphController
from onnxscope.app.window.controllers.help import HelpController
from onnxscope.app.window.controllers.inspection import InspectionController
from onnxscope.app.window.controllers.model import ModelController
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.controllers.presentation import PresentationController
from onnxscope.app.window.controllers.quantization import QuantizationController
from onnxscope.app.window.controllers.running import RunController
from onnxscope.app.window.controllers.theme import ThemeController
from onnxscope.app.window.controllers.unsaved import UnsavedController
from onnxscope.app.window.controllers.wrong_node import WrongNodeController
from onnxscope.app.window.file_dialogs import FileDialogs
from onnxscope.app.window.pacing import Pacer
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.workers import Workers


class Controllers:
    """All that an action's handler or a pane's binding can reach."""

    def __init__(self, window: QMainWindow, state: WindowState, settings: Settings) -> None:
        self.window = window
        self.state = state
        self.settings = settings
        self.pacer = Pacer(window, state.events, state.activity.fail)
        self.workers = Workers(window, state, self.pacer)
        files = FileDialogs(window, state, settings)
        self.passes = PassController(window, state, self.workers)
        self.editing = EditController(window, state, self.workers, files, self.passes)
        self.exports = ExportController(state, self.workers, files)
        self.unsaved = UnsavedController(window, state, self.exports)
        self.model = ModelController(window, state, self.workers, files, self.passes, settings, self.unsaved)
        self.running = RunController(window, state, self.workers, files, settings)
        self.browser = BrowserController(window, state, self.workers, settings)
        self.generation = GenerationController(state, self.workers)
        self.accuracy = AccuracyController(state, self.workers, files, self.model, self.passes)
        self.wrong_node = WrongNodeController(state, self.workers, files)
        self.quantization = QuantizationController(state, self.workers, files, self.passes)
        self.comparison = ComparisonController(state, self.workers, files)
        self.inspection = InspectionController(state, self.workers, files)
        self.estimates = EstimateController(state, self.workers)
        self.findings = FindingController(state, self.passes, self.running, self.generation)
        self.graph = GraphController(state, self.workers, files, self.inspection)
        self.presentation = PresentationController(state, self.workers, self.graph.panel)
        self.clipboard = ClipboardController(window, state)
        self.help = HelpController(window, state.activity, self.workers)
        self.theme = ThemeController(window, state, settings)
