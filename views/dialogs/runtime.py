"""Sets how ONNX Runtime runs."""

from dataclasses import replace
from typing import get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QSpinBox, QWidget

from onnxscope.engine.records.backends import Level, RunOptions


class RuntimeDialog(QDialog):
    submitted = Signal(object)  # RunOptions

    def __init__(self, options: RunOptions, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("ONNX Runtime")
        self._options = options
        self.provider, self.threads, self.level = (
            QComboBox(editable=True),
            QSpinBox(maximum=4096, value=options.threads),
            QComboBox(),
        )
        self.provider.addItems(["cpu", "cuda", "tensorrt", "dml", "coreml", "openvino"])
        self.provider.setCurrentText(options.provider)
        self.threads.setSpecialValueText("Its default")
        self.level.addItems(get_args(Level))
        self.level.setCurrentText(options.level)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        form = QFormLayout(self)
        for title, field in (
            ("Provider", self.provider),
            ("Threads", self.threads),
            ("Optimization level", self.level),
        ):
            field.setAccessibleName(title)
            form.addRow(title, field)
        form.addRow(self.buttons)

    def _submit(self) -> None:
        level = get_args(Level)[self.level.currentIndex()]
        self.submitted.emit(
            replace(
                self._options, provider=self.provider.currentText().strip(), threads=self.threads.value(), level=level
            )
        )
        self.accept()
