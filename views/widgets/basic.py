"""Small parts that several panes use."""

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import QHelpEvent, QPainter, QPaintEvent, QPalette
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QLayout,
    QSizePolicy,
    QSplitter,
    QStackedWidget,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QToolTip,
    QVBoxLayout,
    QWidget,
)

from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.names import abridged, one_line


class _PlainLabel(QLabel):
    def setText(self, text: str) -> None:
        super().setText(abridged(text))


def plain_label(text: str = "", *, muted: bool = False, wrap: bool = True) -> QLabel:
    label = _PlainLabel(wordWrap=wrap, textFormat=Qt.TextFormat.PlainText)
    label.setText(text)
    if wrap:
        label.setMinimumWidth(1)  # Or its longest word would widen the window.
    if muted:
        label.setForegroundRole(QPalette.ColorRole.PlaceholderText)
    return label


class ElidedLabel(QLabel):
    """One line that never asks for more width."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def setText(self, text: str) -> None:
        super().setText(one_line(text))
        self.setToolTip(plain_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def paintEvent(self, event: QPaintEvent) -> None:
        room = self.contentsRect()
        with QPainter(self) as painter:
            shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, room.width())
            painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, shown)


class ElidedChoice(QComboBox):
    """A drop-down of a fixed width. Its list and its tooltip have the whole of a label that does not fit."""

    def __init__(self, name: str, characters: int) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(characters)

    @property
    def label(self) -> str:
        return self.currentText() if self.currentIndex() >= 0 else self.placeholderText()

    def shown_option(self) -> QStyleOptionComboBox:
        self.initStyleOption(option := QStyleOptionComboBox())
        field = QStyle.SubControl.SC_ComboBoxEditField
        room = self.style().subControlRect(QStyle.ComplexControl.CC_ComboBox, option, field, self).width() - 2
        option.currentText = self.fontMetrics().elidedText(self.label, Qt.TextElideMode.ElideRight, room)
        return option

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QStylePainter(self)
        with painter:
            painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option := self.shown_option())
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def showPopup(self) -> None:
        self.view().setMinimumWidth(min(self.view().sizeHintForColumn(0) + 12, self.window().width()))
        super().showPopup()

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip and not self.toolTip():
            QToolTip.showText(event.globalPos(), plain_tooltip(self.label), self)
            return True
        return super().event(event)


def stacked(layout: QBoxLayout, *parts: QWidget | QLayout, stretch: object = None, spacing: int = 0) -> QBoxLayout:
    """Fills a layout that has no margins. The part named by `stretch` takes the room that is left."""
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for part in parts:
        if isinstance(part, QWidget):
            layout.addWidget(part, part is stretch)
        else:
            layout.addLayout(part, part is stretch)
    return layout


def side_by_side(*shares: tuple[QWidget, int]) -> QSplitter:
    splitter = QSplitter(childrenCollapsible=False)
    for widget, _ in shares:
        splitter.addWidget(widget)
    splitter.setSizes([100 * share for _, share in shares])
    return splitter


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
