"""Reads lines of text as samples, and turns each into the inputs of a text model."""

import re
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array, default_of
from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.tokenizer import TOKENIZER_FILE, Tokenizer, find_tokenizer, read_tokenizer
from onnxscope.engine.limits import LINE_LENGTH, TEXT_SAMPLES
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.text.wording import listed

# Where a line is cut if nothing fixes the length. It is the longest that most encoders take.
MAX_TOKENS = 512
_TOKEN_INPUTS = ("input_ids", "tokens", "token_ids", "ids")
_TYPE_INPUTS = ("token_type_ids", "segment_ids")
_MASK_INPUTS = ("attention_mask", "input_mask")
_PADDING_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each line that is not blank, with its number, and without the spaces at its ends."""
    text = read_text(path)
    if "\0" in text:
        raise UsageError(f"{path} is not text: it holds NUL characters.")
    lines = []
    for number, found in enumerate(re.finditer(r"[^\r\n]*(?:\r*\n|\r|$)", text), 1):
        # Files that were joined have a byte order mark at the start of each.
        line = found[0].lstrip("\ufeff").strip()
        if line:
            LINE_LENGTH.check(len(line), f"The characters in line {number:,} of {path} number")
            lines.append((number, line))
            TEXT_SAMPLES.check(len(lines), f"The lines of {path} number at least")
    if not lines:
        raise UsageError(f"{path} is empty.")
    return lines


class TextEncoder:
    """Makes the inputs that a line of text decides. The others, such as an empty KV cache, are left to be generated."""

    def __init__(self, model: ir.Model, model_path: Path, samples: Path, options: InputOptions) -> None:
        self._inputs = [declared(value) for value in model.graph.inputs if default_of(value) is None]
        self._options = options
        self._strings = [each for each in self._inputs if each.is_string]
        if len(self._strings) != 1:
            self._tokens = self._token_input(samples)
            self._tokenizer = _tokenizer_for(model_path, samples)

    def arrays(self, line: str) -> dict[str, Array]:
        if len(self._strings) == 1:
            (wanted,) = self._strings
            return {wanted.name: np.full(self._shape(wanted, 1), line, object)}
        fixed = self._fixed_length()
        encoded = self._tokenizer.encode(line, max_length=fixed or MAX_TOKENS)
        count = len(encoded.ids)
        if not count or count > (fixed or count):
            raise UsageError(
                f"{self._tokenizer.path} makes {count} tokens of '{line[:50]}', which the model cannot take."
            )
        padding = (fixed or count) - count
        rows = {self._tokens.name: [*encoded.ids, *[self._padding_token()] * padding]}
        for each in self._inputs:
            if each.name in _TYPE_INPUTS:
                rows[each.name] = [*encoded.type_ids, *[0] * padding]
            elif each.name in _MASK_INPUTS:
                rows[each.name] = [1] * count + [0] * padding
            elif each.name == "position_ids":
                rows[each.name] = list(range(count + padding))
        shape = self._shape(self._tokens, count + padding)
        return {name: np.broadcast_to(np.array(row, np.int64), shape).copy() for name, row in rows.items()}

    def _token_input(self, samples: Path) -> DeclaredValue:
        """The input for the token ids: by its name, or else the only one that holds integers."""
        integers = [each for each in self._inputs if each.dtype is not None and each.dtype.kind in "iu"]
        candidates = [each for each in integers if each.name in _TOKEN_INPUTS]
        candidates = candidates or [each for each in integers if each.name not in (*_TYPE_INPUTS, *_MASK_INPUTS)]
        if len(candidates) != 1 or len(candidates[0].shape or (1, 1)) > 2:
            names = listed([each.name for each in self._inputs]) or "none"
            raise UsageError(
                f"{samples} is text, which needs one string input or one input for token ids, such as input_ids. "
                f"The model's inputs are: {names}."
            )
        return candidates[0]

    def _fixed_length(self) -> int | None:
        """The number of tokens that the model or the options ask for. Shorter lines are padded to it."""
        shape = self._options.shapes.get(self._tokens.name, self._tokens.shape)
        length = shape[-1] if shape else None
        return self._options.dims.get(length) if isinstance(length, str) else length or None

    def _shape(self, wanted: DeclaredValue, length: int) -> tuple[int, ...]:
        """An input's shape for one line. A fixed batch holds the line once in each row."""
        shape = self._options.shapes.get(wanted.name, wanted.shape)
        if shape is None:
            return (1,) if wanted.is_string else (1, length)
        sizes = [dim if isinstance(dim, int) else self._options.dims.get(dim or "", 1) for dim in shape]
        return tuple(sizes) if wanted.is_string else (*sizes[:-1], length)

    def _padding_token(self) -> int:
        found = (self._tokenizer.id_of(token) for token in _PADDING_TOKENS)
        return next((token for token in found if token is not None), 0)


def _tokenizer_for(model_path: Path, samples: Path) -> Tokenizer:
    """The model's own tokenizer, or else one that lies beside the samples."""
    beside = samples.parent / TOKENIZER_FILE
    if find_tokenizer(model_path) is None and beside.exists():
        return Tokenizer(beside)
    return read_tokenizer(model_path)
