"""Lost accuracy and ONNX Runtime, in the window."""

from onnxscope.engine import Document
from onnxscope.views.dialogs.runtime import RuntimeDialog
from onnxscope.views.style.colours import HEAT
from support.models import floats, make_model, noise, profile_with_onnxruntime, save_model
from support.window import LEFT, ok_button

X = {"x": noise(4, 32)}


def test_an_overflow_is_found_and_kept_in_float32_with_one_click(user, tmp_path):
    body = "b = Mul(x, big) s = Mul(b, b) r = ReduceMean<axes=[1]>(s) q = Sqrt(r) y = Div(b, q)"
    old = save_model(tmp_path, make_model(body, X, {"big": floats(2000)}), "old.onnx")
    document = Document(old)
    document.apply("to-float16")
    document.export(tmp_path / "half.onnx", verify=False)
    pane = user.open(tmp_path / "half.onnx").use_numpy().panes.accuracy
    user.answer(old)
    user.keys("Ctrl+Shift+F")
    assert pane.isVisible()
    assert "generated" in pane.result.summary.text()
    assert user.colour("b") == HEAT[2]
    assert user.colour("s") == HEAT[4]
    assert list(pane.curve.yData > -2) == [False, *[True] * 4]
    user.click_row(pane.table, lambda row: row is pane.table.records[0])
    assert user.selection.name == "s"
    assert pane.table.records[0].cause == "overflow"

    user.click_widget(pane.apply)
    step = user.state.steps.current.info
    assert user.state.recipe.path == old
    assert step.name == "to-float16"
    assert step.verification.verdict == "passed"
    user.qtbot.keyClicks(user.show(pane).tolerance, "1e-9")
    user.click_widget(pane.against_original)
    assert pane.diagnosis.verdict == "failed"
    assert pane.apply.isEnabled()

    user.open(save_model(tmp_path, make_model("y = Relu(x)", X), "other.onnx"))
    assert "to-float16" not in [choice.name for choice in user.state.pipeline.passes]


def test_onnxruntime_is_profiled_and_its_profile_imported(user, tmp_path):
    path = save_model(tmp_path, make_model("m = MatMul(x, w) y = Add(m, b)", X, {"w": noise(32, 8), "b": noise(8)}))
    user.open(path).answer(profile_with_onnxruntime(path, X))
    user.keys("Ctrl+Alt+I")
    assert [(row.op, row.nodes) for row in user.show(user.panes.kernels).rows] == [("Gemm", ("m", "y"))]
    assert user.badge("m")[-1] == "s"
    assert "imported" in user.window.status.facts.text()

    user.keys("Ctrl+Alt+O")
    dialog = user.window.findChild(RuntimeDialog)
    user.qtbot.keyClicks(dialog.level, "n")
    user.qtbot.mouseClick(ok_button(dialog), LEFT)
    user.press(user.actions.profile)
    assert [row.op for row in user.show(user.panes.kernels).rows] == ["MatMul", "Add"]
    assert "Not measured alike" in user.show(user.panes.compare).result.summary.text()
    assert "File size" not in user.panes.compare.result.summary.text()
