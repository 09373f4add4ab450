"""Reads a language model's settings: genai_config.json, or config.json with generation_config.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.tokenizer import folders_of
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.language import Exporter

GENAI_CONFIG = "genai_config.json"
_MAX_INTEGER = 2**63


class Settings:
    """An object in a JSON file, whose values are checked as they are read. A file that is missing has none."""

    def __init__(self, path: Path, values: Mapping[str, Any]) -> None:
        self.path = path
        self.values = values

    @staticmethod
    def beside(model: Path, name: str) -> "Settings":
        """The file of this name that belongs to a model file."""
        path = next((folder / name for folder in folders_of(model) if (folder / name).exists()), None)
        if path is None:
            return Settings(Path(name), {})
        try:
            values = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}, column {error.colno}, is not JSON: {error.msg}.") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} cannot be read as JSON: {str(error)[:200]}.") from error
        if not isinstance(values, dict):
            raise UsageError(f"{path} must hold a JSON object.")
        return Settings(path, values)

    def section(self, key: str) -> "Settings":
        values = self.values.get(key) or {}
        if not isinstance(values, dict):
            raise self.wrong(key, "an object")
        return Settings(self.path, values)

    def text(self, key: str) -> str:
        value = self.values.get(key) or ""
        if not isinstance(value, str):
            raise self.wrong(key, "a string")
        return value

    def integer(self, *keys: str) -> int | None:
        """The value of the first of these keys that has one. A negative number stands for none."""
        for key in keys:
            value = self.values.get(key)
            if value is not None and not _is_integer(value):
                raise self.wrong(key, "a whole number")
            if value is not None and value >= 0:
                return int(value)
        return None

    def integers(self, key: str) -> tuple[int, ...]:
        """A value that may be one number or a list of them."""
        value = self.values.get(key)
        listed = value if isinstance(value, list) else [value]
        if not all(each is None or _is_integer(each) for each in listed):
            raise self.wrong(key, "a whole number or a list of them")
        return tuple(each for each in listed if each is not None)

    def wrong(self, key: str, expected: str) -> UsageError:
        return UsageError(f"{self.path}: '{key}' must be {expected}, not {json.dumps(self.values[key])[:60]}.")


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and abs(value) < _MAX_INTEGER


@dataclass(frozen=True)
class LanguageConfig:
    """What generating needs of a model's settings. A bare file has the defaults."""

    exporter: Exporter | None = None
    architecture: str = ""
    context_length: int | None = None
    encoder_context_length: int | None = None
    head_size: int | None = None
    end_tokens: tuple[int, ...] = ()
    start_tokens: tuple[int, ...] = ()  # that a decoder behind an encoder begins with
    # Only onnxruntime-genai names its files and tensors.
    decoder_file: str = ""
    encoder_file: str = ""
    tensor_names: Mapping[str, str] = field(default_factory=dict)  # such as "past_key_names": "past.%d.key"


def read_config(model: Path) -> LanguageConfig:
    """The settings that belong to this model file."""
    genai = Settings.beside(model, GENAI_CONFIG)
    if genai.values:
        return _from_genai(genai.section("model"))
    config = Settings.beside(model, "config.json")
    generation = Settings.beside(model, "generation_config.json")
    if not config.values and not generation.values:
        return LanguageConfig()
    is_for_the_web = config.path.parent != model.absolute().parent
    return _from_transformers(config, generation, Exporter.TRANSFORMERS_JS if is_for_the_web else Exporter.OPTIMUM)


def _from_genai(model: Settings) -> LanguageConfig:
    decoder = model.section("decoder")
    sides = (decoder.section("inputs"), decoder.section("outputs"))
    start = model.integer("decoder_start_token_id", "bos_token_id")
    return LanguageConfig(
        exporter=Exporter.GENAI,
        architecture=model.text("type"),
        context_length=model.integer("context_length") or None,
        head_size=decoder.integer("head_size"),
        end_tokens=model.integers("eos_token_id"),
        start_tokens=() if start is None else (start,),
        decoder_file=decoder.text("filename"),
        encoder_file=model.section("encoder").text("filename"),
        tensor_names={key: name for side in sides for key, name in side.values.items() if isinstance(name, str)},
    )


def _from_transformers(config: Settings, generation: Settings, exporter: Exporter) -> LanguageConfig:
    # A model of several parts keeps its decoder's settings apart.
    nested = (config.section(key) for key in ("text_config", "decoder") if isinstance(config.values.get(key), dict))
    decoder = next(nested, config)
    length_keys = ["max_target_positions", "max_position_embeddings"]
    if not config.values.get("is_encoder_decoder"):
        length_keys += ["n_positions", "max_seq_len"]  # T5 has the first, but its positions are relative.
    sources = (generation, config, decoder)
    return LanguageConfig(
        exporter=exporter,
        architecture=config.text("model_type"),
        context_length=decoder.integer(*length_keys) or None,
        encoder_context_length=config.integer("max_encoder_position_embeddings", "max_position_embeddings") or None,
        head_size=_head_size(decoder),
        end_tokens=next((found for each in sources if (found := each.integers("eos_token_id"))), ()),
        start_tokens=next((found for each in sources if (found := _start_tokens(each))), ()),
    )


def _head_size(decoder: Settings) -> int | None:
    hidden = decoder.integer("hidden_size", "d_model", "n_embd")
    heads = decoder.integer("decoder_attention_heads", "num_attention_heads", "n_head")
    return decoder.integer("head_dim", "d_kv") or (hidden // heads if hidden and heads else None)


def _start_tokens(settings: Settings) -> tuple[int, ...]:
    """The decoder's start token, and those that are forced to follow it directly."""
    start = settings.integer("decoder_start_token_id")
    if start is None:
        return ()
    tokens = [start]
    if (forced := settings.integer("forced_bos_token_id")) is not None:
        tokens.append(forced)
    pairs = settings.values.get("forced_decoder_ids") or []
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise settings.wrong("forced_decoder_ids", "a list of positions with their tokens")
    for position, token in pairs:
        if position == len(tokens) and _is_integer(token):
            tokens.append(token)
    return tuple(tokens)
