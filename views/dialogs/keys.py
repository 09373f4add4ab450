"""The list of keyboard shortcuts."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QVBoxLayout, QWidget

from onnxscope.views.widgets.tables import Column, RecordTable


@dataclass(frozen=True)
class KeyBinding:
    menu: str
    command: str
    keys: str


_COLUMNS = (
    Column("Menu", lambda binding: binding.menu, width=8),
    Column("Command", lambda binding: binding.command),
    Column(
        "Keys", lambda binding: QKeySequence(binding.keys).toString(QKeySequence.SequenceFormat.NativeText), width=16
    ),
)


class KeysDialog(QDialog):
    def __init__(self, bindings: Sequence[KeyBinding], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Keyboard Shortcuts")
        self.table = RecordTable("Keyboard shortcuts", _COLUMNS)
        self.table.show_records(bindings)
        QVBoxLayout(self).addWidget(self.table)
        self.resize(560, 640)
