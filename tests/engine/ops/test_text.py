"""The operators on strings and tokens, held against ONNX Runtime."""

import sys

import numpy as np
import pytest

from onnxscope.engine.records.errors import ModelError, UnsupportedError
from support.models import floats, ints, on_numpy
from support.nodes import check_node, one_node, strings

# ONNX Runtime asks the system for it, and Windows has other names.
UNICODE_LOCALE = "en-US" if sys.platform == "win32" else "C.UTF-8"
TEXTS = strings("The  café, in the way", "", " a\tb c ", "Straße ΟΔΟΣ", "the", "x1-y22--z333")


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_case_sensitive", [0, 1])
@pytest.mark.parametrize("stopwords", [None, ["the"], ["THE", "way"]], ids=str)
def test_string_normalizer(action, is_case_sensitive, stopwords):
    options = {"case_change_action": action, "is_case_sensitive": is_case_sensitive, "stopwords": stopwords}
    for x in (TEXTS, TEXTS[None], strings("the"), strings("the", "the")[None]):
        check_node("StringNormalizer", [x], opset=10, locale=UNICODE_LOCALE, **options)


def test_string_normalizer_in_the_c_locale():
    check_node("StringNormalizer", [TEXTS], opset=10, locale="C", case_change_action="UPPER")


def test_string_concat():
    check_node("StringConcat", [TEXTS[:, None], strings("é", "")], opset=20)
    check_node("StringConcat", [np.array("a", object), np.array("b", object)], opset=20)


@pytest.mark.parametrize("delimiter", [None, "", " ", "-", "--"])
@pytest.mark.parametrize("maxsplit", [None, 0, 1, 2])
def test_string_split(delimiter, maxsplit):
    check_node("StringSplit", [TEXTS.reshape(2, 3)], outputs=2, opset=20, delimiter=delimiter, maxsplit=maxsplit)


@pytest.mark.parametrize("pattern", [r"\w+", r"[\w ]+", "(?i)THE", r".*\d{3}", "t|the", ".*é.*", ""])
def test_regex_full_match(pattern):
    check_node("RegexFullMatch", [TEXTS.reshape(3, 2)], opset=20, pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "error", "cause"),
    [
        (r"\p{L}+", UnsupportedError, "only RE2"),
        ("[[:alpha:]]", UnsupportedError, "only RE2"),
        ("(", ModelError, "invalid"),
    ],
)
def test_a_pattern_that_cannot_be_followed_is_refused(pattern, error, cause):
    with pytest.raises(error, match=cause):
        on_numpy(*one_node("RegexFullMatch", [TEXTS], opset=20, pattern=pattern))


@pytest.mark.parametrize(
    "rule",
    [
        *({"tokenexp": each} for each in ("[a-zA-Z0-9_]+", r"\b\w\w+\b", ".", "t|th|the", "[a-z]*", "none")),
        *({"separators": each} for each in ([" "], [" ", ",", r"\-"], ["-|--"], ["[ ,]+"])),
    ],
    ids=str,
)
@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("mincharnum", [1, 3])
def test_tokenizer(rule, mark, mincharnum):
    if rule.get("tokenexp") == ".":
        mincharnum = 1
    options = {"mark": mark, "mincharnum": mincharnum, "pad_value": "#", **rule}
    for x in (TEXTS, TEXTS.reshape(3, 2), strings(""), strings()):
        check_node("Tokenizer", [x], domain="com.microsoft", **options)


@pytest.mark.parametrize("mark", [0, 1])
def test_tokenizer_of_characters(mark):
    for x in (TEXTS, strings("")):
        check_node("Tokenizer", [x], domain="com.microsoft", separators=[""], mark=mark, mincharnum=1, pad_value="#")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest"), [(1, 1), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize("skip", [0, 2])
@pytest.mark.parametrize("weights", [None, [0.5, 1.5, 2.0, 3.0, 0.25, 4.0]], ids=["plain", "weighted"])
def test_tf_idf(mode, shortest, longest, skip, weights):
    tokens = np.random.default_rng(0).integers(0, 4, (5, 20))
    pool = [0, 2, 0, 1, 2, 2, 3, 0, 1, 2, 3]
    options = {"mode": mode, "min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skip}
    options |= {"ngram_counts": [0, 2, 8], "ngram_indexes": [3, 0, 5, 1, 2, 4], "weights": weights}
    for x in (tokens, tokens[0].astype(np.int32), tokens[:, :0]):
        check_node("TfIdfVectorizer", [x], opset=9, pool_int64s=pool, **options)
    words = strings("a", "b", "é", "d")
    check_node("TfIdfVectorizer", [words[tokens]], opset=9, pool_strings=words[pool].tolist(), **options)


@pytest.mark.parametrize("x", [TEXTS, ints(3, -4), np.array([[3, -4]], np.int32), floats(0.5)])
@pytest.mark.parametrize(("seed", "positive"), [(0, 1), (42, 0)])
def test_murmur_hash(x, seed, positive):
    check_node("MurmurHash3", [x], domain="com.microsoft", seed=seed, positive=positive)
