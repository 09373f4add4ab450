"""The row of controls that starts a generation."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import (
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QSpinBox,
    QWidget,
)

from onnxscope.engine.records.generation import DEFAULT_TOKENS, Generation, GenerationRequest
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.language import ModelFolder
from onnxscope.engine.text.generation import without_controls
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.layouts import stacked

_KINDS = ("Prompt", "Chat message", "Made-up context")
_PROMPT, _CHAT, _CONTEXT = range(len(_KINDS))
_DEFAULT_CONTEXT = 128
_MAX_TOKENS = 10**7
_PROMPT_LINES = 2
_ENTER_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter)


class PromptBox(QPlainTextEdit):
    """A text field that leaves Enter to its form. Shift+Enter starts a line."""

    def __init__(self) -> None:
        super().__init__(placeholderText="Type here, and press Enter. Shift+Enter starts a new line.")
        self.setAccessibleName("Prompt")
        self.setTabChangesFocus(True)
        self.document().setDocumentMargin(2)
        self.setFixedHeight(_PROMPT_LINES * self.fontMetrics().lineSpacing() + 2 * self.frameWidth() + 6)

    @property
    def text(self) -> str:
        """What was typed. `toPlainText` would turn a no-break space into another token."""
        return self.document().toRawText().replace("\N{PARAGRAPH SEPARATOR}", "\n")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in _ENTER_KEYS:
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        else:
            event.ignore()


class PromptForm(QWidget):
    """Asks for a prompt, a chat message or a context's length, and for the number of new tokens."""

    submitted = Signal(object)  # a GenerationRequest

    def __init__(self) -> None:
        super().__init__()
        self.kind = QComboBox()
        self.kind.setAccessibleName("Start from")
        self.kind.addItems(_KINDS)
        self.prompt = PromptBox()
        self.context = _count_box("Context", _DEFAULT_CONTEXT)
        self.context.setSuffix(" tokens")
        self.tokens = _count_box("New tokens", DEFAULT_TOKENS)
        self.source = QLineEdit(placeholderText="Audio or arrays, for a speech model")
        self.source.setAccessibleName("Encoder's input")
        self.browse = QPushButton("Browse…")
        self.start = QPushButton("Generate")
        self._gap = QWidget()
        self._source_label = plain_label("Encoder's input", wrap=False)
        row = stacked(
            QHBoxLayout(self),
            *(self.kind, self.prompt, self.context, self._gap),
            *(self._source_label, self.source, self.browse),
            *(plain_label("New tokens", wrap=False), self.tokens, self.start),
            spacing=6,
        )
        row.setStretchFactor(self.prompt, 3)
        row.setStretchFactor(self._gap, 3)
        row.setStretchFactor(self.source, 1)
        self.kind.currentIndexChanged.connect(self._show_kind)
        self.browse.clicked.connect(self._browse)
        self.start.clicked.connect(lambda: self.submitted.emit(self._request()))
        self._show_kind()

    def show_folder(self, folder: ModelFolder | None, *, can_run: bool) -> None:
        """Fits the controls to a model that has just been opened."""
        if folder is None or not folder.has_tokenizer:
            self.kind.setCurrentIndex(_CONTEXT)
        else:
            self.kind.setCurrentIndex(_PROMPT)
        takes_file = folder is not None and folder.has_encoder and not folder.encoder_takes_only_tokens
        for widget in (self._source_label, self.source, self.browse):
            widget.setVisible(takes_file and can_run)
        self.source.clear()
        self.prompt.setReadOnly(not can_run)
        for control in (self.kind, self.context, self.tokens):
            control.setEnabled(can_run)

    def show_captured(self, generation: Generation) -> None:
        """Shows what a captured generation started from."""
        self.kind.setCurrentIndex(_CONTEXT if generation.ignores_end else _PROMPT)
        self.prompt.setPlainText(without_controls(generation.prompt))
        self.context.setValue(len(generation.prompt_ids))
        self.tokens.setValue(min(generation.max_tokens, _MAX_TOKENS))

    def focus_prompt(self) -> None:
        field = self.context if self.kind.currentIndex() == _CONTEXT else self.prompt
        field.setFocus()
        field.selectAll()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _ENTER_KEYS:
            self.start.click()
        else:
            super().keyPressEvent(event)

    def _request(self) -> GenerationRequest:
        kind = self.kind.currentIndex()
        source = self.source.text().strip()
        return GenerationRequest(
            prompt=self.prompt.text if kind == _PROMPT else None,
            chat=self.prompt.text if kind == _CHAT else None,
            context=self.context.value() if kind == _CONTEXT else None,
            tokens=self.tokens.value(),
            inputs=InputOptions(sources=(source,) if source else ()),
        )

    def _show_kind(self) -> None:
        is_made_up = self.kind.currentIndex() == _CONTEXT
        self.prompt.setVisible(not is_made_up)
        self.context.setVisible(is_made_up)
        self._gap.setVisible(is_made_up)

    def _browse(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "The encoder's input")
        if path:
            self.source.setText(path)


def _count_box(name: str, value: int) -> QSpinBox:
    box = QSpinBox(minimum=1, maximum=_MAX_TOKENS, value=value)
    box.setAccessibleName(name)
    return box
