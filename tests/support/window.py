"""Drives the real window, with its real workers, by mouse and keys."""

from types import SimpleNamespace

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QContextMenuEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QDialogButtonBox, QFileDialog, QMenu, QMessageBox, QToolBar

from onnxscope.app.window.main_window import MainWindow
from onnxscope.resources import SAMPLES
from onnxscope.views.selection import Selection

LEFT = Qt.MouseButton.LeftButton
CNN = SAMPLES[0].path
PLAIN = Qt.KeyboardModifier.NoModifier
CONTROL = Qt.KeyboardModifier.ControlModifier
SHIFT = Qt.KeyboardModifier.ShiftModifier


def as_selection(what):
    return Selection(what) if isinstance(what, str) else what


def ok_button(dialog):
    return dialog.buttons.button(QDialogButtonBox.StandardButton.Ok)


class Driver:
    def __init__(self, qtbot, monkeypatch=None):
        self.qtbot = qtbot
        self.monkeypatch = monkeypatch
        self.window = MainWindow()
        self.window.resize(1366, 768)
        self.window.show()
        qtbot.waitExposed(self.window)
        self.window.activateWindow()
        self.state = self.window.state
        self.engine = self.window.controllers.workers.engine
        # By their ids in the two tables.
        self.actions = SimpleNamespace(**self.window.action_by_id)
        self.panes = SimpleNamespace(**self.window.panes.by_id)
        self.graph = self.window.graph
        self.view = self.graph.view

    def wait(self):
        self.qtbot.waitUntil(lambda: self.window.is_settled, timeout=120_000)
        QApplication.processEvents()

    def open(self, path):
        self.window.open(path)
        self.wait()
        return self

    def press(self, action, wait=True):
        assert action.isEnabled()
        menu = self.window.toolbar.profile_menu
        buttons = [button for bar in self.window.findChildren(QToolBar) if (button := bar.widgetForAction(action))]
        if buttons:
            self.qtbot.mouseClick(buttons[0], LEFT)
        else:
            assert action in menu.actions()
            action.trigger()
        if wait:
            self.wait()

    def keys(self, *sequences):
        """Typed into whatever has the focus, so that shortcuts work as they do for a user."""
        for sequence in sequences:
            combination = QKeySequence(sequence)[0]
            self.qtbot.keyClick(
                self.window.focusWidget() or self.window, combination.key(), combination.keyboardModifiers()
            )
            self.wait()

    def answer(self, path, kind=""):
        """What the next file dialogs return."""
        for dialog in ("getOpenFileName", "getSaveFileName"):
            self.monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), kind))
        return path

    def reply(self, button):
        """Answers the question about unsaved measurements with Save, Discard or Cancel."""
        (box,) = (each for each in self.window.findChildren(QMessageBox) if each.isVisible())
        self.click_widget(box.button(QMessageBox.StandardButton[button]))
        self.window.activateWindow()
        self.qtbot.waitUntil(lambda: self.window.isActiveWindow() or not self.window.isVisible())

    def point_at(self, what, view=None):
        view = view or self.view
        view.reveal(view.scene.boxes_of(as_selection(what))[:1])
        rect = view.screen_rect(as_selection(what))
        return QPointF(rect.center().x(), rect.top() + 8).toPoint()

    def click(self, what, modifier=PLAIN, view=None):
        (view or self.view).setFocus()
        self.qtbot.mouseClick(view or self.view, LEFT, modifier, self.point_at(what, view))
        self.wait()

    def click_widget(self, widget, **where):
        self.qtbot.mouseClick(widget, LEFT, **where)
        self.wait()

    def choose_from_menu(self, widget, point, text):
        """Right-clicks, and chooses the entry that starts with this text."""
        self.qtbot.mouseClick(widget, Qt.MouseButton.RightButton, pos=point)
        event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, widget.mapToGlobal(point))
        QApplication.sendEvent(widget, event)
        (menu,) = (each for each in self.window.findChildren(QMenu) if each.isVisible())
        action = next(each for each in menu.actions() if each.text().replace("&", "").startswith(text))
        self.click_widget(menu, pos=menu.actionGeometry(action).center())

    def double_click(self, what):
        self.click(what)
        self.qtbot.mouseDClick(self.view, LEFT, pos=self.point_at(what))
        self.wait()

    def drag(self, widget, start, end, modifier=PLAIN):
        self.qtbot.mousePress(widget, LEFT, modifier, start)
        self.qtbot.mouseMove(widget, end)
        self.qtbot.mouseRelease(widget, LEFT, modifier, end)
        self.wait()

    def cell(self, table, wanted, column=1):
        index = table.model().index(next(row for row, record in enumerate(table.records) if wanted(record)), column)
        table.scrollTo(index)
        return table.visualRect(index).center()

    def click_row(self, table, wanted, column=1):
        table.setFocus()
        self.click_widget(table.viewport(), pos=self.cell(table, wanted, column))

    def click_plot(self, plot, x, y):
        point = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(x, y)))
        self.click_widget(plot.viewport(), pos=point)

    def show(self, pane):
        self.window.panes.raise_tab(pane)
        self.wait()
        return pane

    def use_numpy(self):
        backends = self.window.toolbar.backends
        backends.setCurrentIndex(backends.findText("NumPy", Qt.MatchFlag.MatchStartsWith))
        return self

    def group(self, label):
        return Selection(next(g.key for g in self.graph.figure.topology.groups if g.label == label), role="group")

    def sees(self, what, view=None):
        view = view or self.view
        return view.rect().contains(view.screen_rect(as_selection(what)).toRect())

    def shown(self, view=None, dimmed=None):
        """The names of the nodes that have a box of their own."""
        style = (view or self.view).scene_style
        boxes = (box for box in range(len(style.dimmed)) if dimmed in (None, style.dimmed[box]))
        return {node.name for box in boxes if (node := style.scene.node(box))}

    def badge(self, what, view=None):
        style = (view or self.view).scene_style
        return style.badge(style.scene.boxes_of(as_selection(what))[0])

    def colour(self, what, view=None):
        style = (view or self.view).scene_style
        return style.colour(style.scene.boxes_of(as_selection(what))[0])

    @property
    def selection(self):
        return self.state.selection.current

    @property
    def details(self):
        return self.panes.inspector.details.text()

    @property
    def message(self):
        return self.window.banner.label.text() if self.window.banner.isVisible() else ""
