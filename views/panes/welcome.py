"""What the window shows while no model is open."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QCommandLinkButton, QGridLayout, QHBoxLayout, QLabel, QVBoxLayout, QWidget

from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.names import button_text

_MAX_RECENT_SHOWN = 4
_JOB_COLUMNS = 2


class WelcomePage(QWidget):
    """Offers to open a model or a recent file, or to try one of `jobs`, which are titles with their summaries."""

    browse = Signal()
    browse_folder = Signal()
    chosen = Signal(object)  # a Path
    job_chosen = Signal(int)

    def __init__(self, jobs: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self._recent = QVBoxLayout()
        self._recent_heading = _heading("Recent", 1.1)
        self.open_button = _link("Open a model…", "Or drop an .onnx file on this window")
        self.open_button.clicked.connect(self.browse)
        self.folder_button = _link(
            "Open a language model's folder…", "From onnxruntime-genai, optimum or transformers.js"
        )
        self.folder_button.clicked.connect(self.browse_folder)
        self.job_buttons = {title: _link(title, summary) for title, summary in jobs}
        job_grid = QGridLayout()
        for index, button in enumerate(self.job_buttons.values()):
            button.clicked.connect(partial(self._choose_job, index))
            job_grid.addWidget(button, index // _JOB_COLUMNS, index % _JOB_COLUMNS)

        column = QVBoxLayout()
        column.addStretch(2)
        column.addWidget(_heading("onnxscope", 2.4))
        column.addWidget(
            plain_label("See what is in an ONNX model, what each pass does to it, and where its time goes.", muted=True)
        )
        column.addSpacing(14)
        opening = QHBoxLayout()
        opening.addWidget(self.open_button)
        opening.addWidget(self.folder_button)
        column.addLayout(opening)
        column.addWidget(_heading("Try it on a sample with random weights", 1.1))
        column.addLayout(job_grid)
        column.addWidget(self._recent_heading)
        column.addLayout(self._recent)
        column.addStretch(3)
        row = QHBoxLayout(self)
        row.addStretch(1)
        row.addLayout(column, 2)
        row.addStretch(1)

    def show_recent(self, paths: Sequence[Path]) -> None:
        while (item := self._recent.takeAt(0)) is not None:
            if widget := item.widget():
                widget.deleteLater()
        for path in paths[:_MAX_RECENT_SHOWN]:
            self._recent.addWidget(self._file_link(path.name, str(path.parent), path))
        self._recent_heading.setVisible(bool(paths))

    def _file_link(self, title: str, summary: str, path: Path) -> QCommandLinkButton:
        button = _link(title, summary)
        button.clicked.connect(partial(self._choose, path))
        return button

    def _choose(self, path: Path) -> None:
        self.chosen.emit(path)

    def _choose_job(self, index: int) -> None:
        self.job_chosen.emit(index)


def _link(title: str, summary: str) -> QCommandLinkButton:
    button = QCommandLinkButton(button_text(title), button_text(summary))
    button.setIcon(QIcon())
    button.setCursor(Qt.CursorShape.PointingHandCursor)
    return button


def _heading(text: str, scale: float) -> QLabel:
    """Returns a bold label, at `scale` times the usual size."""
    label = plain_label(text)
    font = label.font()
    font.setPointSizeF(font.pointSizeF() * scale)
    font.setBold(True)
    label.setFont(font)
    label.setContentsMargins(0, 10, 0, 0)
    return label
