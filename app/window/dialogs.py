"""The commands that ask the user something first."""

import re
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QWidget

from onnxscope.app.window.session import Session
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.workbench import Workbench
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import ReportFormat
from onnxscope.views.dialogs.inputs import InputsDialog
from onnxscope.views.dialogs.pipeline import PipelineDialog
from onnxscope.views.dialogs.runtime import RuntimeDialog

_MODEL_NAMES = "*.onnx *.ONNX *.onnxtxt *.onnxtext *.onnxjson *.textproto *.txtpb *.prototxt *.pbtxt"
_MODELS = f"ONNX models ({_MODEL_NAMES});;All files (*)"
_CAPTURES = "Captures (*.oxs)"
_EXPORTS: dict[str, ReportFormat] = {
    "Report (*.html)": "html",
    "Chrome trace for Perfetto (*.json)": "trace",
    "Kernels (*.csv)": "csv",
    "All records (*.json)": "json",
}
_STANDARD, _FOR_ENGINE = "Standard ONNX (*.onnx)", "ONNX with the fused nodes as functions (*.onnx)"


class Dialogs:
    def __init__(self, window: QWidget, session: Session, bench: Workbench, settings: Settings) -> None:
        self._window, self._session, self._bench, self._settings = window, session, bench, settings

    def open(self) -> None:
        self._choose_file(
            "Open a model or a capture", f"Models and captures ({_MODEL_NAMES} *.oxs);;{_MODELS}", self._session.open
        )

    def add_capture(self) -> None:
        self._choose_file("Compare with a capture", _CAPTURES, self._bench.comparer.add_capture)

    def run_against(self) -> None:
        self._choose_file("Run in turns with a baseline model", _MODELS, self._bench.comparer.run_against)

    def diagnose(self) -> None:
        self._choose_file(
            "Choose the reference", f"Models and outputs ({_MODEL_NAMES} *.npz);;{_MODELS}", self._bench.diagnose
        )

    def import_ort(self, before: Callable[[], None]) -> None:
        def use(path: Path) -> None:
            before()
            self._bench.tasks.import_ort(path)

        self._choose_file("Import a profile of ONNX Runtime's", "Profiles (*.json);;All files (*)", use)

    def edit_runtime(self, options: RunOptions, use: Callable[[RunOptions], None]) -> None:
        dialog = RuntimeDialog(options, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(use)
        dialog.open()

    def save_capture(self) -> None:
        if path := self._choose_target("Save a capture", "oxs", _CAPTURES)[0]:
            self._bench.tasks.save_capture(path)

    def export_profile(self) -> None:
        path, kind = self._choose_target("Export the profile", "html", *_EXPORTS)
        if path:
            # A typed suffix goes before the chosen filter, but two kinds are JSON.
            fitting = [each for name, each in _EXPORTS.items() if f"*{path.suffix.lower()})" in name]
            chosen = _EXPORTS.get(kind, "html")
            self._bench.tasks.export_profile(chosen if chosen in fitting or not fitting else fitting[0], path)

    def compare_with(self) -> None:
        self._choose_file("Compare with a model", _MODELS, self._bench.tasks.compare_with)

    def edit_inputs(self) -> None:
        session = self._session
        assert session.model is not None
        dialog = InputsDialog(session.model.inputs, session.inputs, session.recipe.inputs, self._window)
        dialog.submitted.connect(lambda options: session.set_inputs(options, dialog.accept, dialog.show_error))
        # Not while a job may still report to it.
        dialog.accepted.connect(dialog.deleteLater)
        dialog.open()

    def edit_pipeline(self, name: str | None = None) -> None:
        dialog = PipelineDialog(self._session.catalog, self._session.entries, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(self._session.set_entries)
        dialog.open()
        if name is not None:
            dialog.go_to(name)

    def export(self) -> None:
        path, kind = self._choose_target("Export this step", "optimized.onnx", _STANDARD, _FOR_ENGINE)
        if path:
            self._bench.tasks.export(path, "engine" if kind == _FOR_ENGINE else "standard")

    def export_picture(self) -> None:
        if path := self._choose_target("Export the graph", "svg", "SVG (*.svg)", "PNG (*.png)")[0]:
            self._bench.export_picture(path)

    def save_outputs(self) -> None:
        if path := self._choose_target("Save the outputs", "outputs.npz", "NumPy archives (*.npz)")[0]:
            self._bench.tasks.run(path)

    def save_tensor(self) -> None:
        if query := self._bench.inspection.query:
            ending = re.sub(r"[^\w.-]+", "_", query.name).strip("_.")[-80:]
            if path := self._choose_target("Save the tensor", f"{ending}.npy", "NumPy arrays (*.npy)")[0]:
                self._bench.inspection.save_tensor(path)

    def cut(self) -> None:
        selection, index = self._bench.selection, self._session.step.figure.index
        if selection and (path := self._choose_target("Cut the selection out", "cut.onnx", _STANDARD)[0]):
            self._bench.tasks.cut(sorted({index.outermost(name) for name in selection.members}), path)

    def _choose_file(self, title: str, kinds: str, use: Callable[[Path], None]) -> None:
        folder = str(self._settings.recent[0].parent) if self._settings.recent else ""
        if chosen := QFileDialog.getOpenFileName(self._window, title, folder, kinds)[0]:
            use(Path(chosen))

    def _choose_target(self, title: str, ending: str, *kinds: str) -> tuple[Path | None, str]:
        source = self._session.recipe.path
        suggestion = str(source.with_name(f"{source.stem}.{ending}"))
        chosen, kind = QFileDialog.getSaveFileName(self._window, title, suggestion, ";;".join(kinds))
        if not chosen:
            return None, kind
        # Qt's own dialog adds no suffix. An added one must not lead onto a file that the user was not asked about.
        completed = Path(chosen + (kind or kinds[0]).rpartition("*")[2].rstrip(")"))
        return (Path(chosen) if Path(chosen).suffix or completed.exists() else completed), kind
