"""An editing widget for each type of pass option."""

from PySide6.QtCore import QLocale
from PySide6.QtGui import QDoubleValidator
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QSpinBox

from onnxscope.engine.records.steps import OptionValue, PassOption
from onnxscope.engine.text.pass_options import describe_values, flat_value

_QT_INT_MAX = 2**31 - 1


class BooleanField(QCheckBox):
    def show_value(self, value: OptionValue) -> None:
        self.setChecked(bool(value))

    def entered(self) -> OptionValue:
        return self.isChecked()


class IntegerField(QSpinBox):
    def __init__(self, option: PassOption) -> None:
        super().__init__()
        self.setMinimum(-_QT_INT_MAX if option.minimum is None else int(option.minimum))
        self.setMaximum(_QT_INT_MAX if option.maximum is None else int(option.maximum))

    def show_value(self, value: OptionValue) -> None:
        assert isinstance(value, int)
        self.setValue(max(self.minimum(), min(value, self.maximum())))

    def entered(self) -> OptionValue:
        self.interpretText()
        return self.value()


class ChoiceField(QComboBox):
    def __init__(self, option: PassOption) -> None:
        super().__init__()
        self._choices = option.choices
        self.addItems([str(choice) for choice in option.choices])

    def show_value(self, value: OptionValue) -> None:
        self.setCurrentIndex(self._choices.index(value))

    def entered(self) -> OptionValue:
        return self._choices[self.currentIndex()]


class TextField(QLineEdit):
    """For names, and for floats, which a spin box would round to its decimals."""

    def __init__(self, option: PassOption) -> None:
        super().__init__(placeholderText=describe_values(option))
        self.setMaxLength(_QT_INT_MAX)  # Qt's default would cut a long list of nodes.
        if option.type == "float":
            validator = QDoubleValidator(self)
            validator.setLocale(QLocale.c())
            self.setValidator(validator)

    def show_value(self, value: OptionValue) -> None:
        self.setText(str(flat_value(value)))

    def entered(self) -> OptionValue:
        return self.text() if self.text().strip() else ""


OptionField = BooleanField | IntegerField | ChoiceField | TextField


def field_for(option: PassOption) -> OptionField:
    match option.type:
        case "boolean":
            return BooleanField()
        case "integer":
            return IntegerField(option)
        case "choice":
            return ChoiceField(option)
        case "float" | "names" | "text" | "numbers":
            return TextField(option)
