"""Undo, the question about unsaved measurements, and what is remembered for the next start."""

import numpy as np
import pytest
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QApplication, QMessageBox

from onnxscope.app.window.settings import Settings
from onnxscope.engine.profile.reports.capture import read_capture
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import MeasuringSettings
from onnxscope.views.dialogs.inputs import InputsDialog
from onnxscope.views.dialogs.measuring import MeasuringDialog
from support.models import make_model, noise, save_model
from support.window import CNN, ok_button


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, make_model("i = Identity(x) y = Relu(i)", {"x": noise(2)}))


def accept(user, dialog):
    ok_button(dialog).click()
    user.wait()


def set_values(user, path):
    user.actions.inputs.trigger()
    (dialog,) = (each for each in user.window.findChildren(InputsDialog) if each.isVisible())
    dialog.values["x"].setText(str(path))
    accept(user, dialog)


def trigger(user, *actions):
    for action in actions:
        assert action.isEnabled()
        action.trigger()
        user.wait()


def test_measurements_follow_the_inputs_values_and_the_inputs_are_remembered(user, model, tmp_path):
    state = user.state
    actions = user.actions
    user.open(model).use_numpy()
    trigger(user, actions.measuring_options)
    dialog = user.window.findChild(MeasuringDialog)
    dialog.controls["runs"].setValue(3)
    accept(user, dialog)
    assert Settings().measuring == MeasuringSettings(runs=3)
    trigger(user, actions.step, actions.profile)
    generated = state.results.profile
    assert len(generated.latency_ms.samples) == 3

    np.save(tmp_path / "x.npy", noise(2))
    set_values(user, tmp_path / "x.npy")
    assert state.results.profile is None
    assert not state.steps.current.info.verification.generated_inputs
    trigger(user, actions.profile, actions.undo)
    assert state.results.profile is generated
    trigger(user, actions.redo)
    assert state.results.profile not in (None, generated)
    np.save(tmp_path / "x.npy", noise(2) + 1)
    set_values(user, tmp_path / "x.npy")
    assert state.results.profile is None

    user.answer(tmp_path / "run.oxs")
    trigger(user, actions.save_capture)
    assert "leaves out 2 measurements of other pipelines or inputs" in user.message
    user.open(CNN)
    assert state.recipe.inputs == InputOptions()
    user.open(model)
    assert state.recipe.inputs.sources == (f"x={tmp_path / 'x.npy'}",)


def test_leaving_asks_about_unsaved_measurements(user, model, tmp_path):
    actions = user.actions
    user.open(model).use_numpy()
    user.state.set_measuring(MeasuringSettings(runs=1))
    trigger(user, actions.profile)
    profile = user.state.results.profile
    user.answer(CNN)
    for action in (actions.open, actions.reload, actions.close, actions.quit):
        trigger(user, action)
        user.reply("Cancel")
    QApplication.sendEvent(user.window.windowHandle(), QCloseEvent())
    user.answer("")
    user.reply("Save")  # but the file dialog is cancelled
    assert user.window.isVisible()
    assert user.state.results.profile is profile

    user.answer(tmp_path / "missing" / "run.oxs")
    trigger(user, actions.close)
    user.reply("Save")
    assert user.state.is_open
    user.answer(tmp_path / "run.oxs")
    trigger(user, actions.close)
    user.reply("Save")
    assert not user.state.is_open
    assert read_capture(tmp_path / "run.oxs").latest_profile.latency_ms == profile.latency_ms

    user.open(tmp_path / "run.oxs")
    trigger(user, actions.close)
    assert not any(box.isVisible() for box in user.window.findChildren(QMessageBox))
    assert not user.state.is_open


def test_the_measuring_dialog_has_a_control_for_every_option(qtbot):
    wanted = MeasuringSettings(warmup=0, runs=7, seconds=0.25, memory="pool", fallback=False, ranking_seconds=600)
    dialog = MeasuringDialog(wanted, None)
    qtbot.addWidget(dialog)
    submitted = []
    dialog.submitted.connect(submitted.append)
    ok = ok_button(dialog)
    ok.click()
    dialog.defaults.click()
    ok.click()
    for text, problem in (("", "“Time limit, s” takes a number"), ("0", "some time")):
        dialog.controls["seconds"].setText(text)
        ok.click()
        assert problem in dialog.banner.label.text()
    assert submitted == [wanted, MeasuringSettings()]


def test_damaged_settings_give_the_defaults(tmp_path):
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings" / "settings.ini").write_text('[General]\nmeasuring="{\\"runs\\":-1}"\ninputs=[1\n')
    assert Settings().measuring == MeasuringSettings()
    assert Settings().inputs_for(CNN) == InputOptions()
