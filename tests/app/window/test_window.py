"""The real window, with its real worker, driven by mouse and keys."""

import shutil
import subprocess
import sys
import weakref
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from PySide6.QtCore import QEvent, QMimeData, QPoint, QPointF, QProcess, Qt, QTimer, QUrl
from PySide6.QtGui import QAction, QDropEvent, QHelpEvent
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog, QMenu, QMessageBox, QToolTip

from onnxscope.app.state.view import ThemeChoice
from onnxscope.app.window.panes.table import TABS
from onnxscope.app.window.settings import Settings
from onnxscope.resources import SAMPLES
from onnxscope.views.dialogs.inputs import InputsDialog
from onnxscope.views.dialogs.keys import KeyBinding, KeysDialog
from onnxscope.views.dialogs.pipeline import PipelineDialog
from onnxscope.views.style.theme import DARK, current_theme
from onnxscope.views.widgets.combo_box import ElidedComboBox
from support.models import make_model, noise, save_model, stack_of_blocks
from support.window import CNN, LEFT, Driver, ok_button


def test_from_the_welcome_page_to_the_plots(user, adapter):
    panes = user.panes
    actions = user.actions
    user.click_widget(user.window.welcome.job_buttons["Quantize"])
    assert "encoder_decoder.onnx" in user.window.windowTitle()
    assert "1×3×64×64 (default)" in user.window.status.facts.text()
    assert user.graph.figure.index.graph.tensors["encoder/2/conv.out"].shape == (1, 32, 32, 32)
    assert panes.diff.is_empty
    assert user.show(panes.kernels).is_empty

    user.press(actions.step)
    assert user.state.steps.current.info.name == "fold-constants"
    user.press(actions.step)
    assert "Dropout does nothing outside training" in [line.reason for line in panes.diff.table.records]
    user.press(actions.run_all)
    assert {row.step.verification.verdict for row in panes.passes.table.records[1:] if row.step} == {"passed"}
    user.press(actions.profile)

    assert {kernel.clock for kernel in panes.kernels.profile.kernels} == {"gpu"}
    assert "GPU timestamps" in user.show(panes.kernels).summary.text()
    assert user.message == ""
    assert user.window.width() == 1366
    assert user.window.height() == 768


def test_inputs_are_set_in_the_dialog(user, tmp_path):
    user.open(CNN).use_numpy()
    user.press(user.actions.profile)
    user.press(user.actions.inputs)
    dialog = user.window.findChild(InputsDialog)
    accept = ok_button(dialog)
    assert dialog.dims["batch"].placeholderText() == "1"
    user.qtbot.keyClicks(dialog.shapes["image"], "2x3x9x9")
    user.click_widget(accept)
    assert "takes batch×3×64×64" in dialog.banner.label.text()

    np.save(tmp_path / "three.npy", noise(3, 3, 64, 64))
    dialog.shapes["image"].clear()
    user.qtbot.keyClicks(dialog.values["image"], str(tmp_path / "three.npy"))
    user.click_widget(accept)
    assert user.show(user.panes.kernels).is_empty
    user.press(user.actions.run)
    assert [output.shape for output in user.panes.outputs.table.records] == [(3, 4, 64, 64), (3, 10)]


def test_open_by_dialog_and_by_drop_and_a_bad_file_loses_nothing(user, tmp_path, monkeypatch):
    path = shutil.copy(CNN, tmp_path / "mine.onnx")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    user.press(user.actions.open)
    user.press(user.actions.step)
    assert user.window.settings.recent == [path]

    def drop(file):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(file))])
        user.window.dropEvent(
            QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, LEFT, Qt.KeyboardModifier.NoModifier)
        )
        user.wait()

    (tmp_path / "empty.onnx").touch()
    drop(tmp_path / "empty.onnx")
    assert "the file is empty" in user.message
    assert user.state.steps.current.info.name == "fold-constants"
    drop(SAMPLES[1].path)
    assert "transformer_block" in user.window.windowTitle()
    assert len(user.state.steps) == 1
    assert user.message == ""


def test_passes_and_their_options_are_chosen_in_a_dialog(user):
    user.open(CNN).press(user.actions.run_all)
    user.actions.pass_options.trigger()
    dialog = user.window.findChild(PipelineDialog)
    accept = ok_button(dialog)
    names = [entry.choice.name for entry in user.state.pipeline.entries]
    dialog.switches[names.index("to-nhwc")].click()
    dialog.fields[names.index("convtranspose-to-matmul"), "min_channels"].setValue(99)
    user.qtbot.mouseClick(accept, LEFT)
    assert user.state.steps.current.info.name == "fuse-conv"
    user.press(user.actions.run_all)
    steps = {step.info.name: step.info for step in user.state.steps}
    assert "min_channels=99" in steps["convtranspose-to-matmul"].declined[0].reason
    assert steps["to-nhwc"].verification.verdict == "passed"
    assert steps["to-nhwc"].rewrites


def test_export_and_saved_outputs(user, tmp_path, monkeypatch):
    user.open(CNN).use_numpy()
    user.press(user.actions.run_all)
    for action, name in ((user.actions.export_step, "out.onnx"), (user.actions.save_outputs, "out.npz")):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, name=name: (str(tmp_path / name), ""))
        action.trigger()
        user.wait()
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}
    assert list(np.load(tmp_path / "out.npz")) == ["mask", "label"]


def test_a_fallback_shows_everywhere_and_names_stay_text(user, tmp_path, adapter):
    model = make_model("r = Relu(x) y = Det(r)", {"x": noise(2, 2)})
    name = model.graph.node[1].name = "<h1>big</h1>"
    panes = user.open(save_model(tmp_path, model)).panes
    user.press(user.actions.profile)
    user.click_row(user.show(panes.kernels).table, lambda row: row.name == name)
    assert user.badge(name).startswith("CPU")
    assert "On the CPU\tthere is no GPU kernel for Det" in user.details
    cell = panes.kernels.table.currentIndex().siblingAtColumn(1)
    assert cell.data() == name
    assert "<h1>" not in cell.data(Qt.ItemDataRole.ToolTipRole)


def test_the_engine_never_loads_into_the_windows_process():
    code = "import sys, onnxscope.app.window.launch; sys.exit(len({'wgpu', 'onnx', 'onnx_ir'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_action_has_its_own_shortcut(user):
    listings = ("Open &Recent", "Open &Sample")
    menus = [menu for menu in user.window.menuBar().findChildren(QMenu) if menu.title() not in listings]
    keys = [
        action.shortcut().toString()
        for menu in menus
        for action in menu.actions()
        if action.text() and not action.menu()
    ]
    assert len(keys) == len(user.window.action_by_id) > 20
    assert "" not in keys
    assert len(set(keys)) == len(keys)


def test_help_lists_every_key_and_a_title_tells_two_models_of_one_name_apart(user, tmp_path, monkeypatch):
    user.actions.keys.trigger()
    listed = user.window.findChild(KeysDialog).table.records
    assert len(listed) == len(user.window.action_by_id)
    assert KeyBinding("Passes", "Apply All", "F9") in listed
    user.actions.about.trigger()
    assert user.window.findChild(QMessageBox).text().startswith(f"onnxscope {version('onnxscope')}")

    started = []
    monkeypatch.setattr(QProcess, "startDetached", lambda *command: (started.extend(command), 0))
    user.actions.new_window.trigger()
    program, arguments = started
    assert "could not be started" in user.message
    assert "optimize" in subprocess.check_output([program, *arguments, "--help"], text=True)

    assert str(tmp_path)[-20:] in user.open(save_model(tmp_path, stack_of_blocks(1))).window.windowTitle()


def test_the_theme_and_the_docks_are_remembered(user, qtbot):
    user.open(CNN).actions.dark_theme.trigger()
    user.panes.inspector.parent().close()
    user.window.close()
    again = Driver(qtbot).open(CNN)
    try:
        assert current_theme() is DARK
        assert not again.panes.inspector.isVisible()
        assert again.panes.passes.isVisible()
    finally:
        again.window.close()


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbf%s", b"%s"], ids=["BOM", "no BOM"])
def test_settings_from_a_windows_editor_read_the_same(tmp_path, saved):
    (tmp_path / "settings").mkdir()
    lines = ["[General]", "auto_reload=false", "format_version=1", "recent=/模型/a b.onnx, /c.onnx", "theme=Dark", ""]
    (tmp_path / "settings" / "settings.ini").write_bytes(saved % "\r\n".join(lines).encode())
    settings = Settings()
    assert not settings.auto_reload
    assert settings.theme is ThemeChoice.DARK
    assert settings.recent == [Path("/模型/a b.onnx"), Path("/c.onnx")]


def test_an_image_is_given_in_the_dialog(user, tmp_path):
    Image.new("RGB", (5, 5), (200, 0, 100)).save(tmp_path / "p.png")
    user.open(save_model(tmp_path, make_model("y = Neg(x)", {"x": noise(1, 3, 4, 4)}))).use_numpy()
    user.press(user.actions.inputs)
    dialog = user.window.findChild(InputsDialog)
    for field, text in ((dialog.values["x"], tmp_path / "p.png"), (dialog.mean, "0, 0, 50"), (dialog.scale, 10)):
        user.qtbot.keyClicks(field, str(text))
    user.qtbot.keyClicks(dialog.channel_order, "B")
    user.click_widget(ok_button(dialog))
    user.press(user.actions.run)
    assert [(output.minimum, output.maximum) for output in user.panes.outputs.table.records] == [(-15, 0)]


def test_closing_frees_the_engine_and_leaves_nothing_to_act_on(user):
    user.answer("")
    user.open(CNN).use_numpy().press(user.actions.step)
    user.click("encoder/1/conv")
    user.keys("Ctrl+T", "Ctrl+Down")
    worker = user.engine.worker
    user.keys("Ctrl+W")
    user.qtbot.waitUntil(lambda: not worker.alive)
    assert user.window.windowTitle() == "onnxscope"
    assert user.window.status.facts.text() == ""
    assert user.window.welcome.isVisible()
    assert not user.panes.passes.isVisible()
    for action in user.window.findChildren(QAction):
        if action.isEnabled() and action.shortcut().toString() not in (
            "",
            "Ctrl+N",
            "Ctrl+O",
            "Ctrl+Shift+O",
            "Ctrl+Q",
        ):
            action.trigger()
    for dialog in user.window.findChildren(QDialog):
        dialog.reject()
    user.open(CNN).press(user.actions.step)
    assert user.view.isVisible()
    assert user.state.steps.current.info.name == "fold-constants"
    assert user.message == ""


def test_the_graph_before_is_freed_in_pieces(user, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxscope.app.window.disposal._RECORDS_FREED_AT_ONCE", 1)
    alive = weakref.WeakSet(user.open(CNN).state.steps.current.figure.index.graph.nodes)
    counts = [len(alive)]
    watch = QTimer(interval=0)
    watch.timeout.connect(lambda: counts.append(len(alive)))
    watch.start()
    user.open(save_model(tmp_path, stack_of_blocks(1)))
    qtbot.waitUntil(lambda: counts[-1] == 0, timeout=30_000)
    watch.stop()
    assert len(set(counts)) > counts[0] / 4 > 2


def test_a_drop_down_marks_a_cut_label_and_offers_it_whole(qtbot):
    box = ElidedComboBox("Baseline", 12)
    long = "Step 3, fuse-conv: on an adapter whose name is long"
    qtbot.addWidget(box)
    box.addItems(["Short", long])
    box.show()
    assert box.shown_option().currentText == "Short"
    box.setCurrentIndex(1)
    shown = box.shown_option().currentText
    assert shown[:6] == "Step 3"
    assert shown[-1] == "…"
    QApplication.sendEvent(box, QHelpEvent(QEvent.Type.ToolTip, QPoint(), QPoint()))
    assert long in QToolTip.text()
    QToolTip.hideText()
    box.setPlaceholderText("old.onnx")
    box.setCurrentIndex(-1)
    assert box.shown_option().currentText == "old.onnx"


def test_a_message_follows_a_change_of_theme(user):
    window = user.window
    for shown_in, then in ((ThemeChoice.DARK, ThemeChoice.LIGHT), (ThemeChoice.LIGHT, ThemeChoice.DARK)):
        window.controllers.theme.choose(shown_in)
        window.banner.show_message("A note")
        user.wait()
        window.controllers.theme.choose(then)
        user.wait()
        has_light_text = window.banner.label.palette().windowText().color().lightness() > 128
        assert has_light_text == (then is ThemeChoice.DARK)
    window.controllers.theme.choose(ThemeChoice.LIGHT)


def test_each_tab_has_its_panes_title_and_an_entry_in_the_view_menu(user):
    user.open(CNN)
    for spec in TABS:
        pane = user.window.panes.by_id[spec.id]
        user.window.action_by_id[f"show_{spec.id}"].trigger()
        assert pane.isVisible()
        assert pane.title == spec.title


def test_a_bug_in_a_pane_is_shown_and_the_window_goes_on(user, monkeypatch):
    user.open(CNN).use_numpy()
    with monkeypatch.context() as patch:
        patch.setattr(user.panes.outputs, "show_outputs", lambda *_: {}["missing"])
        user.press(user.actions.run)
    assert "Internal error, KeyError: 'missing'" in user.message
    user.press(user.actions.run)
    assert user.message == ""
    assert [output.name for output in user.panes.outputs.table.records] == ["mask", "label"]
