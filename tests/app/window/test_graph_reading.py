"""Reading a model from its graph: stages, shapes, the outline, the breadcrumb, and staying in place."""

from dataclasses import replace

import numpy as np
from PySide6.QtCore import QPoint, QPointF
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtWidgets import QApplication, QInputDialog

from onnxscope.app.state.archive import InputSet
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.views.graph.canvas.painting import DETAIL_ZOOM
from onnxscope.views.selection import Selection
from support.detector import detector
from support.models import ints, make_model, noise, save_model
from support.window import CONTROL, LEFT, as_selection

_STAGES = ["Stage 1", "Stage 2", "Stage 3", "Neck", "Head"]


def caption(user, what):
    scene = user.view.scene
    return scene.caption(scene.boxes_of(as_selection(what))[0])


def right_click(view, point):
    QApplication.sendEvent(view, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, view.mapToGlobal(point)))


def test_shapes_are_actual_by_default_and_follow_the_inputs(user, tmp_path):
    user.open(save_model(tmp_path, detector()))
    assert caption(user, "down2").shapes == "1×4×56×56"
    options = InputOptions(shapes={"x": (2, 4, 32, 64)})
    infos = tuple(replace(each, shape=(2, 4, 32, 64)) for each in user.state.inputs)
    user.state.set_inputs(InputSet(options, infos, "wider"))
    user.wait()
    assert caption(user, "down2").shapes == "2×4×8×16"
    user.press(user.actions.actual_shapes)
    assert caption(user, Selection("x", role="input")).shapes == "D0×4×D1×D2"
    assert "D1 is DynamicDimension.1" in user.view.scene.describe_tensor("x")


def test_stages_and_their_costs_show_in_the_graph_the_outline_and_the_breadcrumb(user, tmp_path):
    user.open(save_model(tmp_path, detector())).use_numpy()
    user.press(user.actions.profile)
    user.press(user.actions.fold_all)
    user.press(user.actions.fit)
    assert all(user.sees(user.group(stage)) for stage in _STAGES)
    times = [user.badge(user.group(stage)) for stage in _STAGES]
    assert all(time.endswith("s") for time in times)

    outline = user.panes.outline
    assert outline.model() is None
    outline.parent().parent().setCurrentWidget(outline)
    model = outline.model()
    assert [model.index(row, 0).data() for row in range(model.rowCount())] == _STAGES
    assert [model.index(row, 1).data() for row in range(model.rowCount())] == times
    user.qtbot.mouseClick(outline.viewport(), LEFT, pos=outline.visualRect(model.index(3, 0)).center())
    assert user.selection.name == user.group("Neck").name

    user.state.select(Selection("block2_1_a_conv"))
    user.wait()
    assert outline.currentIndex().data() == "Conv  block2_1_a_conv"
    breadcrumb = user.graph.location
    labels = [crumb.label for crumb in breadcrumb.crumbs]
    assert labels == ["Main graph", "Stage 2", "Residual ×2", "Residual #2", "Conv–Relu #1"]
    _, place = breadcrumb.places()[1]
    user.qtbot.mouseClick(breadcrumb, LEFT, pos=place.center())
    assert user.selection.name == user.group("Stage 2").name


def test_groups_are_made_and_removed_and_a_right_click_selects(user, tmp_path, monkeypatch):
    user.open(save_model(tmp_path, make_model("a = Relu(x) b = Tanh(a) c = Neg(b) y = Abs(c)", {"x": noise(2)})))
    user.click("a")
    user.click("b", CONTROL)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_: ("<b>mine", True))
    user.keys("Ctrl+Shift+G")
    assert user.shown() == {"c", "y"}
    assert caption(user, user.selection).title == "<b>mine"
    assert user.selection.members == {"a", "b"}
    user.keys("Ctrl+Shift+U")
    assert user.shown() == {"a", "b", "c", "y"}

    requests = []
    user.graph.menu_requested.disconnect()
    user.graph.menu_requested.connect(lambda selection, tensor, _: requests.append((selection.name, tensor)))
    right_click(user.view, user.point_at("c"))
    right_click(user.view, user.point_at("c") - QPoint(0, 12))
    assert requests == [("c", None), ("b", "b")]
    assert user.selection.name == "b"

    user.open(save_model(tmp_path, detector(), "detector.onnx")).click(user.group("Head"))
    user.keys("Ctrl+Shift+U")
    labels = {group.label for group in user.graph.figure.topology.groups}
    assert "Neck" in labels
    assert "Head" not in labels


def test_a_branch_that_was_not_taken_is_marked_and_has_one_node_count(user, tmp_path):
    body = """
        y = If(c) <then_branch = a () => (float[3] t) { t = Exp(x) }, else_branch = b () => (float[3] e) {
            two = Constant<value_float=2.0>() m = Mul(x, two)
            e = If(c) <then_branch = f () => (float[3] g) { g = Cos(m) },
                       else_branch = h () => (float[3] i) { i = Sin(m) }>
        }>
    """
    user.open(save_model(tmp_path, make_model(body, {"x": noise(3), "c": np.array(True)}))).use_numpy()
    user.press(user.actions.profile)
    user.double_click("y")
    branches = {name: user.group(f"{name} of y") for name in ("then_branch", "else_branch")}
    assert caption(user, branches["else_branch"]).subtitle == "4 nodes"
    assert "else_branch\tgraph of 4 nodes" in user.details
    user.state.select(branches["else_branch"])
    assert "Nodes\t4" in user.details

    figure = user.graph.figure
    ran = {figure.index.by_name[kernel.name].op for kernel in user.state.results.profile.kernels}
    untaken = "else_branch" if "Exp" in ran else "then_branch"
    assert [name for name, group in branches.items() if user.badge(group) == "not taken"] == [untaken]
    assert {figure.index.by_name[name].body for name in user.shown(dimmed=True)} == {untaken}


def test_the_view_stays_on_the_graph_and_before_and_after_goes_to_a_rewrite(user, tmp_path):
    user.open(save_model(tmp_path, detector())).use_numpy()
    view = user.view
    view.pan(QPointF(0, view.height()))
    user.press(user.actions.step)
    assert user.sees(Selection("x", role="input"))
    assert view.area.top() > -50

    user.press(user.actions.fit)
    assert view.zoom < DETAIL_ZOOM
    user.press(user.actions.side_by_side)
    removed = user.state.selection.earlier
    assert removed.name in user.state.steps.current.info.diff.removed
    assert user.sees(removed, user.graph.before.view)
    assert view.zoom >= DETAIL_ZOOM


def test_a_slice_to_a_far_end_is_not_shown_as_a_huge_batch(user, tmp_path):
    weights = {"starts": ints(0, 0), "ends": ints(10**9, 1)}
    model = make_model("s = Slice(x, starts, ends) y = Relu(s)", {"x": noise(2, 3)}, weights, shapes={"x": ["n", 3]})
    user.open(save_model(tmp_path, model))
    assert caption(user, "s").shapes == "1×1"
    user.press(user.actions.actual_shapes)
    assert caption(user, "s").shapes == "n×1"


def test_a_wide_branch_opens_on_its_nodes_and_is_named_everywhere(user, tmp_path):
    caches = [f"past_key_values_{number}" for number in range(70)]
    body = f"""
        y = If(c) <then_branch = a () => (float[70] t) {{ t = Concat<axis=0>({", ".join(caches)}) }},
                   else_branch = b () => (float[1] e) {{ e = Neg({caches[0]}) }}>
    """
    inputs = {name: noise(1) for name in caches} | {"c": np.array(True)}
    user.open(save_model(tmp_path, make_model(body, inputs)))
    assert user.sees("y")
    assert caches[-1] in user.details.splitlines()
    user.double_click("y")
    assert "Inputs\nc\ncond: bool" in user.details
    assert f"Read by its subgraphs\n{caches[0]}" in user.details

    user.graph.search.setText("op:Neg")
    user.wait()
    user.keys("F3")
    assert user.graph.search.table.model().index(0, 1).data().endswith(" in y › else_branch")
    assert "Inside\telse_branch of y" in user.details
    assert [crumb.label for crumb in user.graph.location.crumbs] == ["Main graph", "y", "else_branch"]
