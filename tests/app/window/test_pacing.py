"""What the window leaves for later turns of the event loop."""

import pytest
from PySide6.QtCore import QObject
from PySide6.QtWidgets import QApplication

from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.window.main_window import MainWindow
from onnxscope.app.window.pacing import Pacer
from onnxscope.app.window.panes.table import TABS
from onnxscope.engine.records.errors import UsageError
from onnxscope.views.panes.kernels import KernelsPane
from onnxscope.views.widgets.grouped_tabs import GroupedTabs


class Paced:
    def __init__(self):
        self.parent = QObject()
        self.events = EventBus()
        self.calls = []
        self.failures = []
        self.pacer = Pacer(self.parent, self.events, self.failures.append)

    def listen(self, events, name):
        self.pacer.subscribe(events, lambda: self.calls.append(name))

    def send_from_worker(self, events):
        self.pacer.deliver(lambda: self.events.emit(events))


@pytest.fixture
def paced(qtbot):
    return Paced()


def test_listeners_wait_after_a_workers_messages_and_are_called_once_in_order(paced, qtbot):
    paced.listen(Event.PROFILE, "first")
    paced.listen(Event.GAIN, "second")
    paced.send_from_worker(Event.GAIN)
    paced.send_from_worker(Event.GAIN | Event.PROFILE)
    assert paced.calls == []
    qtbot.waitUntil(lambda: paced.pacer.is_settled)
    assert paced.calls == ["first", "second"]


def test_a_click_calls_all_that_wait_at_once(paced):
    paced.listen(Event.PROFILE, "profile")
    paced.listen(Event.SELECTION, "selection")
    paced.send_from_worker(Event.PROFILE)
    paced.events.emit(Event.SELECTION)
    assert paced.calls == ["profile", "selection"]


def test_a_listener_that_fails_is_reported_and_the_others_are_still_called(paced, qtbot):
    def refuse():
        raise UsageError("No.")

    paced.pacer.subscribe(Event.PROFILE, refuse)
    paced.listen(Event.PROFILE, "next")
    paced.send_from_worker(Event.PROFILE)
    qtbot.waitUntil(lambda: paced.pacer.is_settled)
    assert paced.failures == ["No."]
    assert paced.calls == ["next"]


def test_the_tabs_of_results_are_made_once_the_window_is_on_show(qtbot):
    def count_kernel_panes():
        return sum(isinstance(widget, KernelsPane) for widget in QApplication.allWidgets())

    before = count_kernel_panes()
    window = MainWindow()
    qtbot.addWidget(window)
    assert count_kernel_panes() <= before
    window.show()
    qtbot.waitUntil(lambda: window.findChild(GroupedTabs) is not None, timeout=60_000)
    assert window.findChild(GroupedTabs).pages.count() == len(TABS)
