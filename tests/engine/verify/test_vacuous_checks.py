"""Checks that would pass whatever the model computes, or that would judge by another figure than the one asked for."""

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions, UsageError, check_budgets
from support.models import make_model, noise, save_model
from support.requiring import rounding_pair

NUMPY = RunOptions(backend="numpy")
X = {"x": -np.ones(4, np.float32)}
# Each gives a tensor `t` with no numbers in it for negative inputs.
BLANKS = {"NaN": "t = Sqrt(x)", "empty": "c = Greater(x, zero) t = Compress(x, c)"}


def scaled(folder, factor, start="t = Identity(x)"):
    weights = {"w": np.float32(factor), "zero": np.float32(0)}
    document = Document(save_model(folder, make_model(f"{start} y = Mul(t, w)", X, weights), f"{factor}.onnx"))
    document.set_inputs(arrays=X)
    return document


@pytest.mark.parametrize("start", BLANKS.values(), ids=BLANKS)
def test_two_models_that_give_no_numbers_are_not_shown_to_agree(tmp_path, start):
    old = scaled(tmp_path, 1, start)
    new = scaled(tmp_path, 5, start)
    diagnosis = new.diagnose(old)
    assert diagnosis.verdict == "inconclusive"
    assert any("no numbers in y" in note for note in diagnosis.notes)
    (check,) = check_budgets(new.compare(old, NUMPY, runs=1, tolerance=1e-3), tolerance=1e-3).checks
    assert check.verdict == "inconclusive"
    assert "no numbers in y" in check.message


@pytest.mark.parametrize("start", BLANKS.values(), ids=BLANKS)
def test_one_sample_with_numbers_is_enough(tmp_path, start):
    (tmp_path / "samples").mkdir()
    for name, sign in (("a", 1), ("b", -1), ("c", 1)):
        np.savez(tmp_path / "samples" / name, x=sign * X["x"])
    old = scaled(tmp_path, 1, start)
    new = scaled(tmp_path, 1.0001, start)
    old.set_inputs()
    new.set_inputs()
    assert new.diagnose(old, samples=tmp_path / "samples").verdict == "passed"


def test_an_edit_of_a_model_that_gives_only_nan_is_not_shown_to_keep_its_results(tmp_path):
    step = scaled(tmp_path, 1, BLANKS["NaN"]).set_weight("w", np.float32(5))
    assert step.verification.verdict == "inconclusive"


@pytest.mark.parametrize(("factor", "tolerance", "verdict"), [(1.0005, 1e-5, "failed"), (1.01, 0.1, "passed")])
def test_the_gate_judges_by_the_tolerance_that_it_is_given(tmp_path, factor, tolerance, verdict):
    comparison = scaled(tmp_path, factor).compare(scaled(tmp_path, 1), NUMPY, runs=1)
    assert check_budgets(comparison, tolerance=tolerance).verdict == verdict
    with pytest.raises(UsageError, match="must be a number"):
        check_budgets(comparison, tolerance=np.inf)


def test_the_gate_refuses_a_tolerance_that_the_samples_were_not_searched_for(tmp_path):
    old, new, samples = rounding_pair(tmp_path)

    def compared(**options):
        return Document(new).compare(Document(old), NUMPY, runs=1, require="cosine=0.9", samples=samples, **options)

    with pytest.raises(UsageError, match="same tolerance"):
        check_budgets(compared(), tolerance=1e-6)
    assert check_budgets(compared(tolerance=1e-6), tolerance=1e-6).verdict == "failed"


def test_a_size_budget_sees_what_the_steps_did(tmp_path):
    path = save_model(tmp_path, make_model("y = MatMul(x, w)", {"x": noise(1, 64)}, {"w": noise(64, 64)}))
    half = Document(path)
    half.apply("to-float16")
    comparison = Document(path).compare(half, NUMPY, runs=1)
    assert comparison.size_bytes.after / comparison.size_bytes.before == pytest.approx(2, rel=0.1)
    assert check_budgets(comparison, ["size=0%"]).verdict == "failed"


def save_samples(folder, scale, width=8):
    folder.mkdir()
    for number in range(4):
        np.savez(folder / str(number), x=np.linspace(1, 2 + number, width, dtype=np.float32)[None] * scale)
    return folder


@pytest.mark.parametrize(("scale", "verdict"), [(1, "passed"), (400, "failed")])
def test_a_requirement_sees_an_overflow_that_the_cpu_provider_hides(tmp_path, scale, verdict):
    model = make_model("a = Mul(x, x) y = Mul(a, w)", {"x": noise(1, 8)}, {"w": np.float32([1e-3])})
    samples = save_samples(tmp_path / "samples", scale)
    (step,) = Document(save_model(tmp_path, model)).optimize("to-float16", require="cosine=0.99", samples=samples)
    assert step.verification.verdict == verdict


def test_samples_count_as_held_out_only_if_they_were_for_every_step(tmp_path):
    model = make_model("m = MatMul(x, w) s = Sin(m) y = Add(s, m)", {"x": noise(1, 64)}, {"w": noise(64, 64)})
    document = Document(save_model(tmp_path, model))
    first = save_samples(tmp_path / "first", 1, width=64)
    (step,) = document.optimize("quantize-static", require="cosine=0.9", samples=first)
    assert "were held out" in step.verification.note
    second = save_samples(tmp_path / "second", 1, width=64)
    (step,) = document.optimize("to-float16", require="cosine=0.9", samples=second)
    assert "another set of samples" in step.verification.note
