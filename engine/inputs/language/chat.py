"""Puts a user's message into a model's chat template. A template is a program, so it runs in jinja2's sandbox."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.language.config import Settings
from onnxscope.engine.inputs.tokenizer import folders_of
from onnxscope.engine.records.errors import UsageError

MAX_TEMPLATE_CHARACTERS = 100_000
MAX_TEMPLATE_SECONDS = 2.0
MAX_TEMPLATE_BYTES = 2**26

_TEMPLATE_FILE = "chat_template.jinja"
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")
# These tags mark the assistant's words for training, and change no text.
_TRAINING_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_MAX_POWER_BITS = 4096


def find_chat_template(model: Path) -> tuple[str, Path] | None:
    """The template that belongs to this model file, and the file that holds it."""
    for folder in folders_of(model):
        if (folder / _TEMPLATE_FILE).exists():
            return read_text(folder / _TEMPLATE_FILE), folder / _TEMPLATE_FILE
    for name in ("chat_template.json", "tokenizer_config.json"):
        settings = Settings.beside(model, name)
        template = settings.values.get("chat_template")
        if isinstance(template, list) and all(isinstance(each, dict) for each in template):
            template = next((each.get("template") for each in template if each.get("name") == "default"), None)
        if template and not isinstance(template, str):
            raise settings.wrong("chat_template", "a string")
        if template:
            return template, settings.path
    return None


def special_tokens(model: Path) -> dict[str, str]:
    """The text of the tokens with a role, such as "eos_token"."""
    tokens = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        values = Settings.beside(model, name).values
        for role in _SPECIAL_TOKENS:
            token = values.get(role)
            text = token.get("content") if isinstance(token, dict) else token
            if isinstance(text, str):
                tokens[role] = text
    return tokens


def chat_prompt(model: Path, message: str) -> str:
    """The text that has the model answer this message."""
    found = find_chat_template(model)
    if found is None:
        raise UsageError(
            f"{folders_of(model)[-1]} has no chat template, in {_TEMPLATE_FILE} or tokenizer_config.json. "
            "Use --prompt, which needs none."
        )
    source, path = found
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        raise UsageError(f"{path}: the chat template has over {MAX_TEMPLATE_CHARACTERS:,} characters.")
    variables = special_tokens(model)
    messages = [{"role": "user", "content": message}]
    try:
        template = _sandbox().from_string(_TRAINING_TAG.sub(r"\1\2with\3", source))
        with _within_limits():
            return str(template.render(messages=messages, add_generation_prompt=True, tools=None, **variables))
    except Exception as error:  # A template can raise whatever Python can.
        line = f" in line {error.lineno}" if hasattr(error, "lineno") else ""
        cause = str(error)[:200].rstrip(".") or type(error).__name__
        raise UsageError(f"{path}: the chat template fails{line}: {cause}.") from error


def _sandbox() -> Any:
    """The environment that templates are written for, which is that of the transformers library."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # Only here, since few commands need it.

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.intercepted_binops = frozenset({"*", "**"})
    environment.binop_table.update({"*": _multiply, "**": _power})
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _multiply(left: Any, right: Any) -> Any:
    for count, other in ((left, right), (right, left)):
        if isinstance(count, int) and isinstance(other, str | list | tuple) and count * len(other) > MAX_TEMPLATE_BYTES:
            _refuse("it repeats a value too often")
        if isinstance(count, int) and count.bit_length() > _MAX_POWER_BITS:
            _refuse("it computes a number that is too large")
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and base.bit_length() * abs(exponent) > _MAX_POWER_BITS:
        _refuse("it computes a number that is too large")
    return base**exponent


@contextmanager
def _within_limits() -> Iterator[None]:
    """Ends the Python code inside it once that takes too much time or memory. The sandbox limits neither."""
    import psutil

    process = psutil.Process()
    max_bytes = process.memory_info().rss + MAX_TEMPLATE_BYTES
    deadline = time.thread_time() + MAX_TEMPLATE_SECONDS

    def check(frame: FrameType, event: str, argument: object) -> Any:
        if time.thread_time() > deadline:
            _refuse(f"it runs for more than {MAX_TEMPLATE_SECONDS:g} seconds")
        if frame.f_code.co_filename != "<template>":
            return None
        if process.memory_info().rss > max_bytes:
            _refuse(f"it needs more than {MAX_TEMPLATE_BYTES // 2**20} MiB")
        return check

    before = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(before)
