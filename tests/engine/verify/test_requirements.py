"""The metrics behind --require, against values worked out by hand."""

import math

import numpy as np
import pytest

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.requirements import METRICS, Requirement
from onnxscope.engine.text.requirements import describe_accuracy, parse_requirements, requirement_text
from onnxscope.engine.verify.requirements import measure, measure_accuracy

LENIENT = {"top1": 0, "kl": 1e9, "cosine": -1, "sqnr": -1e9}
LOGITS = np.float32([[1, 2, 3], [3, 1, 0]])


def accuracy(text, *pairs):
    (requirement,) = parse_requirements(text)
    return measure_accuracy(requirement, ((f"s{at}", got, want) for at, (got, want) in enumerate(pairs)))


def test_each_metric_has_its_defined_value():
    p = np.float32([[0.5, 0.5], [0.9, 0.1]])
    q = np.float32([[0.25, 0.75], [0.9, 0.1]])
    divergence = (0.5 * math.log(2) + 0.5 * math.log(2 / 3)) / 2
    assert measure("kl", q, p) == pytest.approx(divergence)
    assert measure("kl", np.log(q) + 7, np.log(p) - 2) == pytest.approx(divergence, rel=1e-5)
    assert measure("top1", q, p) == 0.5
    assert measure("cosine", np.float32([[1], [1]]), np.float32([[1], [0]])) == pytest.approx(math.sqrt(0.5))
    assert measure("sqnr", LOGITS * 1.1, LOGITS) == pytest.approx(20, abs=1e-4)


def test_masked_logits_and_probabilities_rounded_to_zero_have_a_finite_divergence():
    masked = np.float32([0, 0, -np.inf])
    assert measure("kl", masked, masked) == 0
    assert 0 < measure("kl", np.float32([1, 0]), np.float32([0.999, 0.001])) < 0.1


def test_equal_outputs_meet_the_strictest_requirements():
    outputs = {"y": np.random.default_rng(0).standard_normal((3, 777)).astype(np.float16)}
    for text in ("top1=100%", "kl=0", "cosine=1", "sqnr=500dB"):
        assert accuracy(text, (outputs, outputs)).passed


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_value_that_is_not_finite_fails_any_requirement(metric, bad):
    broken = LOGITS.copy()
    broken[0, 2] = bad
    good = {"y": LOGITS}
    found = accuracy(f"{metric}={LENIENT[metric]}", (good, good), ({"y": broken}, good))
    assert not found.passed
    assert "cannot be measured on s1" in describe_accuracy(found)


@pytest.mark.parametrize("metric", METRICS)
def test_nan_on_both_sides_another_shape_and_a_missing_output_fail(metric):
    text = f"{metric}={LENIENT[metric]}"
    nans = {"y": LOGITS * np.nan}
    assert not accuracy(text, (nans, nans)).passed
    assert not accuracy(text, ({"y": LOGITS.T}, {"y": LOGITS})).passed
    assert not accuracy(text, ({"y": LOGITS}, {"y": LOGITS, "z": LOGITS})).passed


def test_the_mean_is_over_samples_and_the_worst_output_decides():
    want = {"a": LOGITS, "b": LOGITS}
    found = accuracy("top1=0.6", (want, want), ({"a": LOGITS, "b": -LOGITS}, want))
    assert found.value == 0.5
    assert found.output == "b"
    assert found.worst_sample == "s1"
    assert not found.passed


def test_an_exact_sample_does_not_hide_a_noisy_one():
    want = {"y": LOGITS}
    assert accuracy("sqnr=30", (want, want), ({"y": LOGITS * 1.1}, want)).value == pytest.approx(20, abs=1e-4)


def test_the_cache_neither_dilutes_nor_decides():
    cache = LOGITS[None, None]
    want = {"logits": LOGITS, "present.0.key": cache, "present_value_0": cache}
    assert accuracy("cosine=0.9", (want | {"logits": -LOGITS}, want)).value == pytest.approx(-1)
    found = accuracy("cosine=0.9", (want | {"present.0.key": -cache}, want))
    assert found.passed
    assert "Not judged: 2 outputs of the KV cache." in describe_accuracy(found)


@pytest.mark.parametrize("name", ["present", "present_probability", "past_interval"])
def test_scores_that_are_only_named_like_a_cache_are_judged(name):
    want = {"logits": LOGITS, name: LOGITS}
    assert not accuracy("cosine=0.9", (want | {name: -LOGITS}, want)).passed


@pytest.mark.parametrize("metric", METRICS)
def test_detections_where_the_reference_has_none_fail(metric):
    text = f"{metric}={LENIENT[metric]}"
    some = {"boxes": LOGITS}
    none = {"boxes": LOGITS[:0]}
    assert accuracy(text, (some, some), (none, none)).passed
    assert not accuracy(text, (some, some), (some, none)).passed


@pytest.mark.parametrize("metric", ["top1", "kl", "cosine"])
@pytest.mark.parametrize("output", [np.float32(3), np.float32([[3]]), np.int64([4, 7])])
def test_a_metric_that_would_always_pass_is_refused(metric, output):
    with pytest.raises(UsageError, match=f"{metric} needs an output"):
        accuracy(f"{metric}=0.5", ({"y": output * 2}, {"y": output}))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_output_that_is_not_judged_is_named_and_must_stay_finite(bad):
    want = {"y": LOGITS, "score": np.float32([1])}
    assert "Not judged: score" in describe_accuracy(accuracy("kl=1", (want, want)))
    assert not accuracy("kl=1", (want | {"score": np.float32([bad])}, want)).passed


def test_requirements_are_read_as_people_type_them():
    found = parse_requirements([" Top-1 = 98.1% ", "KL=1e-2", "sqnr=30 dB"])
    assert found == (Requirement("top1", 0.981), Requirement("kl", 0.01), Requirement("sqnr", 30))
    assert parse_requirements(map(requirement_text, found)) == found


@pytest.mark.parametrize("texts", ["", "kl", "kl=nan", "kl=inf", "kl=-1", "top1=98", "psnr=3", ["kl=1", "kl=2"]])
def test_a_bad_requirement_is_refused(texts):
    with pytest.raises(UsageError):
        parse_requirements(texts)
