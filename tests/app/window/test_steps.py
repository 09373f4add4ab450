"""The pass list, the view of before and after, and reloading."""

import numpy as np
import onnx
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication

from onnxscope.app.state.events import Event
from onnxscope.engine.records.measuring import MeasuringSettings
from onnxscope.views.dialogs.pipeline import PipelineDialog
from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, HEAT, RED
from support.models import make_model, noise, save_model, with_bodies
from support.window import CNN, LEFT


def named(name):
    return lambda row: row.name == name


def choose_from_menu(user, name, text):
    table = user.panes.passes.table
    user.choose_from_menu(table.viewport(), user.cell(table, named(name)), text)


def test_the_steps_say_what_ships_and_a_pass_is_compared_with_and_without(user, tmp_path):
    user.open(CNN).use_numpy().press(user.actions.run_all)
    user.state.set_measuring(MeasuringSettings(runs=2, warmup=0))
    pane = user.panes.passes
    names = [row.name for row in pane.table.records]
    assert names[names.index("exports end here") + 1] == "fuse-norms"

    def exported_nodes():
        user.answer(tmp_path / "out.onnx")
        user.actions.export_step.trigger()
        user.wait()
        return f"{len(onnx.load(tmp_path / 'out.onnx').graph.node)} nodes"

    standard, engine = pane.totals.lines
    assert standard[0].text() == "Exported model"
    assert standard[1].text() == exported_nodes() != engine[1].text()
    user.actions.profile.trigger()
    user.wait()
    assert not pane.remark.isVisible()
    user.press(user.actions.measure_gains)
    total = user.state.totals.total("standard", user.state.backends.selected).measured
    first = next(row.gain for row in pane.table.records if row.gain)
    assert total.runs == 2
    assert total.before.dispatches == first.before.dispatches
    assert total.after.dispatches < first.after.dispatches
    assert "interleaved runs" in standard[2].toolTip()
    assert pane.remark.isVisible()

    choose_from_menu(user, "fuse-conv", "Copy All Steps")
    copied = [line.split("\t")[0] for line in QApplication.clipboard().text().splitlines()]
    assert copied[:2] == ["Step", "0  original"]
    assert "exports end here" in copied

    choose_from_menu(user, "fuse-conv", "Compare With and Without")
    comparisons = user.state.comparisons
    assert comparisons.interleaved_models[0] == "Without fuse-conv, up to fuse-elementwise"
    assert comparisons.result.interleaved
    assert any(
        "FusedConv" in node.ops_after and "FusedConv" not in node.ops_before for node in comparisons.result.nodes
    )
    assert user.panes.compare.isVisible()

    user.window.controllers.passes.move(names.index("fold-bn") - 1, len(user.state.pipeline.entries) - 1)
    user.press(user.actions.run_all)
    assert "exports skip only engine passes below" in [row.name for row in pane.table.records]
    assert standard[1].text() == exported_nodes()


def test_passes_are_toggled_reordered_hidden_and_measured(user):
    table = user.open(CNN).use_numpy().panes.passes.table
    state = user.state
    user.click_row(table, named("fold-bn"))
    user.click_row(table, named("fold-pad"), column=0)
    assert "fold-pad" not in [choice.name for choice in state.pipeline.passes]
    assert state.steps.current.info.name == "recognize-activations"
    user.keys("Space")
    user.drag(table.viewport(), user.cell(table, named("clean-up")), user.cell(table, named("inline-functions")))
    assert state.pipeline.passes[0].name == "clean-up"
    assert len(state.steps) == 1
    user.keys("Shift+Down", "Shift+Down", "Return")
    assert [step.info.name for step in state.steps[1:]] == ["inline-functions", "fold-constants", "clean-up"]

    user.press(user.actions.hide_unchanged)
    assert [row.name for row in table.records if row.step] == ["original", "fold-constants", "clean-up"]
    assert "fold-pad" in [row.name for row in table.records]
    user.press(user.actions.measure_gains)
    first, second = (row.gain for row in table.records[1:3])
    assert (second.before.dispatches - second.after.dispatches) == 2
    ratio = second.after.latency_ms / second.before.latency_ms
    plotted = user.panes.passes.curve.yData.round(6).tolist()
    assert plotted == [
        round(ms, 6) for ms in (first.before.latency_ms, first.after.latency_ms, first.after.latency_ms * ratio)
    ]
    assert user.panes.passes.plot.isVisible()

    choose_from_menu(user, "propagate-casts", "Options…")
    assert user.window.findChild(PipelineDialog).focusWidget().accessibleName().startswith("propagate-casts ")


def test_a_log_line_shows_its_rewrite_before_and_after(user):
    panes = user.open(CNN).panes
    left = user.graph.before.view
    right = user.view
    user.click_row(panes.passes.table, named("fuse-conv"))
    fused = "encoder/2/conv/FusedConv"
    user.click_row(panes.diff.table, lambda line: fused in getattr(line, "added", ()))
    assert {left.scene.node(box).name for box in left.selected} == {"encoder/2/conv", "encoder/2/relu"}
    assert user.colour(fused) == BLUE
    assert user.colour("encoder/2/relu", left) == RED
    assert user.badge(fused) == "added"
    assert user.sees(fused)
    assert user.sees("encoder/2/relu", left)
    assert "encoder/2/norm" in user.details

    before = right.screen_rect(Selection(fused)).top()
    user.drag(left, QPoint(5, 200), QPoint(5, 100))
    assert right.screen_rect(Selection(fused)).top() < before - 20
    user.keys("Ctrl+=")
    assert left.zoom == right.zoom
    user.click("encoder/1/relu", view=left)
    assert user.selection.name == "encoder/1/conv/FusedConv"
    assert user.details.split()[0] == "Relu"

    user.press(user.actions.side_by_side)
    user.click(fused)
    place = right.screen_rect(user.selection)
    user.press(user.actions.step_back)
    assert not left.isVisible()
    assert user.selection.name == "encoder/2/conv"
    now = right.screen_rect(user.selection)
    assert now.top() == pytest.approx(place.top())
    assert now.center().x() == pytest.approx(place.center().x())
    user.press(user.actions.step)
    assert user.selection.name == fused


def test_a_skipped_rewrite_is_shown_on_the_graph(user, tmp_path):
    model = make_model(
        "c = Conv(x, w) y = Relu(c) z = Neg(c)", {"x": noise(1, 2, 4, 4)}, {"w": noise(2, 2, 1, 1)}, "y, z"
    )
    user.open(save_model(tmp_path, model)).click_row(user.panes.passes.table, named("fuse-conv"))
    user.click_row(user.panes.diff.table, lambda line: "2 consumers" in line.reason)
    assert [user.view.scene.node(box).name for box in user.view.selected] == ["c"]


def test_a_skipped_rewrite_is_marked_in_its_step_and_its_remedy_is_a_button(user, tmp_path):
    nodes = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) "
    weights = {"eps": np.float32(1e-5)}
    model = make_model(nodes + "r = Sqrt(e) y = Div(d, r)", {"x": noise(2, 4)}, weights, opset=13)
    table = user.open(save_model(tmp_path, model)).panes.passes.table
    user.click_row(table, named("recognize-norms"))
    row = table.currentIndex()
    assert "1 × it is LayerNormalization" in row.siblingAtColumn(3).data(Qt.ItemDataRole.ToolTipRole)
    assert row.siblingAtColumn(3).data() == "1"
    assert user.panes.diff.remedy.text() == "Convert to Opset 17 and Apply Again"
    user.click_widget(user.panes.diff.remedy)
    assert user.state.steps.current.info.name == "recognize-norms"
    assert user.state.steps.current.info.nodes_after == 1
    assert not user.panes.diff.remedy.isVisible()


def test_two_files_are_compared(user, tmp_path):
    inputs = {"x": noise(2, 2)}
    weights = {"w": noise(2, 2)}
    old = make_model("p = MatMul(x, w) q = Softmax<axis=0>(p) r = Abs(q) y = Neg(r)", inputs, weights)
    new = make_model("a = MatMul(x, w) b = Softmax<axis=1>(a) c = Exp(b) y = Neg(c)", inputs, weights)
    user.open(save_model(tmp_path, new)).answer(save_model(tmp_path, old, "old.onnx"))
    user.keys("Ctrl+D")
    left = user.graph.before.view
    assert [user.colour(name, left) for name in "pqr"] == [None, HEAT[1], RED]
    assert [user.colour(name) for name in "abc"] == [None, HEAT[1], BLUE]
    user.click_row(user.panes.diff.table, lambda line: line.reason == "axis: 0 → 1")
    assert left.scene.node(*left.selected).name == "q"
    assert user.selection.name == "b"
    user.click("p", view=left)
    assert user.selection.name == "a"
    user.keys("Ctrl+B")
    assert not left.isVisible()
    assert user.panes.diff.is_empty


def test_changed_external_data_offers_a_reload(user, tmp_path):
    model = make_model("y = Add(x, w)", {"x": noise(400)}, {"w": noise(400)})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    user.open(tmp_path / "model.onnx").use_numpy().press(user.actions.profile)
    before = user.state.recipe.data_files
    (tmp_path / "weights").write_bytes(noise(401).tobytes())
    user.qtbot.waitUntil(lambda: "weights has changed" in user.message, timeout=30_000)
    user.qtbot.mouseClick(user.window.banner.offer, LEFT)
    user.reply("Discard")
    assert [each.size_bytes for each in (*before, *user.state.recipe.data_files)] == [1600, 1604]


def test_initializer_inputs_are_kept_from_the_menu(user, tmp_path):
    model = make_model("y = Add(x, w)", {"x": noise(2), "w": noise(2)}, {"w": noise(2)})
    onnx.save(model, tmp_path / "model.onnx")
    user.open(tmp_path / "model.onnx")
    action = user.actions.keep_initializer_inputs
    for names in (["x", "w"], ["x"]):
        action.trigger()
        user.wait()
        assert [each.name for each in user.state.inputs] == names
        assert action.isChecked() == ("w" in names)


def test_a_changed_file_is_reloaded_unless_measurements_would_be_lost(user, tmp_path):
    def write(op):
        onnx.save(make_model(f"i = Identity(x) y = {op}(i)", {"x": noise(2)}), tmp_path / "next")
        return (tmp_path / "next").replace(tmp_path / "model.onnx")

    def last_op():
        return user.state.steps.current.figure.index.by_name["y"].op

    user.open(write("Relu")).use_numpy().press(user.actions.step)
    user.click("y")
    write("Tanh")
    user.qtbot.waitUntil(lambda: last_op() == "Tanh", timeout=30_000)
    user.wait()
    assert user.state.steps.current.info.name == "clean-up"
    assert user.selection.name == "y"

    user.press(user.actions.profile)
    write("Cos")
    user.qtbot.waitUntil(lambda: "discards the measurements" in user.message, timeout=30_000)
    assert last_op() == "Tanh"
    user.qtbot.mouseClick(user.window.banner.offer, LEFT)
    user.reply("Discard")
    (tmp_path / "model.onnx").write_bytes(b"\x08")
    user.qtbot.waitUntil(lambda: "not an ONNX model" in user.message, timeout=30_000)
    assert last_op() == "Cos"


def test_a_body_that_only_the_earlier_graph_has_can_be_entered(user, tmp_path):
    user.open(save_model(tmp_path, with_bodies())).press(user.actions.step)
    user.press(user.actions.side_by_side)
    left = user.graph.before.view
    user.click("Twice_2", view=left)
    user.keys("Return")
    assert user.shown(left) == {"Twice_2::h", "Twice_2::q"}
    user.keys("Alt+4")
    assert user.badge("Twice_2::h", left) == "3 FLOP"
    assert user.graph.location.text().endswith("Twice_2")


def test_shapes_arrive_though_their_inference_was_cancelled(user):
    user.state.events.subscribe(Event.MODEL_OPENED, user.window.controllers.model.cancel_jobs)
    user.open(CNN)
    assert user.graph.figure.index.graph.tensors["encoder/2/conv.out"].shape == (1, 32, 32, 32)
    user.press(user.actions.actual_shapes)
    assert user.graph.figure.index.graph.tensors["encoder/2/conv.out"].shape == ("batch", 32, 32, 32)


def test_both_halves_share_a_scale_until_another_model_is_opened(user, tmp_path):
    weights = {"a": noise(64, 2048), "b": noise(2048, 64)}
    model = make_model("w = MatMul(a, b) y = MatMul(x, w)", {"x": noise(1, 64)}, weights)
    user.open(save_model(tmp_path, model)).click_row(user.panes.passes.table, named("fold-constants"))
    user.view.setFocus()
    user.keys("Ctrl+B", "Alt+5")
    left = user.graph.before.view
    assert user.colour("w", left) == HEAT[-1]
    assert user.colour("y", left) == HEAT[0]
    assert user.colour("y") == HEAT[0]
    assert left.scene_style.tint.legend == user.view.scene_style.tint.legend
    user.keys("Ctrl+B")
    assert user.colour("y") == HEAT[-1]
    user.keys("Ctrl+B")
    user.open(CNN)
    assert not left.isVisible()
    assert not user.actions.side_by_side.isChecked()


def test_the_current_step_stays_in_sight_when_its_list_shrinks(user):
    user.open(CNN).use_numpy().press(user.actions.run_all)
    table = user.panes.passes.table
    table.setFixedHeight(150)
    user.wait()
    (current,) = table.selectionModel().selectedRows(1)
    assert table.viewport().rect().contains(table.visualRect(current).center())
