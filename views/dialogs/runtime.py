"""The dialog for ONNX Runtime's session options."""

from dataclasses import replace
from typing import get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QSpinBox, QWidget

from onnxscope.engine.records.backends import Level, RunOptions


class RuntimeDialog(QDialog):
    """Edits the execution provider, the intra-op threads and the graph optimization level."""

    submitted = Signal(object)  # RunOptions

    def __init__(self, options: RunOptions, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("ONNX Runtime")
        self._options = options
        self.provider = QComboBox(editable=True)
        self.threads = QSpinBox(maximum=4096, value=options.threads)
        self.level = QComboBox()
        self.provider.addItems(["cpu", "cuda", "tensorrt", "dml", "coreml", "openvino"])
        self.provider.setCurrentText(options.provider)
        self.threads.setSpecialValueText("ONNX Runtime's default")
        for level in get_args(Level):
            self.level.addItem(level, level)
        self.level.setCurrentIndex(self.level.findData(options.level))
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        form = QFormLayout(self)
        for title, field in (
            ("Execution provider", self.provider),
            ("Intra-op threads", self.threads),
            ("Optimization level", self.level),
        ):
            field.setAccessibleName(title)
            form.addRow(title, field)
        form.addRow(self.buttons)

    def _submit(self) -> None:
        provider = self.provider.currentText().strip()  # Any provider's name can be typed.
        level = self.level.currentData()
        self.submitted.emit(replace(self._options, provider=provider, threads=self.threads.value(), level=level))
        self.accept()
