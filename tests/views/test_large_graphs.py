"""What keeps the window quick on large graphs must not change what it shows."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QImage, QPainter, QTransform
from PySide6.QtWidgets import QApplication

from onnxscope.engine import Document, RunOptions
from onnxscope.views.graph.canvas import bundles
from onnxscope.views.graph.canvas.painting import ScenePainter
from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.graph.colouring import by_kind
from onnxscope.views.graph.layout.compound import MAIN_GRAPH, lay_out
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes import profile_pane
from onnxscope.views.panes.modules import ModulesPane
from onnxscope.views.style.theme import LIGHT
from support.models import make_model, noise, save_model

SIDE = 400


@pytest.fixture(scope="module")
def fan(tmp_path_factory):
    names = [f"r{at}" for at in range(600)]
    body = " ".join(f"{name} = Relu(s)" for name in names)
    model = make_model(f"s = Neg(x) {body} y = Sum({', '.join(names)})", {"x": noise(3)})
    return Document(save_model(tmp_path_factory.mktemp("fan"), model))


def ink(style, area):
    """By pixel, whether anything is painted there."""
    image = QImage(SIDE, SIDE, QImage.Format.Format_RGB32)
    image.fill(Qt.GlobalColor.white)
    zoom = SIDE / area.width()
    with QPainter(image) as painter:
        to_screen = QTransform.fromScale(zoom, zoom).translate(-area.left(), -area.top())
        ScenePainter(painter, style, LIGHT, area, to_screen).paint()
    return np.frombuffer(image.constBits(), np.uint32).reshape(SIDE, SIDE) != 0xFFFFFFFF


def grown(pixels):
    return np.any([np.roll(pixels, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)], axis=0)


@pytest.mark.parametrize("zoom", [0.1, 1.0])
@pytest.mark.parametrize("across", [0.3, 0.5])
def test_a_thinned_bundle_of_wires_looks_the_same(qapp, monkeypatch, fan, zoom, across):
    figure = Figure.of(fan.graph())
    scene = Scene(figure, lay_out(figure.topology, Folding()), MAIN_GRAPH)
    style = SceneStyle(scene, by_kind(figure))
    area = QRectF(across * scene.bounds.width() - SIDE / zoom / 2, 0, SIDE / zoom, SIDE / zoom)
    wires = scene.layout.wires[scene.wires_in(area)]
    assert len(bundles.distinct_wires(wires, area, (zoom, zoom), is_curved=zoom == 1)) < len(wires) / 2

    thinned = ink(style, area)
    monkeypatch.setattr(bundles, "_MIN_WIRES_TO_THIN", 10**9)
    whole = ink(style, area)
    assert whole.any()
    assert np.count_nonzero(whole & ~grown(thinned)) == 0


def test_a_profile_that_arrives_while_another_is_drawn_takes_its_place(qtbot, monkeypatch, fan):
    monkeypatch.setattr(profile_pane, "_SLICE_SECONDS", 0)
    first = fan.profile(RunOptions(backend="numpy"), warmup=0, runs=1)
    second = replace(first, kernels=first.kernels[:3], allocations=())
    pane = ModulesPane()
    qtbot.addWidget(pane)
    pane.show()
    pane.show_profile(first)
    QApplication.processEvents()
    assert not pane.is_settled
    assert pane.is_empty

    pane.show_profile(second)
    qtbot.waitUntil(lambda: pane.is_settled)
    assert not pane.is_empty
    assert pane.drawn is second
    rows = map(pane.tree.topLevelItem, range(pane.tree.topLevelItemCount()))
    assert sum(len(row.module.kernels) for row in rows) == 3
    assert pane.blocks.spans[0].module.kernels == second.kernels
