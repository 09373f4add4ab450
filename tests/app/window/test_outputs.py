"""Outputs and intermediate tensors as visualizations."""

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
    visualizations = pane.visualizations

    user.click_row(outputs.table, lambda output: output.name == "heat")
    assert visualizations.isVisible()
    assert pane.view_as.currentText() == "Overlay on the input"
    assert visualizations.photo.image.shape == (16, 24, 3)
    assert visualizations.map.image.max() == np.float32(pane.statistics.maximum)
    user.qtbot.keyClick(visualizations.opacity, Qt.Key.Key_Home)
    assert visualizations.map.opacity() == 0
    user.qtbot.keyClick(pane.view_as, Qt.Key.Key_Up)
    user.wait()
    assert visualizations.visualization.choice.kind == "image"
    assert not visualizations.map.isVisible()

    user.click_row(user.show(outputs).table, lambda output: output.name == "logits")
    assert visualizations.top.isVisible()
    assert visualizations.top.records[0].value == pane.statistics.maximum < 0
    user.qtbot.keyClick(pane.view_as, Qt.Key.Key_Home)
    assert pane.heat.isVisible()
    assert pane.shown.cell != (1, 1)
    assert pane.image.image.max() == pane.statistics.maximum

    user.click("c")
    user.keys("Ctrl+T")
    assert visualizations.caption.text().startswith("Channels 0 to 7 of 8")
    user.click_plot(visualizations.plot, 30, 8)
    assert visualizations.visualization.choice.channel == 1
