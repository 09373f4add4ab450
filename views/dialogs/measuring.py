"""The dialog for the measuring options, with a control for each field of `MeasuringSettings`."""

from dataclasses import Field, fields
from typing import Any, get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QGridLayout, QVBoxLayout, QWidget

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.measuring import MeasuringSettings
from onnxscope.engine.records.steps import OptionType, OptionValue, PassOption
from onnxscope.engine.text.pass_options import describe_values, parse_option
from onnxscope.views.dialogs.option_fields import IntegerField, OptionField, field_for
from onnxscope.views.style.colours import RED
from onnxscope.views.widgets.banner import Banner
from onnxscope.views.widgets.labels import plain_label

_Button = QDialogButtonBox.StandardButton
_TYPES: dict[object, OptionType] = {bool: "boolean", int: "integer", int | None: "integer", float: "float"}
_AUTOMATIC = 0  # stands for None in a spin box


class MeasuringDialog(QDialog):
    submitted = Signal(object)  # MeasuringSettings

    def __init__(self, settings: MeasuringSettings, parent: QWidget | None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Measuring Options")
        self.controls: dict[str, OptionField] = {}
        self.banner = Banner()
        grid = QGridLayout()
        grid.setColumnStretch(2, 1)
        for row, field in enumerate(fields(MeasuringSettings)):
            control = field_for(_as_option(field))
            control.setAccessibleName(field.metadata["label"])
            if isinstance(control, IntegerField) and field.default is None:
                control.setSpecialValueText("automatic")
            self.controls[field.name] = control
            grid.addWidget(plain_label(field.metadata["label"], wrap=False), row, 0)
            grid.addWidget(control, row, 1)
            grid.addWidget(plain_label(field.metadata["explanation"], muted=True, wrap=False), row, 2)

        self.buttons = QDialogButtonBox(_Button.Ok | _Button.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        self.defaults = self.buttons.addButton("Defaults", QDialogButtonBox.ButtonRole.ResetRole)
        self.defaults.clicked.connect(lambda: self._show(MeasuringSettings()))
        column = QVBoxLayout(self)
        column.addLayout(grid)
        column.addWidget(self.banner)
        column.addWidget(self.buttons)
        self._show(settings)

    def _show(self, settings: MeasuringSettings) -> None:
        for name, control in self.controls.items():
            value = getattr(settings, name)
            control.show_value(_AUTOMATIC if value is None else value)

    def _submit(self) -> None:
        try:
            values: dict[str, Any] = {field.name: self._entered(field) for field in fields(MeasuringSettings)}
            settings = MeasuringSettings(**values)
        except UsageError as error:
            self.banner.show_message(str(error), colour=RED)
            return
        self.submitted.emit(settings)
        self.accept()

    def _entered(self, field: Field[Any]) -> OptionValue | None:
        option = _as_option(field)
        try:
            value = parse_option("", option, self.controls[field.name].entered())
        except UsageError:
            raise UsageError(f"“{field.metadata['label']}” takes {describe_values(option)}.") from None
        return None if field.default is None and value == _AUTOMATIC else value


def _as_option(field: Field[Any]) -> PassOption:
    """Describes a field as a pass describes an option, so that both get the same controls."""
    default: Any = field.default
    if field.type in _TYPES:
        return PassOption(field.name, _TYPES[field.type], default, minimum=0)
    return PassOption(field.name, "choice", default, choices=get_args(field.type))
