"""The dialog that asks for an edit's options. `edit_forms.py` says what each edit asks for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QCompleter,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from onnxscope.engine.records.inputs import ARRAY_SUFFIXES
from onnxscope.engine.records.steps import PassChoice
from onnxscope.views.style.colours import RED
from onnxscope.views.widgets.banner import Banner
from onnxscope.views.widgets.combo_box import ElidedComboBox
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.names import one_line

_Button = QDialogButtonBox.StandardButton
_ARRAY_FILES = f"Arrays (*{' *'.join(ARRAY_SUFFIXES)});;All files (*)"
_MAX_TEXT_LENGTH = 2**31 - 1
_WIDTH = 520
_LINES_SHOWN = 4

# By key: a text, a tuple of lines, a switch, or the value of a choice.
Entered = Mapping[str, Any]


@dataclass(frozen=True)
class Field:
    """One row of a form."""

    key: str
    label: str
    kind: Literal["text", "lines", "choice", "switch", "file"] = "text"
    value: Any = ""
    hint: str = ""
    choices: Mapping[Any, str] = field(default_factory=dict)  # of a choice: each value with its label
    suggestions: Sequence[str] = ()  # that complete a text
    follows: str = ""  # the key of a field whose value decides this one's text, through `texts`
    texts: Mapping[Any, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Form:
    title: str
    explanation: str
    fields: Sequence[Field]
    edit: Callable[[Entered], PassChoice]
    focus: str = ""  # the key of the field to start in, if that is not the first


class EditDialog(QDialog):
    """After OK it stays open, until its owner calls `accept` or `show_error`."""

    submitted = Signal(object)  # a PassChoice

    def __init__(self, form: Form, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(form.title)
        self._form = form
        self.widgets = {each.key: _widget_for(each) for each in form.fields}
        self.banner = Banner()
        self.buttons = QDialogButtonBox(_Button.Ok | _Button.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)

        column = QVBoxLayout(self)
        column.addWidget(plain_label(form.explanation))
        rows = QFormLayout()
        column.addLayout(rows)
        for each in form.fields:
            self._add_row(rows, each)
        column.addStretch()
        column.addWidget(self.banner)
        column.addWidget(self.buttons)
        self._fit_height()
        first = self.widgets[form.focus or form.fields[0].key]
        first.setFocus()
        if isinstance(first, QLineEdit):
            first.selectAll()

    def show_error(self, message: str) -> None:
        self.buttons.button(_Button.Ok).setEnabled(True)
        self.banner.show_message(message, colour=RED)
        self._fit_height()

    def _fit_height(self) -> None:
        width = max(self.width(), _WIDTH) if self.isVisible() else _WIDTH
        layout = self.layout()
        assert layout is not None
        layout.invalidate()
        self.resize(width, layout.totalHeightForWidth(width))

    def _add_row(self, rows: QFormLayout, wanted: Field) -> None:
        widget = self.widgets[wanted.key]
        widget.setAccessibleName(wanted.label)
        row = QHBoxLayout()
        row.addWidget(widget, 1)
        if wanted.kind == "file" and isinstance(widget, QLineEdit):
            browse = QPushButton("Browse…", autoDefault=False)
            browse.clicked.connect(partial(self._browse, widget))
            row.addWidget(browse)
        rows.addRow(plain_label(wanted.label, wrap=False), row)
        if wanted.follows:
            follow = partial(self._follow, wanted)
            leader = self.widgets[wanted.follows]
            if isinstance(leader, ElidedComboBox):
                leader.currentIndexChanged.connect(follow)
            elif isinstance(leader, QLineEdit):
                leader.textChanged.connect(follow)
            follow()

    def _follow(self, wanted: Field, _: object = None) -> None:
        widget = self.widgets[wanted.key]
        assert isinstance(widget, QLineEdit)
        widget.setText(wanted.texts.get(self._entered()[wanted.follows], ""))

    def _browse(self, target: QLineEdit) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "The weight's new values", "", _ARRAY_FILES)
        if path:
            target.setText(path)

    def _entered(self) -> Entered:
        return {each.key: _value_of(self.widgets[each.key], each) for each in self._form.fields}

    def _submit(self) -> None:
        self.buttons.button(_Button.Ok).setEnabled(False)
        self.banner.hide()
        self.submitted.emit(self._form.edit(self._entered()))


def _widget_for(wanted: Field) -> QWidget:
    match wanted.kind:
        case "choice":
            box = ElidedComboBox(wanted.label, 20)
            box.addItems([one_line(label) for label in wanted.choices.values()])
            values = list(wanted.choices)
            box.setCurrentIndex(values.index(wanted.value) if wanted.value in values else 0)
            return box
        case "switch":
            switch = QCheckBox(wanted.hint)
            switch.setChecked(bool(wanted.value))
            return switch
        case "lines":
            lines = QPlainTextEdit("\n".join(wanted.value), placeholderText=wanted.hint, tabChangesFocus=True)
            lines.setFixedHeight((_LINES_SHOWN + 1) * lines.fontMetrics().lineSpacing())
            return lines
        case "text" | "file":
            text = QLineEdit(placeholderText=wanted.hint, maxLength=_MAX_TEXT_LENGTH)
            text.setText(wanted.value)
            if wanted.suggestions:
                completer = QCompleter(list(wanted.suggestions), text)
                completer.setFilterMode(Qt.MatchFlag.MatchContains)
                completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
                text.setCompleter(completer)
            return text


def _value_of(widget: QWidget, wanted: Field) -> Any:
    if isinstance(widget, ElidedComboBox):
        return list(wanted.choices)[widget.currentIndex()]
    if isinstance(widget, QCheckBox):
        return widget.isChecked()
    if isinstance(widget, QPlainTextEdit):
        lines = widget.toPlainText().split("\n")
        # A name that the model has may itself begin or end with a space.
        return tuple(line if line in wanted.value else line.strip() for line in lines if line.strip())
    assert isinstance(widget, QLineEdit)
    is_known = widget.text() == wanted.value or widget.text() in wanted.suggestions
    return widget.text() if is_known else widget.text().strip()
