"""The window's actions, with the menus and the toolbar that offer them."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QComboBox, QLabel, QMainWindow, QMenu

from onnxscope.app.window.session import Session
from onnxscope.app.window.workbench import COLOUR_MODES, Workbench
from onnxscope.engine.records.backends import DRIVER_ADVICE, RunOptions
from onnxscope.views.theme import icon, plain_tooltip


class Actions:
    """Those that open a dialog are left for the window to connect."""

    def __init__(self, window: QMainWindow, session: Session, bench: Workbench) -> None:
        self._window, self._session, self._bench = window, session, bench
        self._icons: dict[QAction, str] = {}
        file, passes, run, self.view_menu = (window.menuBar().addMenu(n) for n in ("&File", "&Passes", "&Run", "&View"))

        self.open = self._add(file, "&Open…", "Ctrl+O", picture="open")
        self.recent_menu = file.addMenu("Open &Recent")
        self.samples_menu = file.addMenu("Open &Sample")
        file.addSeparator()
        self.export = self._add(file, "&Export This Step…", "Ctrl+E")
        self.save_outputs = self._add(file, "Run and Save O&utputs…", "Ctrl+Shift+S")
        file.addSeparator()
        self._add(file, "&Quit", "Ctrl+Q", window.close)

        self.back = self._add(passes, "&Back", "F7", session.step_back, "back")
        self.step = self._add(passes, "&Step", "F8", session.step_forward, "step")
        self.run_all = self._add(passes, "Run &All", "F9", lambda: session.go_to(len(session.pipeline)), "all")
        self.pipeline = self._add(passes, "&Choose Passes and Options…", "Ctrl+P")
        self.before = self._add(passes, "Show the Graph Be&fore This Pass", "Ctrl+B", bench.diff.before.toggle)
        self.before.setCheckable(True)
        bench.diff.before_toggled.connect(self.before.setChecked)

        self.inputs = self._add(run, "&Inputs…", "Ctrl+I", picture="inputs")
        self.next_backend = self._add(run, "Next &Adapter", "Ctrl+Shift+A", self._choose_next_backend)
        self.run = self._add(run, "&Run", "Ctrl+R", session.run, "run")
        self.profile = self._add(run, "&Profile", "F5", session.profile, "profile")
        self.cancel = self._add(run, "&Cancel", "Esc", session.cancel)

        self._add(self.view_menu, "Zoom &In", "Ctrl+=", partial(bench.graph.zoom_by, 1.25))
        self._add(self.view_menu, "Zoom &Out", "Ctrl+-", partial(bench.graph.zoom_by, 0.8))
        self._add(self.view_menu, "&Fit the Graph", "Ctrl+0", bench.graph.fit)
        self._colour_actions = self.add_choices("&Colour By", COLOUR_MODES, "Alt+", bench.set_colour_mode)
        self.view_menu.addSeparator()
        for number in range(bench.tabs.count()):
            self._add(
                self.view_menu,
                bench.tabs.tabText(number),
                f"Ctrl+{number + 1}",
                partial(bench.tabs.setCurrentIndex, number),
            )
        self.view_menu.addSeparator()

        self.backends, self.colours = QComboBox(), QComboBox()
        self._build_toolbar()
        session.changed.connect(self.update)
        session.adapters_listed.connect(self._list_backends)
        bench.colour_mode_changed.connect(self._show_colour_mode)
        self._show_colour_mode(bench.colour_mode)
        self.update()

    def add_choices(
        self, title: str, names: Sequence[str], keys: str, choose: Callable[[str], None]
    ) -> dict[str, QAction]:
        menu, group = self.view_menu.addMenu(title), QActionGroup(self._window)
        actions = {n: self._add(menu, n, f"{keys}{at}", partial(choose, n)) for at, n in enumerate(names, 1)}
        for action in actions.values():
            action.setCheckable(True)
            group.addAction(action)
        return actions

    def paint_icons(self) -> None:
        for action, name in self._icons.items():
            action.setIcon(icon(name))

    def update(self) -> None:
        session = self._session
        idle, following = session.model is not None and not session.runner.busy, session.current + 1
        for action in (self.export, self.save_outputs, self.inputs, self.pipeline, self.run, self.profile):
            action.setEnabled(idle)
        self.back.setEnabled(session.current > 0)
        self.before.setEnabled(session.current > 0)
        self.step.setEnabled(following < len(session.steps) or (idle and following <= len(session.pipeline)))
        self.run_all.setEnabled(idle and following <= len(session.pipeline))
        self.cancel.setEnabled(session.runner.busy)
        self.colours.setEnabled(session.model is not None)
        for control in (self.backends, self.next_backend):
            control.setEnabled(not session.runner.busy)

    def _add(
        self, menu: QMenu, text: str, keys: str, act: Callable[[], object] | None = None, picture: str | None = None
    ) -> QAction:
        action = QAction(text, self._window)
        action.setShortcut(QKeySequence(keys))
        action.setToolTip(f"{action.iconText()} ({keys})")
        menu.addAction(action)
        if act is not None:
            action.triggered.connect(lambda: act())
        if picture is not None:
            self._icons[action] = picture
        return action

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
        for title, box in (("Adapter", self.backends), ("Colour by", self.colours)):
            box.setAccessibleName(title)
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
            bar.addWidget(QLabel(f"  {title} "))
            bar.addWidget(box)
        self.colours.addItems(COLOUR_MODES)
        self.colours.textActivated.connect(self._bench.set_colour_mode)
        self.backends.currentIndexChanged.connect(lambda _: self._session.choose(self.backends.currentData()))

    def _list_backends(self) -> None:
        for adapter in self._session.adapters or ():
            self.backends.addItem(adapter.describe(), RunOptions(backend="wgpu", adapter=adapter.describe()))
        found = bool(self._session.adapters)
        self.backends.addItem(
            "NumPy on the CPU" + " (no GPU adapter was found)" * (not found), RunOptions(backend="numpy")
        )
        self.backends.setToolTip("" if found else plain_tooltip(DRIVER_ADVICE))

    def _choose_next_backend(self) -> None:
        self.backends.setCurrentIndex((self.backends.currentIndex() + 1) % self.backends.count())

    def _show_colour_mode(self, mode: str) -> None:
        self.colours.setCurrentText(mode)
        self._colour_actions[mode].setChecked(True)
