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
from onnxscope.views.panes.passes import PipelineEntry
from onnxscope.views.style.colours import RED
from onnxscope.views.widgets.banner import Banner
from onnxscope.views.widgets.labels import plain_label


class PipelineDialog(QDialog):
    submitted = Signal(object)  # a tuple of PipelineEntry

    def __init__(self, catalog: Sequence[PassInfo], entries: Sequence[PipelineEntry], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Passes")
        known = {info.name: info for info in catalog}
        self._passes = [known[entry.choice.name] for entry in entries]
        self.switches: dict[str, QCheckBox] = {}
        self.fields: dict[tuple[str, str], QLineEdit] = {}
        self.banner = Banner()
        content = QWidget()
        grid = QGridLayout(content)
        grid.setColumnStretch(2, 1)
        for info, entry in zip(self._passes, entries, strict=True):
            row, self.switches[info.name] = grid.rowCount(), QCheckBox(info.name)
            self.switches[info.name].setChecked(entry.enabled)
            grid.addWidget(self.switches[info.name], row, 0)
            grid.addWidget(plain_label(f"{info.summary} ({info.kind})", muted=True, wrap=False), row, 1, 1, 2)
            for key, default in info.options.items():
                field = QLineEdit(str(entry.choice.options.get(key, "")), placeholderText=str(default))
                field.setAccessibleName(f"{info.name} {key}")
                row, self.fields[info.name, key] = grid.rowCount(), field
                grid.addWidget(plain_label(key, wrap=False), row, 1)
                grid.addWidget(field, row, 2)
        self._scroll = scroll = QScrollArea(widgetResizable=True)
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

    def go_to(self, name: str) -> None:
        field = next((field for (owner, _), field in self.fields.items() if owner == name), self.switches[name])
        field.setFocus()
        self._scroll.ensureWidgetVisible(field)

    def _submit(self) -> None:
        entries = []
        for info in self._passes:
            options: dict[str, OptionValue] = {}
            for key, default in info.options.items():
                try:
                    if text := self.fields[info.name, key].text().strip():
                        options[key] = type(default)(text)
                except ValueError:
                    self.banner.show_message(f"{info.name}: {key} takes a whole number, not '{text}'.", colour=RED)
                    return
            entries.append(PipelineEntry(PassChoice(info.name, options), self.switches[info.name].isChecked()))
        self.submitted.emit(tuple(entries))
        self.accept()
