"""The Quantize pane, from a folder of samples to an exported file."""

import pytest
from PySide6.QtWidgets import QFileDialog

from onnxscope.app.state.view import ColourMode
from onnxscope.engine.records.quantization import Precision
from onnxscope.resources import SAMPLES
from onnxscope.views.style.colours import AMBER, BLUE
from support.quantizing import cnn, relative_error, run_file, with_samples
from support.window import LEFT


def test_from_a_folder_of_samples_to_an_exported_file(user, tmp_path, monkeypatch):
    model, inputs = cnn()
    path, samples = with_samples(tmp_path, (model, inputs))
    user.open(path)
    user.keys("Ctrl+Alt+Q")
    pane = user.panes.quantize
    assert pane.isVisible()
    assert pane.backend.currentText().startswith("ONNX Runtime")

    def click(button):
        user.qtbot.mouseClick(button, LEFT)
        user.wait()

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(samples))
    click(pane.browse)
    user.qtbot.keyClicks(pane.requirement, "kl")
    click(pane.start)
    assert "A requirement is top1=0.98" in user.message
    user.qtbot.keyClicks(pane.requirement, "=0.01")
    pane.seconds.setValue(30)
    pane.reduce_range.setChecked(True)
    user.qtbot.mouseClick(pane.start, LEFT)
    user.qtbot.waitUntil(lambda: pane.result.advice.text().startswith("Working"))
    user.wait()
    result = pane.quantization
    assert pane.selected is result.best
    assert "8 held-out samples" in pane.result.summary.text()
    assert [x for x, _ in pane.by_latency.points] == [each.latency_ms for each in result.candidates]
    assert len(pane.by_size.points) == len(pane.table.records) == len(result.candidates)

    user.click_row(pane.table, lambda each: each.layers == {Precision.WEIGHTS_8: 5})
    assert not pane.ranges.isVisible()
    click(pane.apply)
    assert user.state.view.colour_mode is ColourMode.PRECISION
    assert user.colour("stem") == AMBER
    assert pane.isVisible()

    # Another candidate takes the first one's place.
    user.click_row(pane.table, lambda each: each.layers == {Precision.STATIC_INT8: 5})
    static = pane.selected
    assert static.steps[-1].options.get("reduce_range", True)
    click(pane.apply)
    assert [step.info.name for step in user.state.steps][1:] == ["quantize-static"]
    assert user.state.steps.current.info.verification.verdict == "passed"
    assert user.colour("stem") == BLUE
    user.click("middle")
    assert pane.ranges.tensors.currentData() == "r2"
    assert pane.ranges.range.getRegion() == pytest.approx(static.ranges["r2"])
    assert sum(result.histograms["r2"].counts) == 24 * 16 * 6 * 6

    user.actions.close.trigger()
    user.reply("Cancel")
    assert user.state.quantization.result is result
    assert not user.state.would_lose_search(keeps_steps=True)

    output = user.answer(tmp_path / "out.onnx")
    user.actions.export_step.trigger()
    user.wait()
    assert "The ranges come from 24 samples" in user.message
    assert not user.state.would_lose_search()
    got, ops = run_file(output, inputs)
    assert ops["QLinearConv"] == 4
    assert relative_error(got, run_file(path, inputs)[0]) < 0.03

    index = result.candidates.index(result.best)
    user.click_plot(pane.by_size.widget, *pane.by_size.points[index])
    assert pane.selected.size_bytes == pytest.approx(result.best.size_bytes, rel=0.2)


def test_another_model_starts_with_no_samples_and_no_requirement(user):
    user.open(SAMPLES[0].path)
    user.keys("Ctrl+Alt+Q")
    pane = user.panes.quantize
    pane.samples.setText("photos")
    pane.requirement.setFocus()
    user.qtbot.keyClicks(pane.requirement, "cosine=0.9")
    popup = pane.requirement.completer().popup()
    assert popup.isVisible()
    user.qtbot.keyClicks(pane.requirement, "9")
    user.qtbot.waitUntil(popup.isHidden)
    user.open(SAMPLES[1].path)
    user.keys("Ctrl+Alt+Q")
    assert not pane.samples.text()
    assert not pane.requirement.text()


def test_a_candidate_goes_above_engine_passes_that_changed_nothing(user, tmp_path):
    path, samples = with_samples(tmp_path, cnn(), count=4)
    user.open(path)
    user.use_numpy()
    user.actions.run_all.trigger()
    user.wait()
    user.keys("Ctrl+Alt+Q")
    pane = user.panes.quantize
    pane.samples.setText(str(samples))
    pane.seconds.setValue(1)
    for button in (pane.start, pane.apply):
        user.qtbot.mouseClick(button, LEFT)
        user.wait()
    pipeline = user.state.pipeline
    assert pipeline.passes[user.state.steps.number - 1] == pane.selected.steps[-1]
    assert all(map(pipeline.is_standard, pipeline.passes[: user.state.steps.number]))
