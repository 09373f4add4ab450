"""Converting to float16, finding the lost accuracy, and converting again."""

import numpy as np
from PySide6.QtGui import QGuiApplication

from onnxscope.app.state.view import ColourMode
from onnxscope.engine import Document
from onnxscope.engine.records.accuracy import Diagnosis, Sensitivity
from onnxscope.engine.records.steps import OutputError, PassChoice
from onnxscope.views.panes.accuracy import AccuracyPane
from support.models import floats, make_model, noise, save_model
from support.requiring import COSINE, rounding_pair
from support.window import LEFT

X = {"x": noise(4, 32)}


def number_of(user, name):
    return [choice.name for choice in user.state.pipeline.passes].index(name) + 1


def convert(user, path):
    user.open(path).use_numpy()
    user.state.set_pipeline(user.state.pipeline.with_choice(PassChoice("to-float16")))
    user.window.controllers.passes.go_to(number_of(user, "to-float16"))
    user.wait()


def test_converting_with_the_keep_list_converts_and_says_how_it_went(user, tmp_path):
    # Earlier passes remove the Identity and fold the constant, which the list may name all the same.
    body = "k = Mul(big, big) i = Identity(x) b = Mul(i, k) s = Mul(b, b) r = ReduceMax<axes=[1]>(s) y = Div(s, r)"
    path = save_model(tmp_path, make_model(body, X, {"big": floats(45)}))
    convert(user, path)
    pane = user.show(user.panes.accuracy)
    user.qtbot.keyClicks(pane.tolerance, "3e-3")
    user.click_widget(pane.against_original)
    assert user.state.view.colour_mode is ColourMode.ERROR
    keep = pane.diagnosis.keep
    user.click_widget(pane.apply)
    assert user.state.current_recipe.passes[-1] == PassChoice("to-float16", {"keep": keep})
    assert pane.isVisible()
    assert pane.result.summary.text().startswith("Passed")
    assert "tolerance 3.0e-03" in pane.result.summary.text()
    assert "The reference is the original." in pane.result.summary.text()
    user.actions.run_all.trigger()
    user.wait()
    assert user.state.steps.number == len(user.state.pipeline.passes)

    # A second list adds to the first, without which the overflow would be back.
    user.show(pane).tolerance.setText("1e-6")
    user.click_widget(pane.against_original)
    user.click_widget(pane.apply)
    assert set(user.state.current_recipe.passes[-1].options["keep"]) > set(keep)
    assert pane.diagnosis.verdict == "passed"


def test_continue_runs_only_what_is_left(user, tmp_path):
    body = "a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = Sigmoid(c)"
    path = save_model(tmp_path, make_model(body, X, {"w": noise(32, 32)}))
    convert(user, path)
    document = Document(path)
    document.apply("to-float16")
    cut_short = document.diagnose(seconds=1e-9)
    user.state.set_diagnosis(user.state.results, cut_short, None)
    pane = user.show(user.panes.accuracy)
    assert pane.resume.isVisible()
    user.click_widget(pane.resume)
    assert pane.diagnosis.untried == 0
    assert cut_short.culprits[0] in pane.diagnosis.culprits
    assert not pane.resume.isVisible()


def test_the_list_leads_with_nodes_that_recover_something(qtbot):
    def row(name, gain, overflow=False):
        return Sensitivity(name, "Add", (name,), name, gain, None, 1.0, None, None, overflow)

    rows = row("mask", 0.0, overflow=True), row("untried", None), row("helps", 0.4), row("harms", -0.1)
    outputs = (OutputError("y", 0.1, 0.1, 0.9, 0.01),)
    pane = AccuracyPane()
    qtbot.addWidget(pane)
    pane.show_state(Diagnosis("failed", False, outputs, relative_l2=0.1, culprits=rows), idle=True, has_passes=True)
    assert [each.node for each in pane.table.records] == ["helps"]
    pane.show_all.click()
    assert len(pane.table.records) == 4
    pane.show_state(Diagnosis("failed", False, outputs, culprits=rows[:2]), idle=True, has_passes=True)
    assert "Of the 1 node tried, none reduces" in pane.result.summary.text()


def test_the_float16_log_names_real_casts_and_norms_still_fuse(user, tmp_path):
    body = """a = MatMul(x, w) t = Tanh(a) m = ReduceMean<axes=[-1]>(t) d = Sub(t, m) p = Pow(d, two)
        v = ReduceMean<axes=[-1]>(p) e = Add(v, epsilon) q = Sqrt(e) n = Div(d, q) g = Mul(n, scale) o = Add(g, bias)
        y = MatMul(o, w)"""
    weights = {"w": noise(32, 32), "scale": noise(32), "bias": noise(32)}
    weights |= {"two": np.float32(2), "epsilon": np.float32(1e-5)}
    convert(user, save_model(tmp_path, make_model(body, X, weights, opset=13)))
    steps = user.state.steps
    real = {*steps[steps.number - 1].figure.index.by_name, *steps.current.figure.index.by_name}
    lines = [line for line in user.show(user.panes.diff).table.records if line in steps.current.info.rewrites]
    listed = {name for line in lines for name in (*line.added, *line.removed, *line.changed)}
    assert any(
        steps.current.figure.index.by_name[name].op == "Cast" for name in listed & set(steps.current.info.diff.added)
    )
    assert listed <= real

    user.window.controllers.passes.go_to(number_of(user, "fuse-norms"))
    user.wait()
    assert steps.current.info.verification.verdict == "passed"
    assert not {"ReduceMean", "Sqrt"} & {node.op for node in user.graph.figure.index.graph.nodes}


def test_a_requirement_is_judged_on_samples_in_both_panes(user, tmp_path):
    old, new, samples = rounding_pair(tmp_path)
    user.open(new).use_numpy()
    for pane, button in ((user.panes.compare, "run_model"), (user.panes.accuracy, "against_model")):
        user.show(pane)
        user.qtbot.keyClicks(pane.require, "cosine=0.999")
        pane.samples.setText(str(samples))
        user.answer(old)
        user.click_widget(getattr(pane, button))
        assert pane.result.summary.text().startswith("Failed")
        assert f"is {COSINE:.4f}" in pane.result.summary.text()
    assert not pane.apply.isVisible()
    user.qtbot.mouseClick(pane.copy, LEFT)
    assert QGuiApplication.clipboard().text() == "y"
