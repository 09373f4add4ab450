"""Reads the shapes that users type for an edit, whose dimensions may have names."""

import re

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Dim, Shape

_MAX_DIGITS = 18  # so that a size fits in int64
# An x beside a size or a question mark, or between capitals as in NxC. Any other belongs to a name, as in max_length.
_TIMES = re.compile(r"(?<=[\d?])x|x(?=[\d?]|-1)|(?<=[A-Z])x(?=[A-Z])|×")


def parse_symbolic_shape(text: str) -> Shape:
    """Reads 1x3x224x224, Nx3x?x? or batch,sequence; `scalar` and [] have no dimensions."""
    body = text.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
    if body in ("", "scalar"):
        return ()
    return tuple(map(parse_dimension, body.split(",") if "," in text else _TIMES.split(body)))


def parse_dimension(text: str) -> Dim:
    """Reads a size, a name, or ? or -1 for a dynamic dimension without a name."""
    word = text.strip()
    if word in ("?", "-1", "None"):
        return None
    if word.isascii() and word.isdigit() and len(word) <= _MAX_DIGITS:
        if int(word) == 0:
            raise UsageError("A dimension cannot be fixed at 0, which many tools take for dynamic. Write ? for that.")
        return int(word)
    if not (word[:1].isalpha() or word.startswith("_")) or not word.isprintable():
        raise UsageError(f"'{word}' is not a dimension. Write a whole size, a name, or ? for a dynamic one.")
    return word
