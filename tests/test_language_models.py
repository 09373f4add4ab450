"""The tiny language models must be able to show a wrong KV cache, or the tests that use them prove nothing."""

import numpy as np
import pytest

from language_models import KINDS, write_folder
from language_models.encoder_decoder import FRAMES, MEL_BINS
from language_models.tokenizer import WORD_IDS
from support.greedy import greedy

PROMPT = WORD_IDS[3:60:7]


@pytest.mark.parametrize("kind", KINDS)
def test_tokens_are_varied_words_that_depend_on_the_whole_prompt(kind, tmp_path):
    folder = write_folder(kind, tmp_path)
    if kind == "speech":
        prompt, other = np.random.default_rng(0).standard_normal((2, 1, MEL_BINS, FRAMES), np.float32)
        others = [other]
    else:
        prompt = PROMPT
        others = [[*PROMPT[:index], WORD_IDS[0], *PROMPT[index + 1 :]] for index in (0, 4, 8)]
    result = greedy(folder, prompt, 32)
    assert set(result.token_ids) <= set(WORD_IDS)
    assert len(set(result.token_ids)) >= 12
    assert result.margin > 1e-3
    for other in others:
        assert greedy(folder, other, 16).token_ids != result.token_ids[:16]


@pytest.mark.parametrize(("kind", "twin"), [("genai", "optimum"), ("merged", "split")])
def test_two_forms_of_a_model_agree(kind, twin, tmp_path):
    first = greedy(write_folder(kind, tmp_path / kind), PROMPT, 16)
    second = greedy(write_folder(twin, tmp_path / twin), PROMPT, 16)
    np.testing.assert_allclose(first.logits, second.logits, atol=1e-3)
