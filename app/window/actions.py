"""The window's actions, with the menus and the toolbar that offer them."""

from functools import partial

from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtWidgets import QLabel, QMainWindow, QSizePolicy, QWidget

from onnxscope.app.window.captures import captured_on
from onnxscope.app.window.colourer import COLOUR_MODES
from onnxscope.app.window.dialogs import Dialogs
from onnxscope.app.window.graph_actions import GraphActions
from onnxscope.app.window.menus import ActionMaker
from onnxscope.app.window.session import Session
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.workbench import Workbench
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.text.backends import DRIVER_ADVICE, describe_adapter
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.combo_box import ElidedComboBox


class Actions:
    def __init__(self, window: QMainWindow, session: Session, bench: Workbench, settings: Settings) -> None:
        self._window, self._session, self._bench, self._settings = window, session, bench, settings
        self.make, self.dialogs = ActionMaker(window), Dialogs(window, session, bench, settings)
        self.backends, self.colours = ElidedComboBox("Adapter", 25), ElidedComboBox("Colour by", 8)
        self._live_options, self._runtime_options = RunOptions(), RunOptions(backend="onnxruntime")
        self._file_menu()
        self._passes_menu()
        self._run_menu()
        self._graph_menu = window.menuBar().addMenu("&Graph")
        self.graph = GraphActions(self.make, self._graph_menu, session, bench)
        self._view_menu()
        self._build_toolbar()
        bench.changed.connect(self.update)
        bench.graph.changed.connect(self.update)
        bench.passes.table.options_requested.connect(self.dialogs.edit_pipeline)
        bench.tensor.save.clicked.connect(self.dialogs.save_tensor)
        bench.accuracy.against_model.clicked.connect(self.dialogs.diagnose)
        bench.compare.add_capture.clicked.connect(self.dialogs.add_capture)
        bench.compare.run_model.clicked.connect(self.dialogs.run_against)
        session.adapters_listed.connect(self._list_backends)
        session.opened.connect(lambda _: self._list_backends())
        session.closed.connect(self._list_backends)
        self.update()

    def update(self) -> None:
        self.make.update()
        for action in () if self._opened() else self._graph_menu.actions():
            action.setEnabled(action is self._bench.graph.search.regex)
        self.colours.setCurrentText(self._bench.colour_mode)
        for control in (self.colours, self._bench.graph.search):
            control.setEnabled(self._opened())
        self._bench.compare.run_model.setEnabled(self._idle())
        self.backends.setEnabled(not self._session.runner.busy)

    def _opened(self) -> bool:
        return self._session.model is not None

    def _idle(self) -> bool:
        return self._session.can_run and not self._session.runner.busy

    def _file_menu(self) -> None:
        menu, dialogs, bench = self._window.menuBar().addMenu("&File"), self.dialogs, self._bench
        add = partial(self.make.add, menu)
        self.open = add("&Open…", "Ctrl+O", dialogs.open, picture="open")
        self.recent_menu = menu.addMenu("Open &Recent")
        self.samples_menu = menu.addMenu("Open &Sample")
        self.reload = add("Re&load", "Ctrl+L", self._session.reload, self._opened)
        self.close = add("Clo&se", "Ctrl+W", self._session.close_model, self._opened)
        self.auto_reload = self.make.switch(
            menu,
            "Reload &When the File Changes",
            "Ctrl+Alt+L",
            lambda: self._settings.auto_reload,
            self._settings.set_auto_reload,
        )
        self.compare = add("Show Differences from a &Model…", "Ctrl+D", dialogs.compare_with, self._idle)
        menu.addSeparator()
        self.save_capture = add("Save a C&apture…", "Ctrl+S", dialogs.save_capture, self._opened)
        self.export_profile = add(
            "Export the &Profile…",
            "Ctrl+Alt+E",
            dialogs.export_profile,
            lambda: self._opened() and self._session.results.profile,
        )
        self.export = add("&Export This Step…", "Ctrl+E", dialogs.export, self._idle)
        self.picture = add("Export the &Graph as a Picture…", "Ctrl+Shift+E", dialogs.export_picture, self._opened)
        self.cut = add(
            "&Cut the Selection Out…",
            "Ctrl+Shift+X",
            dialogs.cut,
            lambda: self._idle() and bench.selection and bench.selection.members,
        )
        self.save_outputs = add("Run and Save O&utputs…", "Ctrl+Shift+S", dialogs.save_outputs, self._idle)
        add("Save the &Tensor…", "Ctrl+Shift+T", dialogs.save_tensor, lambda: self._opened() and bench.inspection.query)
        menu.addSeparator()
        add("&Quit", "Ctrl+Q", self._window.close)

    def _passes_menu(self) -> None:
        menu, session, bench = self._window.menuBar().addMenu("&Passes"), self._session, self._bench
        add = partial(self.make.add, menu)

        def has_more() -> bool:
            return self._idle() and session.current < len(session.pipeline)

        def has_gains() -> bool:
            return self._idle() and any(step.info.rewrites for step in session.steps)

        self.back = add("&Back", "F7", session.step_back, lambda: session.current > 0, "back")
        self.step = add(
            "&Step", "F8", session.step_forward, lambda: has_more() or session.current + 1 < len(session.steps), "step"
        )
        self.run_all = add("Run &All", "F9", lambda: session.go_to(len(session.pipeline)), has_more, "all")
        menu.addSeparator()
        self.pipeline = add("&Options…", "Ctrl+P", self.dialogs.edit_pipeline, self._idle)
        self.gains = add("&Measure Gains", "Ctrl+M", bench.tasks.measure_gains, has_gains)
        self.hide_unchanged = self.make.switch(
            menu, "&Hide Unchanged", "Ctrl+U", lambda: bench.passes.hide_unchanged, bench.hide_unchanged_passes
        )
        bench.passes.bar.addActions([self.pipeline, self.gains, self.hide_unchanged])

    def _run_menu(self) -> None:
        add, session = partial(self.make.add, self._window.menuBar().addMenu("&Run")), self._session
        self.inputs = add("&Inputs…", "Ctrl+I", self.dialogs.edit_inputs, self._idle, "inputs")
        add("Next &Adapter", "Ctrl+Shift+A", self._choose_next_backend, lambda: not session.runner.busy)
        self.run = add("&Run", "Ctrl+R", self._bench.tasks.run, self._idle, "run")
        self.profile = add("&Profile", "F5", self._bench.tasks.profile, self._idle, "profile")
        self.tune = add(
            "T&une the Kernels",
            "Shift+F5",
            self._bench.tasks.tune,
            lambda: self._idle() and session.options.backend == "wgpu",
        )
        add(
            "ONNX Runtime &Options…",
            "Ctrl+Alt+O",
            lambda: self.dialogs.edit_runtime(self._runtime_options, self._use_runtime),
            self._idle,
        )
        add(
            "Import an ONNX Runtime Pro&file…",
            "Ctrl+Alt+I",
            lambda: self.dialogs.import_ort(self._use_runtime),
            self._idle,
        )
        add("Find &Lost Accuracy…", "Ctrl+Shift+F", self.dialogs.diagnose, self._idle)
        add("Run Against a &Model…", "Ctrl+Shift+D", self.dialogs.run_against, self._idle)
        add("Compare with a Cap&ture…", "Ctrl+Alt+D", self.dialogs.add_capture, self._opened)
        self.cancel = add("&Cancel", "Esc", session.cancel, lambda: session.runner.busy)

    def _view_menu(self) -> None:
        self.view_menu, bench = self._window.menuBar().addMenu("&View"), self._bench
        colours = self.view_menu.addMenu("&Colour By")
        self.make.choices(colours, COLOUR_MODES, "Alt+", lambda: bench.colour_mode, bench.set_colour_mode)
        self.theme_menu = self.view_menu.addMenu("&Theme")
        self.view_menu.addSeparator()
        for number, pane in enumerate(bench.panes):
            keys = f"Ctrl+{number + 1}" if number < 9 else f"Ctrl+F{number - 8}"
            show = partial(bench.raise_pane, pane)
            self.make.add(self.view_menu, pane.title, keys, show, self._opened)
        self.view_menu.addSeparator()

    def _build_toolbar(self) -> None:
        self.toolbar = bar = self._window.addToolBar("Tools")
        bar.setObjectName("tools")
        bar.setMovable(False)
        bar.setIconSize(QSize(18, 18))
        bar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        bar.toggleViewAction().setVisible(False)
        for group in ((self.open, self.inputs), (self.back, self.step, self.run_all), (self.run, self.profile)):
            bar.addActions(group)
            bar.addSeparator()
        for box in (self.backends, self.colours):
            bar.addWidget(QLabel(f"  {box.accessibleName()} "))
            bar.addWidget(box)
        gap, search = QWidget(), self._bench.graph.search
        gap.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        search.setMaximumWidth(40 * search.fontMetrics().averageCharWidth())
        bar.addWidget(gap)
        bar.addWidget(search)
        self.colours.addItems(COLOUR_MODES)
        self.colours.textActivated.connect(self._bench.set_colour_mode)
        self.backends.currentIndexChanged.connect(self._choose_backend)

    def _list_backends(self) -> None:
        session, box = self._session, self.backends
        # The type goes first, so that a long name cannot hide that it is software.
        choices = {
            RunOptions(
                backend="wgpu", adapter=describe_adapter(each)
            ): f"{each.type.capitalize()}: {each.name}, {each.api}"
            for each in session.adapters or ()
        }
        choices[RunOptions(backend="numpy")] = "NumPy on the CPU" + " (no GPU adapter was found)" * (not choices)
        ort = self._runtime_options
        choices[ort] = f"ONNX Runtime: {ort.provider}, level {ort.level}" + f", {ort.threads} threads" * bool(
            ort.threads
        )
        if session.captured_devices is not None:
            choices = {captured_on(each): f"Captured: {each}" for each in session.captured_devices or ["nothing"]}
        measured = [key for key, results in session.step.results.items() if results.profile] if session.model else []
        chosen = next(
            (key for key in (*(measured if session.captured_devices else ()), self._live_options) if key in choices),
            next(iter(choices)),
        )
        with QSignalBlocker(box):
            box.clear()
            for options, title in choices.items():
                box.addItem(title, options)
            box.setCurrentIndex(list(choices).index(chosen))
        box.setToolTip("" if session.adapters else plain_tooltip(DRIVER_ADVICE))
        self._choose_backend()

    def _use_runtime(self, options: RunOptions | None = None) -> None:
        self._live_options = self._runtime_options = options or self._runtime_options
        self._list_backends()

    def _choose_backend(self) -> None:
        if self._session.captured_devices is None:
            self._live_options = self.backends.currentData()
        self._session.choose(self.backends.currentData())

    def _choose_next_backend(self) -> None:
        self.backends.setCurrentIndex((self.backends.currentIndex() + 1) % self.backends.count())
