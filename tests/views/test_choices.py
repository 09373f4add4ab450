"""Combo boxes hand on their items' values, whatever the items are labelled."""

from PySide6.QtWidgets import QDialogButtonBox

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.views.dialogs.inputs import InputsDialog
from onnxscope.views.dialogs.runtime import RuntimeDialog


def relabel(box):
    for index in range(box.count()):
        box.setItemText(index, f"Choice {index}")


def submit(qtbot, dialog):
    with qtbot.waitSignal(dialog.submitted) as signal:
        dialog.buttons.button(QDialogButtonBox.StandardButton.Ok).click()
    return signal.args[0]


def test_the_optimization_level(qtbot):
    options = RunOptions(backend="onnxruntime", level="basic")
    dialog = RuntimeDialog(options, None)
    qtbot.addWidget(dialog)
    relabel(dialog.level)
    assert submit(qtbot, dialog) == options


def test_the_channel_order(qtbot):
    dialog = InputsDialog([], [], InputOptions(channel_order="bgr"), None)
    qtbot.addWidget(dialog)
    relabel(dialog.channel_order)
    assert submit(qtbot, dialog).channel_order == "bgr"
