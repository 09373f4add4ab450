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


class SessionOptionsDialog(QDialog):
    """Edits the execution provider with its options, the intra-op threads and the graph optimization level."""

    cpu_provider = CPU  # which has no options, and nothing to fall back to

    submitted = Signal(object)  # RunOptions

    def __init__(self, title: str, options: RunOptions, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setMinimumWidth(480)
        self._options = options
        self.provider = QComboBox()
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
        self._form = QFormLayout(self)
        self._form.addRow(self.buttons)
        self.add_rows(
            ("Execution provider", self.provider),
            ("", self.status),
            ("Provider options", self.provider_options),
            ("Fall back to the CPU", self.fallback),
            ("Intra-op threads", self.threads),
            ("Optimization level", self.level),
        )
        self.provider.currentTextChanged.connect(self.show_provider)

    def add_rows(self, *rows: tuple[str, QWidget]) -> None:
        """Adds titled fields, above the buttons."""
        for title, field in rows:
            field.setAccessibleName(title)
            self._form.insertRow(self._form.rowCount() - 1, title, field)

    def describe_provider(self, name: str) -> str:
        raise NotImplementedError

    def show_provider(self) -> None:
        self.status.setText(self.describe_provider(self._name))
        self.provider_options.setEnabled(self._name != self.cpu_provider)
        self.fallback.setEnabled(self._name != self.cpu_provider)

    def chosen_options(self) -> RunOptions:
        is_cpu = self._name == self.cpu_provider
        lines = filter(str.strip, self.provider_options.toPlainText().splitlines())
        return replace(
            self._options,
            provider=self._name,
            provider_options=() if is_cpu else parse_provider_options(lines),
            fallback=is_cpu or self.fallback.isChecked(),
            threads=self.threads.value(),
            level=self.level.currentData(),
        )

    @property
    def _name(self) -> str:
        return self.provider.currentText().strip().lower()

    def _submit(self) -> None:
        try:
            options = self.chosen_options()
        except UsageError as error:
            self.status.setText(str(error))
            return
        self.submitted.emit(options)
        self.accept()


class RuntimeDialog(SessionOptionsDialog):
    """The session's options on the ONNX Runtime that is installed, with its providers."""

    def __init__(self, options: RunOptions, parent: QWidget) -> None:
        super().__init__("ONNX Runtime", options, parent)
        self._providers: dict[str, ProviderInfo] | None = None
        self.provider.setEditable(True)
        self.provider.addItem(options.provider)
        self.show_provider()

    def show_providers(self, providers: Sequence[ProviderInfo]) -> None:
        """Offers the installed providers, which take a moment to find."""
        self._providers = {each.name: each for each in providers}
        typed = self.provider.currentText()
        self.provider.clear()
        self.provider.addItems(list(self._providers))
        self.provider.setCurrentText(typed)
        self.show_provider()

    def describe_provider(self, name: str) -> str:
        if self._providers is None:
            return "Looking for the installed providers…"
        if name in self._providers:
            return describe_provider_info(self._providers[name])
        return "It is not installed." if self._providers else "ONNX Runtime is not installed."
