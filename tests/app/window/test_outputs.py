"""Outputs and intermediate tensors as pictures."""

import numpy as np
from PySide6.QtCore import Qt

from support.models import floats, make_model, noise, save_model


def test_a_click_on_an_output_shows_it_in_the_way_that_fits(user, tmp_path):
    body = """c = Conv(x, w) heat = ReduceMax<axes=[1]>(c) f = Flatten(c) logits = Sub(f, shift)"""
    weights = {"w": noise(8, 3, 1, 1), "shift": floats(100)}
    model = make_model(body, {"x": noise(1, 3, 16, 24)}, weights, outputs="heat, logits")
    user.open(save_model(tmp_path, model)).use_numpy().press(user.actions.run)
    outputs = user.panes.outputs
    pane = user.panes.tensor
    pictures = pane.pictures

    user.click_row(outputs.table, lambda output: output.name == "heat")
    assert pictures.isVisible()
    assert pane.view_as.currentText() == "Overlay on the input"
    assert pictures.photo.image.shape == (16, 24, 3)
    assert pictures.map.image.max() == np.float32(pane.statistics.maximum)
    user.qtbot.keyClick(pictures.opacity, Qt.Key.Key_Home)
    assert pictures.map.opacity() == 0
    user.qtbot.keyClick(pane.view_as, Qt.Key.Key_Up)
    user.wait()
    assert pictures.picture.choice.kind == "image"
    assert not pictures.map.isVisible()

    user.click_row(user.show(outputs).table, lambda output: output.name == "logits")
    assert pictures.top.isVisible()
    assert pictures.top.records[0].value == pane.statistics.maximum < 0
    user.qtbot.keyClick(pane.view_as, Qt.Key.Key_Home)
    assert pane.heat.isVisible()
    assert pane.shown.cell != (1, 1)
    assert pane.image.image.max() == pane.statistics.maximum

    user.click("c")
    user.keys("Ctrl+T")
    assert pictures.caption.text().startswith("Channels 0 to 7 of 8")
    user.click_plot(pictures.plot, 30, 8)
    assert pictures.picture.choice.channel == 1
