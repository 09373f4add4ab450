"""Captures hold generations, and a comparison finds the first token that differs."""

from dataclasses import replace

import pytest

from language_models import Sizes, write_folder
from onnxscope.engine import Document, RunOptions, check_budgets, read_capture
from onnxscope.engine.profile.generation_comparison import compare_generations
from onnxscope.engine.profile.statistics import latency_of
from onnxscope.engine.records.errors import UsageError
from support.language import TEXT, forbid_token

NUMPY = RunOptions(backend="numpy")


@pytest.fixture(scope="module")
def document(language_folders):
    return Document(language_folders["genai"])


@pytest.fixture(scope="module")
def generation(document):
    return document.generate(NUMPY, prompt=TEXT, tokens=12, runs=1)


def test_two_exports_of_a_model_give_the_same_tokens(document, language_folders):
    result = Document(language_folders["optimum"]).compare_generations(document, NUMPY, prompt=TEXT, tokens=6, runs=1)
    assert result.generation.tokens_compared == 6
    assert result.mismatches == ()
    assert result.generation.kv_cache_bytes.verdict == "same"
    assert check_budgets(result, same_tokens=True).verdict == "passed"
    with pytest.raises(UsageError, match="--same-tokens"):
        check_budgets(result, tolerance=0.1)


def test_a_capture_is_compared_with_a_model_from_its_own_prompt(document, generation, language_folders, tmp_path):
    document.capture(tmp_path / "before.oxs", generations=[generation])
    assert read_capture(tmp_path / "before.oxs").latest_generation == generation

    forbidden = generation.token_ids[4]
    assert generation.token_ids.index(forbidden) == 4
    changed = Document(forbid_token(language_folders.copy("genai", tmp_path), forbidden))
    result = changed.compare(tmp_path / "before.oxs", runs=1)
    found = result.generation.first_difference
    assert found.index == 4
    assert found.before_id == forbidden != found.after_id
    assert found.preceding_text == "".join(generation.token_texts[:4])
    (check,) = check_budgets(result, same_tokens=True).checks
    assert check.verdict == "failed"
    assert "first differ at new token 5" in check.message


def test_the_tokens_of_different_prompts_neither_pass_nor_fail(generation):
    other = replace(generation, prompt_ids=generation.prompt_ids[::-1])
    assert check_budgets(compare_generations(generation, other), same_tokens=True).verdict == "inconclusive"


def test_the_first_token_has_a_budget_of_its_own(generation):
    before = replace(generation, ttft=latency_of([10.0] * 10))
    after = replace(generation, ttft=latency_of([20.0] * 10))
    gate = check_budgets(compare_generations(before, after), ["ttft=10%", "latency=10%"])
    assert [(check.name, check.verdict) for check in gate.checks] == [("ttft", "failed"), ("latency", "passed")]


def test_a_text_that_ends_early_does_not_pass_as_using_less_memory(generation):
    result = compare_generations(generation, replace(generation, token_ids=generation.token_ids[:5]))
    assert check_budgets(result, ["latency=10%"]).verdict == "passed"
    with pytest.raises(UsageError, match="new tokens: 12 → 5"):
        check_budgets(result, ["memory=0"])


def test_a_longer_prompt_is_a_mismatch(generation):
    result = compare_generations(generation, replace(generation, prompt_ids=generation.prompt_ids * 2))
    with pytest.raises(UsageError, match="prompt tokens"):
        check_budgets(result, ["ttft=10%"])


def test_the_size_is_that_of_all_the_files_that_ran(language_folders, tmp_path):
    folders = (write_folder("merged", tmp_path / "merged", Sizes(layers=1)), language_folders["split"])
    sizes = [sum(file.stat().st_size for file in folder.glob("*.onnx*")) for folder in folders]
    before, after = map(Document, folders)
    request = {"prompt": TEXT, "tokens": 2, "runs": 1}
    before.capture(tmp_path / "before.oxs", generations=[before.generate(NUMPY, **request)])
    interleaved = after.compare_generations(before, NUMPY, **request)
    captured = after.compare(tmp_path / "before.oxs", runs=1)
    for result in (interleaved, captured):
        assert [result.size_bytes.before, result.size_bytes.after] == sizes
