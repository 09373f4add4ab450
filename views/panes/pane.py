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
    """A pane that shows its content under a line of summary, or advice on what to do while it has none."""

    def __init__(self, title: str, advice: str) -> None:
        super().__init__()
        self.title = title
        self.setAccessibleName(title)
        self.advice = plain_label(advice, muted=True)
        self.advice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.summary = plain_label()
        self.summary.setContentsMargins(4, 2, 4, 2)
        self._content = QWidget()
        self.column = QVBoxLayout(self._content)
        self.column.setContentsMargins(4, 2, 4, 2)
        self.column.setSpacing(2)
        self.column.addWidget(self.summary)
        self.addWidget(self.advice)
        self.addWidget(self._content)

    @property
    def is_empty(self) -> bool:
        return self.currentWidget() is self.advice

    def show_summary(self, text: str | None) -> None:
        """Shows the content under this summary, or for None the advice instead."""
        self.summary.setText(text or "")
        self.setCurrentWidget(self.advice if text is None else self._content)


class ControlledPane(QWidget):
    """A pane whose row of controls always shows, over the `Pane` of their result."""

    def __init__(self, title: str, advice: str) -> None:
        super().__init__()
        self.title = title
        self.result = Pane(title, advice)

    def set_controls(self, *controls: QWidget | str, stretch: QWidget) -> None:
        """Lays out the controls. A string is the label of the control after it."""
        widgets = (plain_label(each, wrap=False) if isinstance(each, str) else each for each in controls)
        row = stacked(QHBoxLayout(), *widgets, stretch=stretch, spacing=6)
        row.setContentsMargins(8, 3, 4, 0)
        stacked(QVBoxLayout(self), row, self.result, stretch=self.result)

    def draw(self) -> None:
        """Fills the result. It is also called when the theme changes."""
        raise NotImplementedError

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.draw()
        super().changeEvent(event)
