"""The folder that a language model comes in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

# The names under which a decoder takes the encoder's output.
ENCODED_INPUTS = ("encoder_hidden_states", "encoder_outputs")
_CACHE_NAME = re.compile(r"(?:past|present)(?:_key_values)?(?P<slot>[._].*\d.*)")


class PartRole(StrEnum):
    """What one of a folder's files does in a generation."""

    DECODER = "decoder"  # runs every step
    FIRST_STEP = "first_step"  # these two are the halves of a split decoder
    LATER_STEPS = "later_steps"
    ENCODER = "encoder"
    OTHER = "other"


class Exporter(StrEnum):
    GENAI = "onnxruntime-genai"
    OPTIMUM = "optimum"
    TRANSFORMERS_JS = "transformers.js"


@dataclass(frozen=True)
class FolderPart:
    """One model file of a folder."""

    file: str  # its name; all parts lie side by side
    role: PartRole
    precision: str  # as the file's name gives it, such as "q4f16"; empty for the exporter's default
    size_bytes: int  # with the external data that is named after it


@dataclass(frozen=True)
class ModelFolder:
    """What lies beside a language model's file."""

    exporter: Exporter | None  # None where there is no configuration
    parts: tuple[FolderPart, ...]
    architecture: str = ""
    context_length: int | None = None
    has_tokenizer: bool = False
    has_chat_template: bool = False
    encoder_takes_only_tokens: bool = False  # with their mask, so that it has no use for an input file
    weight_type: str = ""  # that most of the open file's weights have, such as "4-bit" or "float32"

    @property
    def has_encoder(self) -> bool:
        return any(part.role == PartRole.ENCODER for part in self.parts)


def cache_slot(name: str) -> str | None:
    """What a cache's input has in common with its output: ".0.key" for past_key_values.0.key and present.0.key.

    None for a name that is not a cache's.
    """
    found = _CACHE_NAME.fullmatch(name)
    return found["slot"] if found else None


def is_cache(name: str, shape: Sequence[object] | None) -> bool:
    """Whether an input or an output is part of a decoder's cache. A table's column such as past_30_days is not."""
    return cache_slot(name) is not None and len(shape or ()) >= 3


def cache_kind(name: str, shape: Sequence[object] | None) -> str | None:
    """What a cache's tensor has in common with those of the other layers, be they keys or values. None for no cache.

    A subgraph's tensor may have no known shape, and is then judged by its name.
    """
    slot = cache_slot(name)
    if slot is None or not (shape is None or is_cache(name, shape)):
        return None
    return re.sub(r"\d+|key|value", "", slot)
