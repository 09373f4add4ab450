"""The fields in which the user types a tolerance, an accuracy requirement, and the path of the samples."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCompleter, QLineEdit

_EXAMPLES = ("top1=0.98", "kl=0.1", "cosine=0.99", "sqnr=30")
_HELP = (
    "The worst mean over the samples that passes: top-1 agreement, KL divergence, cosine similarity or SQNR in dB.\n"
    f"For example {', '.join(_EXAMPLES)}. Commas separate several requirements."
)


class RequirementField(QLineEdit):
    """Takes what `--require` takes."""

    def __init__(self) -> None:
        super().__init__(placeholderText="such as kl=0.1")
        self.setAccessibleName("Accuracy requirement")
        self.setToolTip(_HELP)
        self._completer = QCompleter(list(_EXAMPLES), self)
        self.setCompleter(self._completer)
        self.setMinimumWidth(100)
        self.setMaximumWidth(130)
        # Queued, since the field opens the popup after this signal.
        self.textEdited.connect(self._close_needless_popup, Qt.ConnectionType.QueuedConnection)

    def _close_needless_popup(self) -> None:
        """An open popup swallows the next click, so it closes once it offers only what has been typed."""
        popup = self._completer.popup()
        if popup is not None and self.text() in _EXAMPLES:
            popup.hide()


class ToleranceField(QLineEdit):
    """Takes what `--tolerance` takes."""

    def __init__(self) -> None:
        super().__init__(placeholderText="by type")
        self.setAccessibleName("Tolerance")
        self.setMaximumWidth(80)


class SamplesField(QLineEdit):
    """Takes the path of a set of samples."""

    def __init__(self) -> None:
        super().__init__(placeholderText="the current inputs")
        self.setAccessibleName("Samples")
        self.setMinimumWidth(100)
        self.setToolTip("A folder with a file for each sample, or a .txt file with a sample on each line")
