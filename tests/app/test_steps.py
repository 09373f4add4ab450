"""The pass list, the view of before and after, and reloading."""

import onnx
from PySide6.QtCore import QPoint, Qt

from onnxscope.views.dialogs.pipeline import PipelineDialog
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, HEAT, RED
from support.models import make_model, noise, save_model, with_bodies
from support.window import CNN, LEFT


def named(name):
    return lambda row: row.name == name


def test_passes_are_toggled_reordered_hidden_and_measured(user):
    table, session = user.open(CNN).use_numpy().bench.passes.table, user.session
    user.click_row(table, named("fold-bn"))
    user.click_row(table, named("fold-pad"), column=0)
    assert "fold-pad" not in [choice.name for choice in session.pipeline]
    assert session.step.info.name == "recognize-activations"
    user.keys("Space")
    user.drag(table.viewport(), user.cell(table, named("clean-up")), user.cell(table, named("inline-functions")))
    assert (session.pipeline[0].name, len(session.steps)) == ("clean-up", 1)
    user.keys("Shift+Down", "Shift+Down", "Return")
    assert [step.info.name for step in session.steps[1:]] == ["inline-functions", "fold-constants", "clean-up"]

    user.press(user.commands.hide_unchanged)
    assert [row.name for row in table.records if row.step] == ["original", "fold-constants", "clean-up"]
    assert "fold-pad" in [row.name for row in table.records]
    user.press(user.commands.gains)
    first, second = (row.gain for row in table.records[1:3])
    assert (second.before.dispatches - second.after.dispatches) == 2
    ratio = second.after.latency_ms / second.before.latency_ms
    plotted = user.bench.passes.curve.yData.round(6).tolist()
    assert plotted == [
        round(ms, 6) for ms in (first.before.latency_ms, first.after.latency_ms, first.after.latency_ms * ratio)
    ]
    assert user.bench.passes.plot.isVisible()

    user.qtbot.mouseClick(table.viewport(), Qt.MouseButton.RightButton, pos=user.cell(table, named("propagate-casts")))
    assert user.window.findChild(PipelineDialog).focusWidget().accessibleName().startswith("propagate-casts ")


def test_a_log_line_shows_its_rewrite_before_and_after(user):
    bench, left, right = user.open(CNN).bench, user.graph.before.view, user.view
    user.click_row(bench.passes.table, named("fuse-conv"))
    fused = "encoder/2/conv/FusedConv"
    user.click_row(bench.diff.table, lambda line: fused in getattr(line, "added", ()))
    assert {left.scene.node(box).name for box in left.selected} == {"encoder/2/conv", "encoder/2/relu"}
    assert (user.colour(fused), user.colour("encoder/2/relu", left), user.badge(fused)) == (BLUE, RED, "added")
    assert (user.sees(fused), user.sees("encoder/2/relu", left)) == (True, True)
    assert "encoder/2/norm" in user.details

    before = right.screen_rect(Selection(fused)).top()
    user.drag(left, QPoint(5, 200), QPoint(5, 100))
    assert right.screen_rect(Selection(fused)).top() < before - 20
    user.keys("Ctrl+=")
    assert left.zoom == right.zoom
    user.click("encoder/1/relu", view=left)
    assert (bench.selection.name, user.details.split()[0]) == ("encoder/1/conv/FusedConv", "Relu")

    user.press(user.commands.graph.side_by_side)
    user.click(fused)
    place = right.screen_rect(bench.selection).topLeft()
    user.press(user.commands.back)
    assert (left.isVisible(), bench.selection.name) == (False, "encoder/2/conv")
    assert right.screen_rect(bench.selection).topLeft() == place
    user.press(user.commands.step)
    assert bench.selection.name == fused


def test_a_near_miss_is_shown_on_the_graph(user, tmp_path):
    model = make_model(
        "c = Conv(x, w) y = Relu(c) z = Neg(c)", {"x": noise(1, 2, 4, 4)}, {"w": noise(2, 2, 1, 1)}, "y, z"
    )
    user.open(save_model(tmp_path, model)).click_row(user.bench.passes.table, named("fuse-conv"))
    user.click_row(user.bench.diff.table, lambda line: "2 consumers" in line.reason, column=4)
    assert [user.view.scene.node(box).name for box in user.view.selected] == ["c"]


def test_two_files_are_compared(user, tmp_path):
    inputs, weights = {"x": noise(2, 2)}, {"w": noise(2, 2)}
    old = make_model("p = MatMul(x, w) q = Softmax<axis=0>(p) r = Abs(q) y = Neg(r)", inputs, weights)
    new = make_model("a = MatMul(x, w) b = Softmax<axis=1>(a) c = Exp(b) y = Neg(c)", inputs, weights)
    user.open(save_model(tmp_path, new)).answer(save_model(tmp_path, old, "old.onnx"))
    user.keys("Ctrl+D")
    left = user.graph.before.view
    assert [user.colour(name, left) for name in "pqr"] == [None, HEAT[1], RED]
    assert [user.colour(name) for name in "abc"] == [None, HEAT[1], BLUE]
    user.click_row(user.bench.diff.table, lambda line: line.reason == "axis: 0 → 1")
    assert (left.scene.node(*left.selected).name, user.bench.selection.name) == ("q", "b")
    user.click("p", view=left)
    assert user.bench.selection.name == "a"
    user.keys("Ctrl+B")
    assert (left.isVisible(), user.bench.diff.is_empty) == (False, True)


def test_a_changed_file_is_reloaded_unless_measurements_would_be_lost(user, tmp_path):
    def write(op):
        onnx.save(make_model(f"i = Identity(x) y = {op}(i)", {"x": noise(2)}), tmp_path / "next")
        return (tmp_path / "next").replace(tmp_path / "model.onnx")

    def last_op():
        return user.session.step.figure.index.by_name["y"].op

    user.open(write("Relu")).use_numpy().press(user.commands.step)
    user.click("y")
    write("Tanh")
    user.qtbot.waitUntil(lambda: last_op() == "Tanh", timeout=30_000)
    user.wait()
    assert (user.session.step.info.name, user.bench.selection.name) == ("clean-up", "y")

    user.press(user.commands.profile)
    write("Cos")
    user.qtbot.waitUntil(lambda: "discards the measurements" in user.message, timeout=30_000)
    assert last_op() == "Tanh"
    user.qtbot.mouseClick(user.window.banner.offer, LEFT)
    user.wait()
    (tmp_path / "model.onnx").write_bytes(b"\x08")
    user.qtbot.waitUntil(lambda: "not an ONNX model" in user.message, timeout=30_000)
    assert last_op() == "Cos"


def test_a_body_that_only_the_earlier_graph_has_can_be_entered(user, tmp_path):
    user.open(save_model(tmp_path, with_bodies())).press(user.commands.step)
    user.press(user.commands.graph.side_by_side)
    left = user.graph.before.view
    for parent_node in ("y", "Twice_2"):
        user.click(parent_node, view=left)
        user.keys("Return")
    assert user.shown(left) == {"Twice_2::h", "Twice_2::q"}
    user.keys("Alt+4")
    assert user.badge("Twice_2::h", left) == ""
    assert user.graph.location.text().endswith("Twice_2")


def test_shapes_arrive_though_their_inference_was_cancelled(user):
    user.session.opened.connect(lambda _: user.session.cancel())
    assert user.open(CNN).graph.figure.index.graph.tensors["encoder/2/conv.out"].shape == ("batch", 32, 32, 32)


def test_both_halves_share_a_scale_until_another_model_is_opened(user, tmp_path):
    weights = {"a": noise(64, 2048), "b": noise(2048, 64)}
    model = make_model("w = MatMul(a, b) y = MatMul(x, w)", {"x": noise(1, 64)}, weights)
    user.open(save_model(tmp_path, model)).click_row(user.bench.passes.table, named("fold-constants"))
    user.view.setFocus()
    user.keys("Ctrl+B", "Alt+5")
    left = user.graph.before.view
    assert (user.colour("w", left), user.colour("y", left), user.colour("y")) == (HEAT[-1], HEAT[0], HEAT[0])
    assert left.scene_style.tint.legend == user.view.scene_style.tint.legend
    user.keys("Ctrl+B")
    assert user.colour("y") == HEAT[-1]
    user.keys("Ctrl+B")
    user.open(CNN)
    assert (left.isVisible(), user.commands.graph.side_by_side.isChecked()) == (False, False)


def test_the_current_step_stays_in_sight_when_its_list_shrinks(user):
    user.open(CNN).use_numpy().press(user.commands.run_all)
    table = user.bench.passes.table
    table.setFixedHeight(150)
    user.wait()
    (current,) = table.selectionModel().selectedRows(1)
    assert table.viewport().rect().contains(table.visualRect(current).center())
