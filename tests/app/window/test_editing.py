"""Every edit, made in the window with mouse and keys."""

import json

import numpy as np
import onnx
from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QApplication, QDialog, QLineEdit

from onnxscope.views.dialogs.edit_dialog import EditDialog
from onnxscope.views.dialogs.inputs import InputsDialog
from onnxscope.views.dialogs.pipeline import PipelineDialog
from onnxscope.views.selection import Selection
from support.edits import shapes_of
from support.models import assert_same, ints, make_model, noise, on_onnxruntime, save_model
from support.window import CONTROL, LEFT, ok_button

IMAGE = Selection("image", role="input")
WEIGHTS = {"w": noise(4, 3, 3, 3), "rows": ints(1, 144), "head": noise(144, 5), "bias": noise(5)}


def classifier():
    """Exported at a batch of 1, which its Reshape has baked in."""
    body = """
        conv = Conv(image, w) act = LeakyRelu<alpha=0.1>(conv) copy = Identity(act) flat = Reshape(copy, rows)
        logits = Gemm(flat, head, bias) y = Softmax(logits)
    """
    return make_model(body, {"image": noise(1, 3, 8, 8)}, WEIGHTS)


def output(name):
    return Selection(name, role="output")


def reactivate(user):
    user.wait()
    (dialog_of(user, QDialog) or user.window).activateWindow()
    user.qtbot.waitUntil(lambda: QApplication.activeWindow() is (dialog_of(user, QDialog) or user.window))


def dialog_of(user, kind=EditDialog):
    return next((each for each in user.window.findChildren(kind) if each.isVisible()), None)


def choose(user, widget, point, text):
    user.choose_from_menu(widget, point, text)
    reactivate(user)


def on_graph(user, what, text):
    choose(user, user.view, user.point_at(what), text)


def inspector_row(user, text):
    details = user.panes.inspector.details
    item = details.findItems(text, Qt.MatchFlag.MatchExactly | Qt.MatchFlag.MatchRecursive)[-1]
    details.scrollToItem(item)
    return details.viewport(), details.visualItemRect(item).center()


def chord(user, letter):
    user.keys("Ctrl+K", letter)
    reactivate(user)


def fill(user, **texts):
    """Types into the dialog's fields, and clicks OK."""
    dialog = dialog_of(user)
    for key, text in texts.items():
        widget = dialog.widgets[key]
        if text is True:
            user.qtbot.keyClick(widget, Qt.Key.Key_Space)
            continue
        user.qtbot.keyClick(widget, Qt.Key.Key_A, CONTROL)
        for number, line in enumerate(text.split("\n")):
            if number:
                user.qtbot.keyClick(widget, Qt.Key.Key_Return)
            user.qtbot.keyClicks(widget, line)
    if popup := QApplication.activePopupWidget():
        user.qtbot.keyClick(popup, Qt.Key.Key_Escape)
    confirm(user, dialog)


def pick(user, key, label):
    """Chooses in a drop-down with the arrow keys."""
    box = dialog_of(user).widgets[key]
    user.qtbot.keyClick(box, Qt.Key.Key_Home)
    for _ in range(box.findText(label, Qt.MatchFlag.MatchStartsWith)):
        user.qtbot.keyClick(box, Qt.Key.Key_Down)


def confirm(user, dialog):
    user.qtbot.mouseClick(ok_button(dialog), LEFT)
    reactivate(user)


def last_step(user):
    info = user.state.steps.current.info
    return info.name, info.verification.verdict


def graph_of(user):
    return user.state.steps.current.figure.index.graph


def export(user, path):
    user.answer(path)
    user.keys("Ctrl+E")
    assert user.message.startswith("Wrote"), user.message
    return onnx.load(path)


class X11LineEdit(QLineEdit):
    """Claims Ctrl+E for moving to the line's end, which Qt does only on X11."""

    def event(self, event):
        if event.type() == QEvent.Type.ShortcutOverride and event.key() == Qt.Key.Key_E:
            event.accept()
            return True
        return super().event(event)


def test_the_export_shortcut_works_from_a_text_field(user, tmp_path):
    user.open(save_model(tmp_path, classifier()))
    field = X11LineEdit(user.window)
    field.show()
    field.setFocus()
    assert user.window.focusWidget() is field
    assert export(user, tmp_path / "out.onnx").graph.node


def test_nodes_and_tensors_are_edited_and_a_refusal_changes_nothing(user, tmp_path):
    source = save_model(tmp_path, classifier())
    stored = source.read_bytes()
    user.open(source).use_numpy().click("act")

    user.keys("F2")
    reactivate(user)
    fill(user, new="conv")
    assert "conv" in dialog_of(user).banner.label.text()
    assert len(user.state.steps) == 1
    assert not user.actions.undo.isEnabled()
    fill(user, new="<b>a,b</b>")
    assert last_step(user) == ("rename", "passed")
    assert user.selection.name == "<b>a,b</b>"
    assert user.panes.passes.table.records[1].subject == "<b>a,b</b>"

    viewport, point = inspector_row(user, "alpha")
    user.qtbot.mouseClick(viewport, LEFT, pos=point)
    user.qtbot.mouseDClick(viewport, LEFT, pos=point)
    reactivate(user)
    assert dialog_of(user).widgets["value"].text() == "0.1"
    fill(user, value="0.5")
    assert last_step(user) == ("set-attribute", "changed")
    assert user.state.steps.current.info.diff.changed == ("<b>a,b</b>",)
    assert "alpha\t0.5" in user.details

    user.click("flat")
    user.keys("Del")
    assert "remove is refused" in user.message
    assert user.state.steps.number == 2
    user.click("copy")
    user.keys("Del")
    assert last_step(user) == ("remove", "passed")
    user.keys("Ctrl+Z")
    assert "copy" in user.shown()
    user.keys("Ctrl+Shift+Z")
    assert "copy" not in user.shown()

    user.click("flat")
    choose(user, *inspector_row(user, "act"), "Rewire This Input")
    fill(user, tensor="conv")
    assert last_step(user) == ("rewire", "changed")
    user.keys("Ctrl+Z")

    np.save(user.answer(tmp_path / "bias.npy"), 3 * WEIGHTS["bias"])
    user.click("logits")
    choose(user, *inspector_row(user, "bias"), "Replace the Weight")
    fill(user, file=str(tmp_path / "bias.npy"))
    assert last_step(user) == ("set-weight", "changed")

    on_graph(user, "logits", "Insert a Node After")
    fill(user, op="Clip", inputs="-2\n2", name="limit")
    assert last_step(user) == ("insert", "changed")
    on_graph(user, "conv", "Make the Result an Output")
    assert graph_of(user).outputs == ("y", "conv")
    on_graph(user, output("y"), "Rename")
    fill(user, new="scores")
    chord(user, "C")
    fill(user, outputs="conv\nscores")
    assert last_step(user) == ("cut", "passed")
    chord(user, "M")
    fill(user, key="task", value="a, b")
    chord(user, "X")
    fill(user)
    user.state.select(None)
    user.wait()
    assert "task\ta, b" in user.details

    edited = export(user, tmp_path / "edited.onnx")
    assert {each.key: each.value for each in edited.metadata_props}["task"] == "a, b"
    assert "edited.onnx.data" in user.message
    assert "An edit changed its results" in user.message
    body = """
        conv = Conv(image, w) a = LeakyRelu<alpha=0.5>(conv) f = Reshape(a, rows) g = Gemm(f, head, bias)
        c = Clip(g, low, high) y = Softmax(c)
    """
    inputs = {"image": noise(1, 3, 8, 8)}
    weights = WEIGHTS | {"bias": 3 * WEIGHTS["bias"], "low": np.float32(-2), "high": np.float32(2)}
    assert_same(on_onnxruntime(edited, inputs), on_onnxruntime(make_model(body, inputs, weights, "conv, y"), inputs))

    user.click(output("conv"))
    user.keys("Del")
    assert graph_of(user).outputs == ("scores",)
    on_graph(user, "limit", "End the Model Here")
    assert "y" not in user.shown()
    user.click("flat")
    choose(user, *inspector_row(user, "act"), "Start the Model Here")
    fill(user)
    assert last_step(user) == ("cut", "passed")
    assert [(each.name, each.shape) for each in user.state.inputs] == [("act", (1, 4, 6, 6))]
    assert source.read_bytes() == stored

    user.keys("Ctrl+W")
    user.reply("Cancel")
    assert user.state.pipeline.unsaved_edits == 3


def test_inputs_are_edited_and_edits_survive_passes_reloading_and_a_recipe(user, tmp_path):
    source = save_model(tmp_path, classifier())
    user.open(source).use_numpy()
    table = user.panes.passes.table

    on_graph(user, IMAGE, "Make the Batch Dynamic")
    fill(user)
    assert last_step(user) == ("dynamic-batch", "passed")
    assert "equals 3 single runs" in user.state.steps.current.info.verification.note
    user.keys("Ctrl+R", "Ctrl+I")
    reactivate(user)
    user.qtbot.keyClicks(dialog_of(user, InputsDialog).dims["batch"], "4")
    confirm(user, dialog_of(user, InputsDialog))
    assert user.state.results.outputs is None
    user.keys("Ctrl+R")
    assert user.state.results.outputs[0].shape == (4, 5)
    assert "4×3×8×8" in user.window.status.facts.text()
    user.keys("Ctrl+Z")
    assert user.state.inputs[0].shape == (1, 3, 8, 8)

    on_graph(user, IMAGE, "Fold Image Preprocessing")
    pick(user, "layout", "Channels last")
    fill(user, swap_channels=True, mean="1, 2", scale="64")
    assert "one for each of the 3 channels" in dialog_of(user).banner.label.text()
    fill(user, mean="120, 110, 100")
    assert last_step(user) == ("fold-preprocessing", "passed")
    assert [(each.dtype, each.shape) for each in user.state.inputs] == [("uint8", (1, 8, 8, 3))]

    on_graph(user, IMAGE, "Set an Input's Shape")
    assert dialog_of(user).widgets["shape"].text() == "batch, 8, 8, 3"
    fill(user, shape="n, 8, 8, 3")
    chord(user, "D")
    fill(user, value="images")
    on_graph(user, IMAGE, "Change a Type")
    pick(user, "dtype", "int32")
    fill(user)
    on_graph(user, output("y"), "Change a Type")
    pick(user, "dtype", "float16")
    fill(user)
    assert last_step(user) == ("set-output-type", "changed")
    table.setFocus()
    user.click_row(table, lambda row: row.name == "set-input-type")
    user.keys("Del")
    assert "set-input-type" not in [step.info.name for step in user.state.steps]

    # After the passes comes one more edit. It is made again when a pass before it is switched off.
    user.keys("F9")
    user.click(output("y"))
    user.keys("F2")
    reactivate(user)
    fill(user, new="p")
    user.click_row(table, lambda row: row.name == "clean-up", column=0)
    assert last_step(user) == ("rename", "passed")
    assert "copy" in user.shown()
    user.keys("Ctrl+P")
    reactivate(user)
    user.qtbot.mouseClick(dialog_of(user, PipelineDialog).defaults, LEFT)
    confirm(user, dialog_of(user, PipelineDialog))
    assert len(user.state.pipeline.edits) == 6
    assert "copy" not in user.shown()
    choose(user, table.viewport(), user.cell(table, lambda row: row.name == "rename"), "Options")
    fill(user, new="scores")
    user.keys("Ctrl+L")
    assert graph_of(user).outputs == ("scores",)

    recipe = user.answer(tmp_path / "steps.json")
    chord(user, "V")
    assert json.loads(recipe.read_text())["steps"][0]["name"] == "dynamic-batch"
    user.open(save_model(tmp_path, make_model("z = Relu(x)", {"x": noise(2, 3)}, outputs="z"), "other.onnx"))
    assert user.state.pipeline.edits == ()
    chord(user, "Y")
    assert "Step 1 of the recipe, dynamic-batch, no longer applies" in user.message
    assert user.state.pipeline.edits == ()

    user.open(save_model(tmp_path, classifier(), "next.onnx"))
    chord(user, "Y")
    assert last_step(user) == ("rename", "passed")
    edited = export(user, tmp_path / "edited.onnx")
    assert shapes_of(edited.graph.input) == {"image": ("images", 8, 8, 3)}
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    tensors = ((pixels[..., ::-1] - (120, 110, 100)) / 64).transpose(0, 3, 1, 2).astype(np.float32)
    singles = [on_onnxruntime(classifier(), {"image": each[None]})[0] for each in tensors]
    assert_same(on_onnxruntime(edited, {"image": pixels}), [np.concatenate(singles).astype(np.float16)])

    capture = user.answer(tmp_path / "steps.oxs")
    user.keys("Ctrl+S")
    user.open(capture).click_row(table, lambda row: row.subject == "scores")
    assert last_step(user) == ("rename", "passed")
    assert not user.actions.cut_model.isEnabled()
