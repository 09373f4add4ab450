"""Finding the node that ONNX Runtime gets wrong, and reducing the model to it."""

import onnx
from PySide6.QtWidgets import QFileDialog

from onnxscope.engine import RunOptions
from support.models import save_model
from support.real_faults import with_a_disputed_pool
from support.window import LEFT


def test_the_wrong_node_is_found_selected_and_reduced(user, tmp_path, monkeypatch):
    user.open(save_model(tmp_path, with_a_disputed_pool()))
    user.state.backends.configure(RunOptions(backend="onnxruntime"))
    pane = user.panes.wrong_node
    user.keys("Ctrl+Shift+W")
    assert pane.isVisible()
    assert pane.result.summary.text().startswith("Failed")
    assert "kernel fault" in pane.evidence.toPlainText()
    user.click_row(pane.table, lambda fault: fault.node == "pool")
    assert user.selection.name == "pool"

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "report"))
    user.click_widget(pane.reduce)
    assert "Wrote 1 of 5 nodes" in user.message
    assert [node.name for node in onnx.load(tmp_path / "report" / "model.onnx").graph.node] == ["pool"]

    pane.references.setCurrentIndex(pane.references.findData("level-all"))
    user.click_widget(pane.check)
    assert "with itself" in user.message
    user.qtbot.keyClicks(pane.tolerance, "small")
    user.qtbot.mouseClick(pane.check, LEFT)
    assert "not 'small'" in user.message

    # The verdict belongs to the backend that it was made on.
    user.use_numpy().wait()
    assert pane.result.is_empty
