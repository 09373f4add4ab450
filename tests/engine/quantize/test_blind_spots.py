"""The default requirement, and the warnings about what a search did not check."""

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.quantize import timing
from onnxscope.engine.quantize.blind_spots import default_requirement
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.quantization import Precision
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.workflows.export import export_step
from onnxscope.engine.workflows.workspace import Workspace
from support.models import make_model, noise, save_model
from support.quantizing import with_samples

ONE_THREAD = RunOptions(threads=1)


@pytest.fixture(autouse=True)
def few_timed_runs(monkeypatch):
    monkeypatch.setattr(timing, "_MAX_PAIRS", 3)


@pytest.mark.parametrize(
    ("inputs", "outputs", "metric"),
    [
        (["x"], {"y": noise(1, 8), "label": np.array([3])}, "cosine"),
        (["x"], {"y": noise(1, 1)}, "sqnr"),
        (["input_ids"], {"logits": noise(1, 4, 50)}, "kl"),
        (["input_ids"], {"logits": noise(1, 4, 50), "cross_attentions.0": noise(1, 2, 4, 9)}, "kl"),
        (["input_ids"], {"logits": noise(1, 4, 50), "embedding": noise(1, 9)}, "cosine"),
        (["input_ids"], {"last_hidden_state": noise(1, 4, 50)}, "cosine"),
        (["input_ids"], {"logits": noise(1, 4, 1)}, "cosine"),
        (["image"], {"logits": noise(1, 4, 50)}, "cosine"),
    ],
)
def test_the_default_metric_suits_the_outputs(inputs, outputs, metric):
    assert default_requirement(inputs, outputs).metric == metric


def test_a_single_score_beside_a_state_is_judged_or_draws_a_warning(tmp_path):
    inputs = {"x": noise(1, 64)}
    body = "state = MatMul(x, w)  logit = MatMul(state, v)  score = Sigmoid(logit)"
    model = make_model(body, inputs, {"w": noise(64, 64) / 8, "v": noise(64, 1) / 8}, outputs="score, state")
    path, samples = with_samples(tmp_path, (model, inputs), count=8)
    result = Document(path).quantize(samples, ONE_THREAD, goal="size")
    assert result.best.held_out[0].judged == ("score", "state")
    assert "No requirement judges" not in str(result.warnings)

    document = Document(path)
    result = document.quantize(samples, ONE_THREAD, require="cosine=0.99", goal="size")
    assert "No requirement judges score" in str(result.warnings)
    verdict = describe_verification(document.steps[-1].verification)
    assert verdict.endswith("Not judged: score, for which this metric has no meaning")


BRANCHES = """If(is_wide) <
    then_branch = a () => (float[1,64] p) { p = MatMul(x, v) },
    else_branch = b () => (float[1,64] q) { q = MatMul(x, w) }>"""
# In each, only a rate other than 16000 runs the node q.
CONTROL_FLOW = {
    "branch": f"y = {BRANCHES}",
    "nested branch": f"""always = Equal(rate, rate)  y = If(always) <
        then_branch = c () => (float[1,64] inner) {{ inner = {BRANCHES} }},
        else_branch = d () => (float[1,64] r) {{ r = Relu(x) }}>""",
    "loop": """p = MatMul(x, v)  again = Not(is_wide)  y = Loop(once, again, p) <
        body = e (int64 i, bool go, float[1,64] h) => (bool on, float[1,64] q) {
            on = Identity(go)  q = MatMul(h, w) }>""",
}


def with_rates(folder, body, rates):
    weights = {"wide": np.array(16000), "once": np.array(1), "v": noise(64, 64), "w": noise(64, 64, seed=1)}
    model = make_model(f"is_wide = Equal(rate, wide)  {body}", {"x": noise(1, 64), "rate": np.array(0)}, weights)
    (samples := folder / "samples").mkdir()
    for number in range(8):
        np.savez(samples / f"{number}.npz", x=noise(1, 64, seed=number), rate=rates[number % len(rates)])
    return save_model(folder, model), samples


@pytest.mark.parametrize("kind", CONTROL_FLOW)
@pytest.mark.parametrize(("rates", "in_float"), [((16000,), 1), ((16000, 8000, 8000), 0)])
def test_the_search_leaves_layers_that_no_sample_reaches_in_float(tmp_path, kind, rates, in_float):
    path, samples = with_rates(tmp_path, CONTROL_FLOW[kind], rates)
    document = Document(path)
    result = document.quantize(samples, ONE_THREAD, goal="size", seconds=1)
    assert result.best.layers.get(Precision.FLOAT32, 0) == in_float
    assert sum("leaves 1 layer there in float32" in each for each in result.warnings) == in_float
    assert document.steps[-1].verification.verdict == "passed"


@pytest.mark.parametrize("kind", CONTROL_FLOW)
@pytest.mark.parametrize(("rates", "verdict"), [((16000,), "inconclusive"), ((16000, 8000, 8000), "passed")])
def test_a_lossy_step_does_not_pass_on_nodes_that_no_sample_reaches(tmp_path, kind, rates, verdict):
    path, samples = with_rates(tmp_path, CONTROL_FLOW[kind], rates)
    budget = AccuracyBudget((Requirement("cosine", 0.99),), InputOptions(sources=(str(samples),)))
    workspace = Workspace(path)
    report = export_step(workspace.at(), tmp_path / "out.onnx", passes=[PassChoice("quantize-weights", {}, budget)])
    for verification in (report.steps[-1].verification, report.verification):
        assert verification.verdict == verdict
        assert bool(verification.never_ran) == (verdict == "inconclusive")


def test_a_weight_that_an_unreached_branch_shares_is_quantized_but_does_not_pass(tmp_path):
    path, samples = with_rates(tmp_path, CONTROL_FLOW["branch"].replace("x, w", "x, v"), (16000,))
    document = Document(path)
    result = document.quantize(samples, ONE_THREAD, goal="size", seconds=1)
    assert Precision.FLOAT32 not in result.best.layers
    assert "says nothing about 1 layer there" in str(result.warnings)
    assert document.steps[-1].verification.verdict == "inconclusive"


def test_a_search_whose_samples_reach_no_layer_is_refused(tmp_path):
    path, samples = with_rates(tmp_path, CONTROL_FLOW["branch"].replace("MatMul(x, v)", "Relu(x)"), (16000,))
    with pytest.raises(UsageError, match="nothing to quantize that the samples run"):
        Document(path).quantize(samples, ONE_THREAD)


@pytest.mark.parametrize(("rates", "verdict"), [((16000,), "inconclusive"), ((16000,) * 7 + (8000,), "passed")])
def test_a_requirement_does_not_hide_an_earlier_inconclusive_step(tmp_path, monkeypatch, rates, verdict):
    """clean-up changes a branch that its own sample misses, and that only the last held-out sample may enter."""
    monkeypatch.setattr("onnxscope.engine.verify.verifier._Trial.force_unreached", lambda *_: None)
    monkeypatch.setattr("onnxscope.engine.verify.cases.branch_seeking_inputs", lambda *_: [])
    branches = BRANCHES.replace("q = MatMul(x, w)", "same = Identity(x)  q = Relu(same)")
    path, samples = with_rates(tmp_path, f"y = {branches}", rates)
    inputs = InputOptions(sources=(str(samples),))
    passes = [
        PassChoice("clean-up", {}, AccuracyBudget(inputs=inputs)),
        PassChoice("quantize-weights", {}, AccuracyBudget((Requirement("cosine", 0.99),), inputs)),
    ]
    report = export_step(Workspace(path).at(), tmp_path / "out.onnx", passes=passes)
    assert report.steps[0].verification.verdict == "inconclusive"
    assert report.has_unproven_step
    for verification in (report.steps[1].verification, report.verification):
        assert verification.verdict == verdict
        assert "step 1, clean-up, is inconclusive" in describe_verification(verification)
