"""The base classes of the panes."""

from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import (
    QHBoxLayout,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.layouts import stacked


class Pane(QStackedWidget):
    """Content under a line of summary, or advice on what to do while there is none."""

    def __init__(self, title: str, advice: str) -> None:
        super().__init__()
        self.title = title
        self.setAccessibleName(title)
        self.advice = plain_label(advice, muted=True)
        self.advice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.summary = plain_label()
        self.summary.setContentsMargins(4, 2, 4, 2)
        content = QWidget()
        self.column = QVBoxLayout(content)
        self.column.setContentsMargins(4, 2, 4, 2)
        self.column.setSpacing(2)
        self.column.addWidget(self.summary)
        self.addWidget(self.advice)
        self.addWidget(content)

    @property
    def is_empty(self) -> bool:
        return self.currentWidget() is self.advice

    def show_summary(self, text: str | None) -> None:
        """None shows the advice instead of the content."""
        self.summary.setText(text or "")
        self.setCurrentIndex(text is not None)


class ControlledPane(QWidget):
    """A row of controls that always shows, over the pane of their result."""

    def __init__(self, title: str, advice: str) -> None:
        super().__init__()
        self.title, self.result = title, Pane(title, advice)

    def set_controls(self, *controls: QWidget | str, stretch: QWidget) -> None:
        """A string is the label of the control after it."""
        widgets = (plain_label(each, wrap=False) if isinstance(each, str) else each for each in controls)
        row = stacked(QHBoxLayout(), *widgets, stretch=stretch, spacing=6)
        row.setContentsMargins(8, 3, 4, 0)
        stacked(QVBoxLayout(self), row, self.result, stretch=self.result)

    def draw(self) -> None:
        raise NotImplementedError

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.draw()
        super().changeEvent(event)
