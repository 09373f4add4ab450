"""What the Inspector and the Outline say of a graph."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import Document
from onnxscope.engine.records.graph import TensorInfo
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.graph.outline import Outline
from onnxscope.views.panes.details import Details
from support.models import floats, make_model, named_like_modules, noise, save_model


@pytest.fixture
def details(qtbot):
    details = Details()
    qtbot.addWidget(details)
    return details


@pytest.mark.parametrize(
    ("node", "opset", "roles"),
    [
        ("Resize(x, , twice)", 17, ["X", "scales", "Y"]),
        ("Resize(x, twice)", 10, ["X", "scales", "Y"]),
        ("Concat<axis=0>(twice, x)", 17, ["inputs[0]", "inputs[1]", "concat_result"]),
        ("custom.Unknown(x, , twice)", 17, ["#0", "#2", "#0"]),
    ],
)
def test_operands_have_the_names_of_the_models_opset(details, tmp_path, node, opset, roles):
    model = make_model(f"y = {node}", {"x": noise(3)}, {"twice": floats(2)}, opset=opset)
    figure = Figure.of(Document(save_model(tmp_path, model)).graph())
    details.show_node(figure.index.by_name["y"], figure, ["y"], [], None)
    assert [line.partition(": ")[0] for line in details.text().splitlines() if ": " in line] == roles


def test_an_output_shows_its_declared_shape_where_that_differs(details, tmp_path):
    document = Document(save_model(tmp_path, make_model("y = Relu(x)", {"x": noise(3)})))
    figure = Figure.of(document.graph())
    details.show_model(replace(document.info, outputs=(TensorInfo("y", "float32", (3,)),)), figure, ())
    assert "declares" not in details.text()
    details.show_model(replace(document.info, outputs=(TensorInfo("y", "float32", ("length",)),)), figure, ())
    assert "float32 3; the file declares float32 length" in details.text()


def test_one_early_node_does_not_move_its_group_up_the_outline(qtbot, tmp_path):
    body = """
        late__s = Shape(x) early__a = Relu(x) early__b = Tanh(early__a)
        late__c = Neg(early__b) late__d = Reshape(late__c, late__s) y = Abs(late__d)
    """
    model = named_like_modules(make_model(body, {"x": noise(2)}))
    outline = Outline()
    qtbot.addWidget(outline)
    outline.show()
    figure = Figure.of(Document(save_model(tmp_path, model)).graph())
    outline.show_graph(figure, Colouring("Nothing", np.full(len(figure.topology.outer), np.nan)))
    assert [outline.model().index(row, 0).data() for row in range(2)] == ["early", "late"]
