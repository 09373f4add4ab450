"""Files that the first release wrote still open: a capture, an export for the engine, and the window's settings."""

import json
import shutil
import zipfile
from collections.abc import Mapping

import onnx
import pytest
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QDockWidget

from onnxscope.engine import Document, RunOptions
from released.pins import DATA, field_of
from released.private import opened_window, read_capture
from support.models import assert_same, noise, on_onnxruntime

CAPTURE = DATA / "format1.oxs"
EXPORT = DATA / "engine_target.onnx"


def stored_capture():
    with zipfile.ZipFile(CAPTURE) as archive:
        return json.loads(archive.read("capture.json"))


def assert_holds(read, stored, path):
    """Checks that every value of the stored JSON is in the records, which may hold more."""
    if isinstance(stored, dict):
        if isinstance(read, Mapping):
            read = {str(key): value for key, value in read.items()}
        for name, value in stored.items():
            assert_holds(field_of(read, name), value, f"{path}.{name}")
    elif isinstance(stored, list):
        assert len(read) == len(stored), path
        for index, value in enumerate(stored):
            assert_holds(read[index], value, f"{path}[{index}]")
    elif isinstance(read, float) and isinstance(stored, str):
        assert str(read) == stored, path  # JSON has no number for an infinite error.
    else:
        assert read == stored, path


def test_a_capture_is_read_whole():
    stored = stored_capture()
    assert stored.pop("format_version") == 1
    assert_holds(read_capture(CAPTURE), stored, "capture")


def test_profile_shows_a_capture(quick):
    stored = [profile for step in stored_capture()["steps"] for profile in step["profiles"]][-1]
    shown = quick.json("profile", CAPTURE)
    assert shown["latency_ms"]["median"] == stored["latency_ms"]["median"]
    assert [each["time_ms"] for each in shown["kernels"]] == [each["time_ms"] for each in stored["kernels"]]
    assert "Latency" in quick("profile", CAPTURE).stdout


def test_compare_takes_a_capture(quick):
    result = quick.json("compare", CAPTURE, CAPTURE, "--max-increase", "memory=0%")
    assert result["verdict"] == "passed"
    assert not result["regression"]


@pytest.mark.parametrize("backend", ["numpy", "wgpu"])
def test_an_export_for_the_engine_still_runs(adapter, backend):
    inputs = {"image": noise(1, 4, 6, 6), "tokens": noise(1, 2, 4, 8), "rows": noise(4, 8)}
    document = Document(EXPORT)
    document.set_inputs(arrays=inputs)
    outputs = document.run(RunOptions(backend=backend, fallback=backend == "numpy"))
    assert_same(list(outputs.values()), on_onnxruntime(onnx.load(EXPORT), inputs), tolerance=1e-3)


@pytest.fixture
def remembered(qtbot, tmp_path, monkeypatch):
    """The window, started on a copy of the stored settings."""
    folder = tmp_path / "released settings"
    folder.mkdir()
    shutil.copy(DATA / "settings.ini", folder)
    monkeypatch.setenv("ONNXSCOPE_CONFIG_DIR", str(folder))
    palette = QApplication.palette()
    with opened_window(qtbot) as opened:
        yield opened
    QApplication.setPalette(palette)


def test_the_window_takes_up_its_settings_and_opens_a_capture(remembered, models):
    window, open_file = remembered
    actions = {action.text().replace("&", ""): action for action in window.findChildren(QAction)}
    assert window.size() == QSize(780, 610)
    assert QApplication.palette().window().color().lightness() < 128
    assert actions["Dark"].isChecked()
    assert not actions["Reload When the File Changes"].isChecked()
    recent = [action.text().replace("\\", "/") for action in actions["Open Recent"].menu().actions()]
    assert recent[:2] == ["/models/second, with a comma.onnx", "/models/first.onnx"]

    open_file(models / "layers.onnx")
    docks = {dock.windowTitle(): dock for dock in window.findChildren(QDockWidget)}
    assert window.dockWidgetArea(docks["Passes"]) == Qt.DockWidgetArea.RightDockWidgetArea
    assert docks["Passes"].isVisible()
    assert not docks["Inspector"].isVisible()
    assert window.dockWidgetArea(docks["Results"]) == Qt.DockWidgetArea.TopDockWidgetArea

    open_file(CAPTURE)
    assert docks["Results"].isVisible()
