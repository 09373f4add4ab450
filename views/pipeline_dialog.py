"""Chooses the passes to step through, and sets their options."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QGridLayout,
    QLineEdit,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from onnxscope.engine.records.steps import OptionValue, PassChoice, PassInfo
from onnxscope.views.banner import Banner
from onnxscope.views.widgets import plain_label


class PipelineDialog(QDialog):
    submitted = Signal(object)  # a tuple of PassChoice

    def __init__(self, catalog: Sequence[PassInfo], chosen: Sequence[PassChoice], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Passes")
        self._catalog = catalog
        self.switches: dict[str, QCheckBox] = {}
        self.fields: dict[tuple[str, str], QLineEdit] = {}
        self.banner = Banner()
        content, current = QWidget(), {choice.name: choice.options for choice in chosen}
        grid = QGridLayout(content)
        grid.setColumnStretch(2, 1)
        for info in catalog:
            row, self.switches[info.name] = grid.rowCount(), QCheckBox(info.name)
            self.switches[info.name].setChecked(info.name in current)
            grid.addWidget(self.switches[info.name], row, 0)
            grid.addWidget(plain_label(f"{info.summary} ({info.kind})", muted=True, wrap=False), row, 1, 1, 2)
            for key, default in info.options.items():
                field = QLineEdit(str(current.get(info.name, {}).get(key, "")), placeholderText=str(default))
                field.setAccessibleName(f"{info.name} {key}")
                row, self.fields[info.name, key] = grid.rowCount(), field
                grid.addWidget(plain_label(key, wrap=False), row, 1)
                grid.addWidget(field, row, 2)
        scroll = QScrollArea(widgetResizable=True)
        scroll.setWidget(content)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        for widget in (
            plain_label("The steps from the first change on are discarded."),
            scroll,
            self.banner,
            self.buttons,
        ):
            column.addWidget(widget)
        self.resize(content.sizeHint().width() + 50, 640)

    def _submit(self) -> None:
        choices = []
        for info in (each for each in self._catalog if self.switches[each.name].isChecked()):
            options: dict[str, OptionValue] = {}
            for key, default in info.options.items():
                try:
                    if text := self.fields[info.name, key].text().strip():
                        options[key] = type(default)(text)
                except ValueError:
                    self.banner.show_message(f"{info.name}: {key} takes a whole number, not '{text}'.", error=True)
                    return
            choices.append(PassChoice(info.name, options))
        self.submitted.emit(tuple(choices))
        self.accept()
