"""The dialog for ONNX Runtime's session options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QPlainTextEdit,
    QSpinBox,
    QWidget,
)

from onnxscope.engine.records.backends import Level, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.placement import CPU, ProviderInfo
from onnxscope.engine.text.providers import describe_provider_info, format_provider_options, parse_provider_options
from onnxscope.views.widgets.labels import plain_label


class RuntimeDialog(QDialog):
    """Edits the execution provider with its options, the intra-op threads and the graph optimization level."""

    submitted = Signal(object)  # RunOptions

    def __init__(self, options: RunOptions, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("ONNX Runtime")
        self.setMinimumWidth(480)
        self._options = options
        self._providers: dict[str, ProviderInfo] | None = None
        self.provider = QComboBox(editable=True)
        self.provider.addItem(options.provider)
        self.status = plain_label(muted=True)
        self.provider_options = QPlainTextEdit("\n".join(format_provider_options(options.provider_options)))
        self.provider_options.setPlaceholderText("One KEY=VALUE on each line")
        self.provider_options.setTabChangesFocus(True)
        self.provider_options.setMaximumHeight(5 * self.fontMetrics().height())
        self.threads = QSpinBox(maximum=4096, value=options.threads)
        self.threads.setSpecialValueText("ONNX Runtime's default")
        self.level = QComboBox()
        for level in get_args(Level):
            self.level.addItem(level, level)
        self.level.setCurrentIndex(self.level.findData(options.level))
        self.fallback = QCheckBox("Otherwise a node that the provider leaves is an error")
        self.fallback.setChecked(options.fallback)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        form = QFormLayout(self)
        for title, field in (
            ("Execution provider", self.provider),
            ("", self.status),
            ("Provider options", self.provider_options),
            ("Fall back to the CPU", self.fallback),
            ("Intra-op threads", self.threads),
            ("Optimization level", self.level),
        ):
            field.setAccessibleName(title)
            form.addRow(title, field)
        form.addRow(self.buttons)
        self.provider.currentTextChanged.connect(self._describe_provider)
        self._describe_provider()

    def show_providers(self, providers: Sequence[ProviderInfo]) -> None:
        """Offers the installed providers, which take a moment to find."""
        self._providers = {each.name: each for each in providers}
        typed = self.provider.currentText()
        self.provider.clear()
        self.provider.addItems(list(self._providers))
        self.provider.setCurrentText(typed)
        self._describe_provider()

    @property
    def _name(self) -> str:
        return self.provider.currentText().strip().lower()

    def _describe_provider(self) -> None:
        if self._providers is None:
            self.status.setText("Looking for the installed providers…")
        elif self._name in self._providers:
            self.status.setText(describe_provider_info(self._providers[self._name]))
        else:
            self.status.setText("It is not installed." if self._providers else "ONNX Runtime is not installed.")
        self.provider_options.setEnabled(self._name != CPU)
        self.fallback.setEnabled(self._name != CPU)

    def _submit(self) -> None:
        is_cpu = self._name == CPU
        lines = filter(str.strip, self.provider_options.toPlainText().splitlines())
        try:
            provider_options = () if is_cpu else parse_provider_options(lines)
        except UsageError as error:
            self.status.setText(str(error))
            return
        self.submitted.emit(
            replace(
                self._options,
                provider=self._name,
                provider_options=provider_options,
                fallback=is_cpu or self.fallback.isChecked(),
                threads=self.threads.value(),
                level=self.level.currentData(),
            )
        )
        self.accept()
