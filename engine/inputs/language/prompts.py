"""Makes the tokens that a generation starts from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxscope.engine.inputs.language.chat import chat_prompt
from onnxscope.engine.inputs.tokenizer import Tokenizer
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import GenerationRequest

# Every vocabulary has this many tokens, if only the bytes.
_SAFE_VOCABULARY = 256


@dataclass(frozen=True)
class Prompt:
    """The tokens of a request."""

    text: str  # as the tokenizer got it
    ids: tuple[int, ...]
    ignores_end: bool = False


def text_prompt(request: GenerationRequest, model: Path, tokenizer: Tokenizer, *, special_tokens: bool) -> Prompt:
    """The request's text as tokens. A chat template writes its special tokens itself."""
    text = request.prompt or ""
    if request.chat is not None:
        text = chat_prompt(model, request.chat)
    encoded = tokenizer.encode(text, special_tokens=special_tokens and request.chat is None)
    return Prompt(text, encoded.ids)


def made_up_prompt(length: int, vocabulary: int | None, seed: int) -> Prompt:
    """Random tokens. The same seed gives the same ones to models with the same vocabulary."""
    if seed < 0:
        raise UsageError("The seed cannot be negative.")
    ids = np.random.default_rng(seed).integers(0, vocabulary or _SAFE_VOCABULARY, length)
    return Prompt("", tuple(ids.tolist()), ignores_end=True)
