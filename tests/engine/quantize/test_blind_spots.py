"""The default requirement, and the warnings about what a search did not check."""

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.quantize import timing
from onnxscope.engine.quantize.blind_spots import default_requirement
from onnxscope.engine.text.steps import describe_verification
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


@pytest.mark.parametrize("rates", [(16000,), (16000, 8000, 8000)])
def test_a_quantized_branch_that_no_sample_enters_draws_a_warning(tmp_path, rates):
    body = """
        is_wide = Equal(rate, wide)
        y = If(is_wide) <
            then_branch = a () => (float[1,64] p) { p = MatMul(x, v) },
            else_branch = b () => (float[1,64] q) { q = MatMul(x, w) }>
    """
    weights = {"wide": np.array(16000), "v": noise(64, 64), "w": noise(64, 64, seed=1)}
    path = save_model(tmp_path, make_model(body, {"x": noise(1, 64), "rate": np.array(0)}, weights))
    (samples := tmp_path / "samples").mkdir()
    for number in range(8):
        np.savez(samples / f"{number}.npz", x=noise(1, 64, seed=number), rate=rates[number % len(rates)])
    result = Document(path).quantize(samples, ONE_THREAD, goal="size")
    warnings = [each for each in result.warnings if "No sample enters" in each]
    if len(rates) > 1:
        assert not warnings
    else:
        [warning] = warnings
        assert "else_branch of 'y'" in warning
        assert "1 quantized layer" in warning
