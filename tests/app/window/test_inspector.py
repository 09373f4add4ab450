"""Looking into nodes and tensors."""

import numpy as np
import onnx
from PySide6.QtCore import QPointF, Qt

from onnxscope.app.window.controllers.inspection import lies_in_subgraph
from onnxscope.engine import Document
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.views.selection import Selection
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model
from support.window import CNN, CONTROL


def test_metadata_cost_documentation_and_wgsl(user, tmp_path):
    model = make_model("r = Flatten(x) y = MatMul(r, w)", {"x": noise(4, 8)}, {"w": noise(8, 16)})
    onnx.helper.set_model_props(model, {"licence": "<i>free</i>"})
    inspector = user.open(save_model(tmp_path, model)).panes.inspector
    assert {"licence\t<i>free</i>", "MatMul\t1"} <= set(user.details.splitlines())
    user.click("y")
    assert {"FLOPs\t1.02 kFLOP", "Weights\t512 B", "Activations\t256 B"} <= set(user.details.splitlines())
    for page, text in ((1, "as of opset 13"), (2, "fn main")):
        user.click_widget(inspector.tabBar(), pos=inspector.tabBar().tabRect(page).center())
        assert text in inspector.currentWidget().toPlainText()
    user.click("r")
    assert inspector.wgsl.toPlainText() == ""
    assert "no shader" in inspector.wgsl.placeholderText()


def test_weights_and_intermediate_tensors(user, tmp_path):
    weight = noise(3, 5, 6)
    weight[1, 2, :3] = np.nan, np.inf, 0
    model = make_model("k = Mul(w, w) s = Add(x, k) y = custom.Unknown(s)", {"x": noise(6)}, {"w": weight})
    pane = user.open(save_model(tmp_path, model)).use_numpy().panes.tensor
    details = user.panes.inspector.details
    user.click("k")
    link = details.findItems("w", Qt.MatchFlag.MatchRecursive)[0]
    user.click_widget(details.viewport(), pos=details.visualItemRect(link).center())
    assert pane.isVisible()
    assert "1 NaN, 1 infinite, 1 zero. A weight" in pane.summary.text()
    assert pane.bars.yData.sum() == weight.size - 2
    np.testing.assert_array_equal(pane.image.image, weight[0])
    user.qtbot.keyClick(pane.index_boxes[0], Qt.Key.Key_Up)
    user.wait()
    assert pane.table.model().index(2, 0).data() == "nan"
    user.click_plot(pane.heat, 4, 3)
    assert pane.table.model().index(0, 0).data() == f"{weight[1, 3, 4]:.4g}"
    user.qtbot.keyClick(pane.rows, Qt.Key.Key_Up)
    user.wait()
    np.testing.assert_array_equal(pane.shown.heat, weight[:, 3])

    user.point_at("k")
    label = user.view.screen_rect(Selection("k"))
    user.click_widget(user.view, pos=QPointF(label.center().x(), label.bottom() + 9).toPoint())
    user.answer(tmp_path / "k.npy")
    user.click_widget(pane.save)
    np.testing.assert_array_equal(np.load(tmp_path / "k.npy"), weight * weight)
    user.click("s")
    user.keys("Ctrl+T")
    assert pane.heading.text() == "s: float32 3×5×6"
    assert "generated inputs" in pane.summary.text()
    user.click("y")
    user.keys("Ctrl+T")
    assert "cannot run" in user.message


def test_a_selection_is_cut_out_with_its_inputs(user, tmp_path):
    user.open(CNN).use_numpy().click("encoder/2/conv")
    user.click("encoder/2/norm", CONTROL)
    user.answer(tmp_path / "bug.onnx")
    user.keys("Ctrl+Shift+X")
    cut = onnx.load(tmp_path / "bug.onnx")
    onnx.checker.check_model(cut, full_check=True)
    assert [node.op_type for node in cut.graph.node] == ["Conv", "BatchNormalization"]
    user.click("encoder/2/norm")
    user.answer(tmp_path / "norm.npy")
    user.keys("Ctrl+T", "Ctrl+Shift+T")
    assert_same(on_onnxruntime(cut, dict(np.load(tmp_path / "bug.inputs.npz"))), [np.load(tmp_path / "norm.npy")])


def test_the_wgsl_page_says_why_planning_failed(user, tmp_path):
    model = make_model("y = Add(x, w)", {"x": noise(3)}, {"w": noise(3)})
    model.graph.input[0].type.tensor_type.ClearField("shape")
    inspector = user.open(save_model(tmp_path, model)).panes.inspector
    inspector.setCurrentWidget(inspector.wgsl)
    user.click("y")
    assert inspector.wgsl.placeholderText() == user.state.results.cost_estimate.problem


def test_a_subgraph_is_told_from_a_function(tmp_path):
    branch = "g () => (float[2] {0}) {{ {0} = Neg(r) }}"
    body = f"r = local.Twice(x) y = If(c) <then_branch={branch.format('a')}, else_branch={branch.format('b')}>"
    source = f"""<ir_version: 9, opset_import: ["": 17, "local": 1]>
        main (float[2] x, bool c) => (float[2] y) {{ {body} }}
        <domain: "local", opset_import: ["": 17]> Twice (p) => (q) {{ h = Exp(p) q = Add(h, h) }}"""
    index = GraphIndex(Document(save_model(tmp_path, onnx.parser.parse_model(source))).graph())
    assert any(name.endswith("::h") for name in index.graph.tensors)
    assert {name for name in index.graph.tensors if lies_in_subgraph(index, name)} == {"a", "b"}
