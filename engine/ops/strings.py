"""The standard's operators on strings. A tensor of strings is an array of `str` objects."""

import re
from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

# What RE2 has and Python lacks, or would read differently: \p{L}, \Q…\E, \C, \x{…} and [[:alpha:]].
_ONLY_IN_RE2 = re.compile(r"\\[pPQC]|\\x\{|\[:\^?[a-z]+:\]")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    r"""A regular expression in RE2's syntax, in which \w, \d, \s and \b know only ASCII."""
    if unsupported := _ONLY_IN_RE2.search(pattern.replace("\\\\", "")):
        raise NotImplementedError(f"its regular expression uses {unsupported[0]}, which only RE2 has")
    try:
        return re.compile(pattern, re.ASCII)
    except (re.error, ValueError) as error:
        raise InvalidNodeError(f"its regular expression is invalid: {error}") from error


def padded_rows(rows: Sequence[Sequence[str]], shape: tuple[int, ...], padding: str) -> Array:
    """Lists of strings as a tensor of this shape with one more axis, which is as long as the longest list."""
    width = max(map(len, rows), default=0)
    table = np.full((len(rows), width), padding, object)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table.reshape(*shape, width)


def _lower(text: str) -> str:
    """Lower case, one character for one, as C has it. Python looks at a sigma's neighbours, and may add marks."""
    return text.lower() if text.isascii() else "".join(character.lower()[0] for character in text)


def _upper(text: str) -> str:
    """Upper case, one character for one, so that ß stays."""
    if text.isascii():
        return text.upper()
    return "".join(character.upper() if len(character.upper()) == 1 else character for character in text)


@op("StringNormalizer", kind=Kind.OTHER, cost=per_element(1))
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Array:
    """Drops the strings that are stop words as a whole, and changes the case of the others."""
    if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,)):
        raise InvalidNodeError("its input must be a vector, or a matrix of one row")
    if case_change_action not in ("NONE", "LOWER", "UPPER"):
        raise InvalidNodeError(f"the case_change_action '{case_change_action}' is unknown")
    texts = x.ravel().tolist()
    if stopwords:
        compared = str if is_case_sensitive else _lower
        dropped = set(map(compared, stopwords))
        texts = [text for text in texts if compared(text) not in dropped] or [""]
    if case_change_action != "NONE":
        change = _lower if case_change_action == "LOWER" else _upper
        # The plain C locale knows only ASCII letters.
        if locale in ("C", "POSIX"):
            texts = [re.sub("[A-Za-z]+", lambda letters: change(letters[0]), text) for text in texts]
        else:
            texts = [change(text) for text in texts]
    return np.array(texts, object).reshape(*x.shape[:-1], len(texts))


@op("StringConcat", kind=Kind.OTHER, cost=per_element(1))
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(np.add(x, y, dtype=object), object)


@op("StringSplit", kind=Kind.OTHER, cost=per_element(1))
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [_split(text, delimiter, maxsplit) for text in x.ravel().tolist()]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    return padded_rows(rows, x.shape, ""), counts


def _split(text: str, delimiter: str, maxsplit: int) -> list[str]:
    """The parts of a text. Without a delimiter, runs of spaces part them, and ONNX Runtime takes no tab for one."""
    if not delimiter:
        text = text.strip(" ")
    if not text:
        return []
    if delimiter or maxsplit == 0:
        return text.split(delimiter or " ", maxsplit)
    return re.split(" +", text, maxsplit=max(maxsplit, 0))


@op("RegexFullMatch", kind=Kind.OTHER, cost=per_element(1))
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    compiled = compile_pattern(pattern)
    return np.array([compiled.fullmatch(text) is not None for text in x.ravel().tolist()], bool).reshape(x.shape)
