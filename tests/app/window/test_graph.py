"""Finding one's way in the graph."""

from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QImage, QWheelEvent
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QApplication, QComboBox, QHeaderView, QLineEdit

from onnxscope.views.selection import Selection
from onnxscope.views.style.colours import BLUE, GREY, HEAT, RED
from support.models import make_model, noise, save_model, stack_of_blocks, with_bodies
from support.window import CNN, CONTROL, SHIFT


@pytest.fixture
def blocks(user, tmp_path):
    return user.open(save_model(tmp_path, stack_of_blocks(30)))


def test_pan_zoom_click_and_the_minimap(user):
    view = user.open(CNN).view
    node = Selection("encoder/1/conv")
    start = user.point_at(node)
    user.drag(view, start, start + QPoint(40, -60))
    assert user.point_at(node) == start + QPoint(40, -60)
    assert user.selection is None

    before = view.screen_rect(node)
    phase = Qt.ScrollPhase.NoScrollPhase
    at = before.center()
    QApplication.sendEvent(
        view, QWheelEvent(at, at, QPoint(), QPoint(0, 240), Qt.MouseButton.NoButton, CONTROL, phase, False)
    )
    assert view.screen_rect(node).width() > before.width() * 1.2
    assert (view.screen_rect(node).center() - at).manhattanLength() < 0.01
    user.click(node)
    assert "pads\t[1, 1, 1, 1]" in user.details

    end = Selection("label", role="output")
    minimap = user.graph.after.minimap
    assert view.screen_rect(end).top() > view.height()
    user.drag(minimap, QPoint(30, 10), QPoint(30, minimap.height() - 1))
    assert view.screen_rect(end).top() < view.height()
    user.keys("Ctrl+0")
    assert user.sees(node)
    assert user.sees(end)
    view.zoom_by(0.2 / view.zoom)
    assert view.grab().toImage().pixelColor(view.screen_rect(node).center().toPoint()).name() == BLUE


def test_a_large_model_opens_folded_and_groups_fold_and_unfold(blocks):
    user = blocks
    block = blocks.group("block3")
    assert user.shown() == {"y"}
    user.click(block)
    assert "Nodes\t6" in user.details
    assert "Weights\t256 B" in user.details
    assert user.view.scene.group(user.view.selected[0]).repeats == 30
    place = user.view.screen_rect(block)
    user.double_click(block)
    assert user.shown() == {"y", *(f"net/block3/{op}" for op in ("Shape", "Abs", "Reshape", "Tanh"))}
    frame = user.view.screen_rect(block)
    assert (frame.top(), frame.center().x()) == pytest.approx((place.top(), place.center().x()))
    triangle = (user.view.screen_rect(block).topLeft() + QPointF(10, 10)).toPoint()
    user.click_widget(user.view, pos=triangle)
    assert user.shown() == {"y"}
    user.double_click(block)
    user.click("net/block3/Tanh")
    user.keys("Alt+Up")
    assert user.shown() == {"y"}
    assert user.selection.name == block.name

    user.press(user.actions.unfold_all)
    assert len(user.shown()) == 181
    user.press(user.actions.hide_shapes)
    assert {name.rpartition("/")[2] for name in user.shown()} == {"MatMul", "Add", "Reshape", "Tanh", "y"}
    user.press(user.actions.show_groups)
    assert not user.view.scene.layout.is_frame.any()
    user.press(user.actions.fold_all)
    assert len(user.view.scene.layout.items) == 5


def test_search_trace_keys_and_the_way_back(blocks):
    user = blocks
    search = blocks.graph.search

    def find(query):
        user.keys("Ctrl+F")
        user.qtbot.keyClicks(search, query)
        user.wait()
        return [match.node.name for match in search.table.records]

    assert len(find("op:tanh")) == 30
    assert find("w17") == ["net/block17/mix/MatMul"]
    user.keys("Alt+X")
    assert find("block(") == []
    assert "Not a regular expression" in search.count.text()
    assert find(r"name:block2\d/Abs$") == [f"net/block{at}/Abs" for at in range(20, 30)]
    user.keys("Return", "Return")
    assert user.selection.name == "net/block21/Abs"
    assert user.sees("net/block21/Abs")
    assert user.shown(dimmed=False) == {"net/block20/Abs", "net/block21/Abs"}
    user.keys("Esc")
    assert user.view.hasFocus()
    assert user.shown(dimmed=True) == set()

    visited = []
    for key in ("Down", "Down", "Up", "Alt+Left", "Alt+Left", "Alt+Left", "Alt+Right"):
        user.keys(key)
        visited.append(user.selection.name.removeprefix("net/block21/"))
    assert visited == ["Reshape", "Tanh", "Reshape", "Tanh", "Reshape", "Abs", "Reshape"]
    user.keys("Ctrl+]", "Ctrl+Down")
    assert "net/block21/Abs" in user.shown(dimmed=True)
    assert len(user.shown(dimmed=False)) == 2 + 8 * 6 + 1
    user.keys("Ctrl+Up", "Ctrl+Shift+L")
    assert len(user.selection.members) == 21 * 6 + 5
    user.keys("End")
    assert user.selection.role == "output"
    assert user.sees(user.selection)
    user.click("net/block5/mix/MatMul")
    user.keys("Left" if user.point_at("net/block5/Shape").x() < user.point_at("net/block5/mix/MatMul").x() else "Right")
    assert user.selection.name in ("net/block5/Shape", "net/block5/Abs")


def test_subgraphs_and_functions_are_entered_and_searched(user, tmp_path):
    user.open(save_model(tmp_path, with_bodies())).use_numpy()
    user.press(user.actions.profile)
    assert user.shown() == {"r", "y"}
    total = user.badge("y")
    user.double_click("y")
    call = next(name for name in user.shown() if user.graph.figure.index.by_name[name].op == "Twice")
    assert len(user.shown()) == 2
    assert user.badge(call) == total
    user.click(call)
    user.keys("Return")
    assert user.shown() == {f"{call}::h", f"{call}::q"}
    assert user.badge(f"{call}::h").endswith("s")
    assert user.graph.location.text().split() == ["Main", "graph", "›", "y", "›", "then_branch", "›", call]
    user.press(user.actions.go_out)
    user.press(user.actions.go_out)
    assert user.shown() == {"r", "y"}
    user.keys("Ctrl+F")
    user.qtbot.keyClicks(user.graph.search, "exp")
    user.keys("Return")
    assert user.sees(f"{call}::h")
    user.press(user.actions.go_back)
    assert user.shown() == {"r", "y"}


def test_each_colouring(user, tmp_path, adapter):
    weights = {"w": noise(64, 64), "big": noise(4096, 64)}
    body = "m = MatMul(x, w) d = Det(m) f = Flatten(m) g = Gather(big, i) y = Mul(f, d)"
    model = make_model(body, {"x": noise(64, 64), "i": noise(2).astype(int)}, weights, "y, g")
    user.open(save_model(tmp_path, model)).view.setFocus()
    user.keys("Alt+3")
    assert "Press Profile" in user.view.scene_style.tint.title
    user.keys("Alt+4")
    assert user.badge("m") == "524.29 kFLOP"
    assert user.colour("m") == HEAT[-1]
    assert user.colour("y") == HEAT[0]
    user.keys("Alt+5")
    assert user.badge("g") == "1.0 MiB"
    assert user.colour("g") == HEAT[-1]
    assert user.badge("m") == "32.0 KiB"
    user.keys("Alt+7")
    assert [user.colour(name) for name in "mdf"] == [BLUE, RED, GREY]
    assert [label for label, _ in user.view.scene_style.tint.legend] == ["No work", "GPU", "CPU"]

    user.click_row(user.panes.passes.table, lambda row: row.name == "to-float16", column=0)
    user.use_numpy().view.setFocus()
    user.keys("Alt+6")
    assert user.badge("m") == "exact"
    # Another model starts with the default passes, so the pass is switched on again before its step is opened.
    user.open(CNN).click_row(user.panes.passes.table, lambda row: row.name == "to-float16", column=0)
    user.click_row(user.panes.passes.table, lambda row: row.name == "to-float16")
    user.keys("Alt+6")
    assert {HEAT[2], HEAT[3]} & {user.colour(name) for name in user.shown()}


def test_several_nodes_are_selected_and_the_graph_is_exported(user, tmp_path):
    model = make_model("a = Relu(x) b = Tanh(a) y = Neg(b)", {"x": noise(2)})
    model.graph.node[2].name = name = "<b>&\x07y"
    user.open(save_model(tmp_path, model)).click("a")
    user.click(name, CONTROL)
    assert user.selection.members == {"a", name}
    corner = user.view.screen_rect(Selection("a")).topLeft() - QPointF(30, 4)
    user.drag(user.view, corner.toPoint(), user.point_at("b"), SHIFT)
    assert user.selection.members == {"a", "b"}

    user.use_numpy().press(user.actions.profile)
    user.answer(tmp_path / "graph", "SVG (*.svg)")
    user.keys("Ctrl+Shift+E")
    texts = {each.text for each in ElementTree.parse(tmp_path / "graph.svg").iter() if each.tag.endswith("text")}
    assert texts >= {"Relu", "<b>&\\x07y", user.badge("a"), "Time on the CPU"}
    user.answer(tmp_path / "graph.png")
    user.keys("Ctrl+Shift+E")
    assert QImage(str(tmp_path / "graph.png")).height() > 2 * user.view.scene.bounds.height()
    user.answer(tmp_path / "missing" / "graph.png")
    user.keys("Ctrl+Shift+E")
    assert "cannot write" in user.message


def test_every_control_has_an_accessible_name(user):
    user.open(CNN).click("encoder/1/conv")
    controls = [each for kind in (QAbstractItemView, QComboBox, QLineEdit) for each in user.window.findChildren(kind)]
    own = [
        c
        for c in controls
        if not isinstance(c, QHeaderView) and not c.parent().accessibleName() and c.window() is user.window
    ]
    assert len(own) > 8
    assert [each for each in own if not each.accessibleName()] == []
    buttons = [each for each in user.window.findChildren(QAbstractButton) if each.isVisible()]
    assert [each for each in buttons if not (each.text() or each.accessibleName())] == []
    assert "encoder/1/conv".endswith(user.view.accessibleDescription().split()[1])
