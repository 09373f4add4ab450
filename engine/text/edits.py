"""Reads the shapes that users type for an edit, and says in a few words what an edit is about."""

import re
from collections.abc import Iterable, Mapping

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Dim, Shape
from onnxscope.engine.records.names import split_names
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.pass_options import flat_value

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


def describe_subject(edit: PassChoice) -> str:
    """What tells one edit from another of its kind: the new name, or else the first thing that it names."""
    for option in ("new", "op", "key", "nodes", "node", "weight", "tensors", "outputs", "inputs", "output", "input"):
        if option in edit.options:
            return ", ".join(split_names(str(flat_value(edit.options[option]))))
    return ""


def with_metadata_edits(metadata: Mapping[str, str], steps: Iterable[PassChoice]) -> dict[str, str]:
    """The entries of a model's metadata after these steps."""
    edited = dict(metadata)
    for step in steps:
        if step.name == "set-metadata":
            for entry in split_names(str(flat_value(step.options.get("entries", ())))):
                key, _, value = entry.partition("=")
                edited[key] = value
                if not value:
                    del edited[key]
    return edited
