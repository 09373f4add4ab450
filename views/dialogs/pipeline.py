"""Chooses the passes to step through, and sets their options."""

from collections.abc import Mapping, Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QGridLayout, QScrollArea, QVBoxLayout, QWidget

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import OptionValue, PassChoice, PassInfo, PipelineEntry
from onnxscope.engine.text.pass_options import parse_option
from onnxscope.views.dialogs.option_fields import OptionField, field_for
from onnxscope.views.style.colours import RED
from onnxscope.views.widgets.banner import Banner
from onnxscope.views.widgets.labels import plain_label

_Button = QDialogButtonBox.StandardButton


class PipelineDialog(QDialog):
    submitted = Signal(object)  # a tuple of PipelineEntry

    def __init__(self, catalog: Sequence[PassInfo], entries: Sequence[PipelineEntry], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Passes")
        self._catalog = {info.name: info for info in catalog}
        self._choices = [entry.choice for entry in entries]
        self.switches: list[QCheckBox] = []
        self.fields: dict[tuple[int, str], OptionField] = {}  # by position and option
        self.banner = Banner()

        content = QWidget()
        grid = QGridLayout(content)
        grid.setColumnStretch(3, 1)
        for position, entry in enumerate(entries):
            self._add_rows(grid, position, entry)
        self._scroll = QScrollArea(widgetResizable=True)
        self._scroll.setWidget(content)

        self.buttons = QDialogButtonBox(_Button.Ok | _Button.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        self.defaults = self.buttons.addButton("Defaults", QDialogButtonBox.ButtonRole.ResetRole)
        self.defaults.setToolTip("Choose the default pipeline's passes, and reset every option.")
        self.defaults.clicked.connect(self._restore_defaults)

        column = QVBoxLayout(self)
        column.addWidget(plain_label("Steps and measurements are kept, and come back with the passes that made them."))
        column.addWidget(self._scroll)
        column.addWidget(self.banner)
        column.addWidget(self.buttons)
        self.resize(content.sizeHint().width() + 50, 640)

    def go_to(self, position: int) -> None:
        """Focuses the first option of this pass, or its switch if it has none."""
        options = self._catalog[self._choices[position].name].typed_options
        widget = self.fields[position, options[0].name] if options else self.switches[position]
        widget.setFocus()
        self._scroll.ensureWidgetVisible(widget)

    def _add_rows(self, grid: QGridLayout, position: int, entry: PipelineEntry) -> None:
        """Adds a row for the pass, and one for each of its options."""
        info = self._catalog[entry.choice.name]
        switch = QCheckBox(info.name)
        switch.setChecked(entry.enabled)
        self.switches.append(switch)
        row = grid.rowCount()
        grid.addWidget(switch, row, 0)
        grid.addWidget(plain_label(f"{info.summary} ({info.kind})", muted=True, wrap=False), row, 1, 1, 3)

        values = _typed_values(info, entry.choice.options)
        for option in info.typed_options:
            field = field_for(option)
            field.show_value(values[option.name])
            field.setAccessibleName(f"{info.name} {option.name}")
            field.setMinimumWidth(200)
            self.fields[position, option.name] = field
            row = grid.rowCount()
            grid.addWidget(plain_label(option.name, wrap=False), row, 1)
            grid.addWidget(field, row, 2)
            grid.addWidget(plain_label(option.help, muted=True, wrap=False), row, 3)

    def _restore_defaults(self) -> None:
        names = [choice.name for choice in self._choices]
        for position, name in enumerate(names):
            info = self._catalog[name]
            is_repeat = name in names[:position]
            self.switches[position].setChecked(info.default and not is_repeat)
            for option in info.typed_options:
                self.fields[position, option.name].show_value(option.default)

    def _submit(self) -> None:
        try:
            entries = tuple(
                PipelineEntry(self._edited(position), switch.isChecked())
                for position, switch in enumerate(self.switches)
            )
        except UsageError as error:
            self.banner.show_message(str(error), colour=RED)
            return
        self.submitted.emit(entries)
        self.accept()

    def _edited(self, position: int) -> PassChoice:
        """Returns the choice with the options in its fields. An untouched one stays equal, which keeps its step."""
        choice = self._choices[position]
        info = self._catalog[choice.name]
        entered = {option.name: self.fields[position, option.name].entered() for option in info.typed_options}
        values = _typed_values(info, entered)
        if values == _typed_values(info, choice.options):
            return choice
        defaults = _typed_values(info, {})
        options = {name: value for name, value in values.items() if value != defaults[name]}
        return PassChoice(info.name, options, choice.budget)


def _typed_values(info: PassInfo, given: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """Returns every option of the pass, with its default where none is given."""
    return {
        option.name: parse_option(info.name, option, given.get(option.name, option.default))
        for option in info.typed_options
    }
