"""The boxes of the graph: how many fit, what they say, and where their edges arrive."""

import numpy as np
import pytest

from onnxscope.engine import Document
from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.canvas.view import READABLE_ZOOM
from onnxscope.views.graph.layout.compound import MAIN_GRAPH, lay_out
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.layered.wiring import WIRE_TIP, Tip
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.selection import Selection
from support.detector import detector
from support.models import make_model, named_like_modules, noise, save_model


def scene_of(folder, model):
    figure = Figure.of(Document(save_model(folder, model)).graph(shapes=False))
    return Scene(figure, lay_out(figure.topology, Folding()), MAIN_GRAPH)


def test_16_rows_of_an_unfolded_detector_fit_900_pixels(tmp_path):
    layout = scene_of(tmp_path, detector()).layout
    rects = layout.rects[~layout.is_frame] * READABLE_ZOOM
    assert len(set(rects[rects[:, 3] <= 900, 1])) >= 16


@pytest.mark.parametrize("order", [("a", "b", "c"), ("c", "a", "b")])
def test_edges_arrive_in_operand_order(tmp_path, order):
    body = f"a = Relu(x) b = Tanh(x) c = Neg(x) y = Concat<axis=0>({', '.join(order)})"
    scene = scene_of(tmp_path, make_model(body, {"x": noise(2)}))
    (target,) = scene.boxes_of(Selection("y"))
    wires = scene.layout.wires
    arrows = wires[(wires[:, WIRE_TIP] == Tip.ARROW) & (wires[:, 3] == scene.rect(target).top())]
    sources = arrows[np.argsort(arrows[:, 2]), 4].tolist()
    assert tuple(scene.node(box).name for box in sources) == order
    assert sorted(sources, key=lambda box: scene.rect(box).left()) == sources


def test_a_module_of_one_node_keeps_its_name_and_a_long_name_gets_room(tmp_path):
    long_name = "a_name_that_is_rather_longer_than_most"
    body = f"mlp__fc1__Relu = Relu(x) mlp__{long_name} = Tanh(mlp__fc1__Relu) y = Neg(mlp__{long_name})"
    scene = scene_of(tmp_path, named_like_modules(make_model(body, {"x": noise(2)})))
    (short,) = scene.boxes_of(Selection("mlp/fc1/Relu"))
    (long,) = scene.boxes_of(Selection(f"mlp/{long_name}"))
    assert scene.caption(short).subtitle == "fc1/Relu"
    assert scene.caption(long).subtitle == long_name
    assert scene.rect(long).width() > 2 * scene.rect(short).width() - 60
