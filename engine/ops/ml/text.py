"""The steps of a text pipeline: tokens, counts of n-grams, and hashed features."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.ml.common import as_rows, prepared
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, op
from onnxscope.engine.ops.strings import compile_pattern, padded_rows
from onnxscope.engine.records.operators import Kind

_START_MARK = "\x02"
_END_MARK = "\x03"
# With an alternative or a lazy repeat, the match that Python finds first need not be the longest.
_MAY_STOP_EARLY = re.compile(r"\||[*+?}]\?")
_WORD_MASK = 0xFFFFFFFF


@op("Tokenizer", domain=MICROSOFT_DOMAIN, kind=Kind.OTHER, cost=per_element(1))
def tokenizer(
    x: Array, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Array:
    """Each string's tokens along a new last axis: what matches `tokenexp`, or what lies between `separators`."""
    if x.ndim not in (1, 2):
        raise InvalidNodeError("its input must be a vector or a matrix")
    if mincharnum < 1 or not (separators or tokenexp):
        raise InvalidNodeError("it needs 'separators' or 'tokenexp', and a 'mincharnum' of at least 1")
    if not x.size:
        return np.empty(x.shape, object)
    texts = x.ravel().tolist()
    if list(separators) == [""]:
        rows = [list(text) for text in texts]
    elif separators:
        rows = [[text] for text in texts]
        for pattern in map(compile_pattern, separators):
            rows = [
                [part for text in row for part in _between(pattern, text) if len(part) >= mincharnum] for row in rows
            ]
    else:
        pattern = compile_pattern(tokenexp)
        rows = [list(_tokens(pattern, text, mincharnum)) for text in texts]
    if mark and any(rows):
        rows = [[_START_MARK, *row, _END_MARK] for row in rows]
    return padded_rows(rows, x.shape, pad_value)


def _longest_match(pattern: re.Pattern[str], text: str, position: int) -> tuple[int, int] | None:
    """The start and the end of the longest among the first matches from a position on."""
    match = pattern.search(text, position)
    if match is None:
        return None
    start, end = match.span()
    if _MAY_STOP_EARLY.search(pattern.pattern):
        longer = (stop for stop in range(len(text), end, -1) if pattern.fullmatch(text, start, stop))
        end = next(longer, end)
    return start, end


def _tokens(pattern: re.Pattern[str], text: str, min_length: int) -> Iterator[str]:
    position = 0
    while position < len(text) and (span := _longest_match(pattern, text, position)):
        start, end = span
        if end - start >= min_length:
            yield text[start:end]
            position = end
        else:
            position = start + 1


def _between(separator: re.Pattern[str], text: str) -> Iterator[str]:
    position = 0
    while position < len(text) and (span := _longest_match(separator, text, position)):
        start, end = span
        yield text[position:start]
        position = max(end, start + 1)
    yield text[position:]


@op("TfIdfVectorizer", kind=Kind.OTHER, cost=per_element(1))
def tf_idf_vectorizer(
    x: Array,
    *,
    context: Context,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_strings: Sequence[str] = (),
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Array:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise InvalidNodeError(f"the mode '{mode}' is unknown")
    places, columns, ngram_weights = prepared(
        context,
        lambda: _pool(pool_strings or pool_int64s, ngram_counts, ngram_indexes, () if mode == "TF" else weights),
    )
    rows = np.atleast_2d(x) if x.ndim == 0 else as_rows(x)
    y = np.zeros((len(rows), columns.max() + 1), np.float32)
    lengths = range(max(min_gram_length, 1), min(max_gram_length, len(ngram_counts)) + 1)
    for row, tokens in zip(y, rows.tolist(), strict=True):
        found = [places[ngram] for ngram in _ngrams(tokens, lengths, max_skip_count) if ngram in places]
        if mode == "IDF":
            row[columns[found]] = ngram_weights[found]
        else:
            np.add.at(row, columns[found], ngram_weights[found])
    return y if x.ndim == 2 else y[0]


def _pool(
    tokens: Sequence[object], starts: Sequence[int], indexes: Sequence[int], weights: Sequence[float]
) -> tuple[dict[tuple[object, ...], int], Array, Array]:
    """Each n-gram's place in the pool, and each place's output column and weight.

    The pool lists the tokens of the 1-grams, then those of the 2-grams, and so on, from `starts`.
    """
    ngrams: list[tuple[object, ...]] = []
    for length, (start, end) in enumerate(pairwise([*starts, len(tokens)]), 1):
        ngrams.extend(tuple(tokens[at : at + length]) for at in range(start, end, length))
    if len(ngrams) > len(indexes) or min(indexes, default=-1) < 0 or len(weights) not in (0, len(indexes)):
        raise InvalidNodeError("'ngram_indexes' and 'weights' must have an entry for each n-gram of the pool")
    places = {ngram: place for place, ngram in enumerate(ngrams)}
    return places, np.array(indexes), np.array(weights or [1] * len(indexes), np.float32)


def _ngrams(tokens: Sequence[object], lengths: range, max_skip_count: int) -> Iterator[tuple[object, ...]]:
    for length in lengths:
        # A single token has nothing to skip, and so counts once.
        max_stride = 1 if length == 1 else min(max_skip_count + 1, len(tokens))
        for stride in range(1, max_stride + 1):
            yield from zip(*(tokens[place * stride :] for place in range(length)), strict=False)


@op("MurmurHash3", domain=MICROSOFT_DOMAIN, kind=Kind.OTHER, cost=per_element(1))
def murmur_hash3(x: Array, *, seed: int = 0, positive: int = 1) -> Array:
    keys = (item.encode() if isinstance(item, str) else item.tobytes() for item in x.flat)
    hashes = np.array([_murmur3(key, seed) for key in keys], np.uint32).reshape(x.shape)
    return hashes if positive else hashes.view(np.int32)


def _murmur3(key: bytes, seed: int) -> int:
    """Appleby's MurmurHash3, in its 32-bit form."""
    state = seed & _WORD_MASK
    for start in range(0, len(key), 4):
        word = key[start : start + 4]
        state ^= _rotated(int.from_bytes(word, "little") * 0xCC9E2D51, 15) * 0x1B873593 & _WORD_MASK
        if len(word) == 4:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) & _WORD_MASK
    state ^= len(key)
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD_MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD_MASK
    return state ^ state >> 16


def _rotated(word: int, bits: int) -> int:
    word &= _WORD_MASK
    return (word << bits | word >> (32 - bits)) & _WORD_MASK
