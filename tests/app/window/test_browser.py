"""The browser in the window: its options, a profile, a saved console, and Cancel."""

from pathlib import Path

import pytest

from onnxscope.app.window.settings import Settings
from onnxscope.engine import RunOptions
from onnxscope.engine.records.measuring import MeasuringSettings
from onnxscope.views.dialogs.browser import BrowserDialog
from support.browser import browser_processes, of_type, printed_profile, still_running
from support.models import save_model
from support.providers import ISLAND
from support.window import LEFT, ok_button


def test_a_browser_is_set_up_profiled_and_cancelled(user, ort_web, tmp_path):
    user.open(save_model(tmp_path, ISLAND))
    user.actions.browser_options.trigger()
    dialog = user.window.findChild(BrowserDialog)
    user.qtbot.waitUntil(lambda: "was not found" in dialog.package.text(), timeout=120_000)
    assert dialog.install.isVisible()
    dialog.ort_web.setText(str(ort_web))
    dialog.ort_web.editingFinished.emit()
    user.qtbot.waitUntil(lambda: dialog.package.text().startswith("Version"), timeout=120_000)
    assert not dialog.install.isVisible()
    dialog.headless.setChecked(True)
    user.qtbot.mouseClick(ok_button(dialog), LEFT)
    assert user.window.toolbar.backends.currentText().startswith("Browser, headless: webgpu")
    assert Settings().browser_options == user.state.backends.options

    user.state.set_measuring(MeasuringSettings(runs=2, warmup=0))
    user.press(user.actions.profile)
    kernels = user.show(user.panes.kernels)
    assert {row.name: row.clock for row in kernels.rows} == {"a": "gpu", "b": "host", "c": "gpu", "y": "gpu"}
    assert "Loading took" in kernels.summary.text()
    assert user.badge("b").startswith("CPU")
    assert not browser_processes(user.engine.worker.pid)

    user.press(user.actions.profile, wait=False)
    worker = user.engine.worker.pid
    user.qtbot.waitUntil(lambda: bool(of_type(browser_processes(worker), "renderer")), timeout=120_000)
    processes = browser_processes(worker)
    folder = Path(processes[0].environ()["TMPDIR"])
    user.actions.cancel.trigger()
    user.qtbot.waitUntil(lambda: not folder.exists() and not still_running(processes), timeout=60_000)


def test_a_saved_console_is_filed_under_the_browser(user, tmp_path):
    user.open(save_model(tmp_path, ISLAND))
    user.answer(tmp_path / "console.log").write_text("\n".join(printed_profile({"a": 9, "b": 5, "c": 250, "y": 7})))
    user.actions.import_ort_profile.trigger()
    user.wait()
    assert user.window.toolbar.backends.currentText().startswith("Browser")
    assert user.badge("c").startswith("250")


@pytest.fixture
def remembered():
    options = RunOptions(backend="browser", provider="wasm", ort_web="my app é", headless=True)
    Settings().set_browser_options(options)
    return options


def test_the_options_are_remembered_but_not_selected(remembered, user):
    user.wait()
    assert remembered in user.state.backends.choices
    assert user.state.backends.options != remembered
