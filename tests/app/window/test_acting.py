"""Context menus, copying, skipped rewrites in the Inspector, and banners."""

import numpy as np
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QApplication, QMenu

from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import GREEN
from support.models import make_model, noise, save_model
from support.window import CNN, CONTROL, LEFT, SHIFT


def choose(user, widget, point, text):
    user.choose_from_menu(widget, point, text)
    user.window.activateWindow()
    user.wait()


def pasted():
    return QApplication.clipboard().text()


def test_nodes_and_rows_are_copied_and_have_menus(user, tmp_path):
    user.open(CNN).use_numpy().click("encoder/2/norm")
    user.click("encoder/2/conv", CONTROL)
    user.keys("Ctrl+C")
    assert pasted() == "encoder/2/conv\nencoder/2/norm"
    user.click("encoder/2/conv")
    choose(user, user.view, user.point_at("encoder/2/norm"), "Copy the Details")
    assert pasted().startswith("BatchNormalization\nName\tencoder/2/norm\n")
    user.answer(tmp_path / "norm.npy")
    choose(user, user.view, user.point_at("encoder/2/norm"), "Save the Result")
    assert np.load(tmp_path / "norm.npy").ndim == 4

    def entries(selection, tensor=None):
        user.state.select(selection)
        user.graph.menu_requested.emit(user.selection, tensor, QPoint())
        menu = next(each for each in user.window.findChildren(QMenu) if each.isVisible())
        actions = menu.actions()
        menu.close()
        user.window.activateWindow()
        return actions

    assert user.actions.enter in entries(user.group("encoder"))
    assert user.actions.group in entries(Selection.of_nodes(["encoder/2/conv", "encoder/2/norm"]))
    assert user.actions.trace_consumers in entries(Selection("image", role="input"))
    assert user.actions.show_values in entries(Selection("mask", role="output"))
    assert user.actions.fit in entries(None)
    entries(None, "image")[0].trigger()
    assert pasted() == "image"

    user.press(user.actions.profile)
    table = user.show(user.panes.kernels).table
    user.click_row(table, lambda row: row is table.records[0])
    user.qtbot.mouseClick(table.viewport(), LEFT, SHIFT, user.cell(table, lambda row: row is table.records[4]))
    user.keys("Ctrl+C")
    header, *rows = (line.split("\t") for line in pasted().splitlines())
    assert [row[header.index("Name")] for row in rows] == [kernel.name for kernel in table.records[:5]]
    choose(user, table.viewport(), user.cell(table, lambda row: row is table.records[7]), "Trace Producers")
    assert user.selection.name == table.records[7].name
    assert user.graph.has_emphasis


def test_success_is_green_and_a_banner_moves_nothing(user, tmp_path):
    user.open(CNN).use_numpy().click("encoder/2/conv")
    place = user.view.mapToGlobal(QPoint()), user.view.size()
    user.answer(tmp_path / "cut.onnx")
    user.actions.cut.trigger()
    user.wait()
    banner = user.window.banner
    assert user.message.startswith("Wrote")
    assert banner.colour == GREEN
    assert (user.view.mapToGlobal(QPoint()), user.view.size()) == place
    assert banner.parentWidget().rect().contains(banner.geometry())
    assert banner.label.height() >= banner.label.heightForWidth(banner.label.width())

    user.press(user.actions.run_all)
    user.answer(tmp_path / "out.onnx")
    user.actions.export_step.trigger()
    user.wait()
    assert "Left out" in user.message
    assert banner.colour == GREEN


def test_a_node_and_its_neighbour_say_why_they_did_not_fuse(user, tmp_path):
    weights = {"w": noise(4, 3, 1, 1), **{name: np.ones(4, np.float32) for name in "sbmv"}}
    body = "c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) y = Concat<axis=1>(n, c)"
    model = make_model(body, {"x": noise(1, 3, 8, 8)}, weights)
    long_name = model.graph.node[1].name = "norm" * 40
    user.open(save_model(tmp_path, model)).use_numpy().press(user.actions.run_all)
    (declined,) = next(step.info.declined for step in user.state.steps if step.info.name == "fold-bn")
    user.state.steps.go_to(0)
    user.wait()
    for name in ("c", long_name):
        user.click(name)
        assert "fold-bn (step" in user.details
        assert declined.reason in user.details

    details = user.panes.inspector.details
    heading = details.topLevelItem(0)
    lines = details.fontMetrics().horizontalAdvance(long_name) / details.columnWidth(1)
    assert details.visualItemRect(heading.child(0)).height() >= lines * details.fontMetrics().height() > 40
