"""The dialog for the browser backend's options."""

from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QFileDialog, QHBoxLayout, QLineEdit, QPushButton, QWidget

from onnxscope.engine.records.backends import WEB_PROVIDERS, RunOptions
from onnxscope.views.dialogs.runtime import SessionOptionsDialog
from onnxscope.views.widgets.labels import plain_label

_PROVIDER_SUMMARIES = {
    "webgpu": "On the GPU, with each kernel's time. Nodes that it lacks fall back to WASM.",
    "wasm": "On the CPU, in WebAssembly.",
    "webnn": "Through the system's ML API, where the browser has it. It times no single node.",
}


class BrowserDialog(SessionOptionsDialog):
    """Edits the session's options, which onnxruntime-web runs, and in which browser."""

    cpu_provider = "wasm"

    folder_changed = Signal()
    install_requested = Signal()

    def __init__(self, options: RunOptions, parent: QWidget) -> None:
        super().__init__("Browser", options, parent)
        self.provider.addItems(WEB_PROVIDERS)
        self.provider.setCurrentText(options.provider)
        self.headless = QCheckBox("Start Chromium, Chrome or Edge, and not the default browser")
        self.headless.setChecked(options.headless)
        self.ort_web = QLineEdit(options.ort_web or "")
        self.ort_web.setPlaceholderText("The nearest node_modules")
        self.ort_web.setAccessibleName("Folder of onnxruntime-web")
        self.ort_web.editingFinished.connect(self.folder_changed)
        self.package = plain_label(muted=True)
        self.install = QPushButton("Install a Copy with npm", autoDefault=False)
        self.install.setToolTip("Downloads onnxruntime-web, about 150 MB, into onnxscope's cache")
        self.install.clicked.connect(self.install_requested)
        self.add_rows(
            ("Headless", self.headless), ("onnxruntime-web", self._folder_row()), ("", self.package), ("", self.install)
        )
        self.show_package("Looking for it…")

    @property
    def folder(self) -> str | None:
        return self.ort_web.text().strip() or None

    def show_package(self, description: str, can_install: bool = False) -> None:
        """Says which onnxruntime-web would run, or why none would."""
        self.package.setText(description)
        self.install.setVisible(can_install)
        self.resize(self.width(), self.heightForWidth(self.width()))

    def describe_provider(self, name: str) -> str:
        return _PROVIDER_SUMMARIES.get(name, "")

    def chosen_options(self) -> RunOptions:
        return replace(super().chosen_options(), headless=self.headless.isChecked(), ort_web=self.folder)

    def _folder_row(self) -> QWidget:
        browse = QPushButton("Browse…", autoDefault=False)
        browse.clicked.connect(self._browse)
        row = QWidget()
        layout = QHBoxLayout(row)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.ort_web)
        layout.addWidget(browse)
        return row

    def _browse(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "The folder of onnxruntime-web", self.folder or ""):
            self.ort_web.setText(chosen)
            self.folder_changed.emit()
