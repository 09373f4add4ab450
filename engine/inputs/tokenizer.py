"""Turns text into token ids and back, with the tokenizer.json that lies beside a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnxscope.engine.graph.file_kinds import kind_by_content
from onnxscope.engine.graph.files import reading
from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.records.errors import UsageError

TOKENIZER_FILE = "tokenizer.json"
# What tokenizers saved before there was a tokenizer.json.
_OLDER_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "vocab.json", "vocab.txt")
_INCOMPLETE_CHARACTER = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class EncodedText:
    """A text's tokens."""

    ids: tuple[int, ...]
    type_ids: tuple[int, ...]


class Tokenizer:
    """One tokenizer.json. It never pads, and cuts a text only where it is asked to."""

    def __init__(self, path: Path) -> None:
        try:
            import tokenizers  # Only here, since it is optional and loads a native library.
        except ImportError as error:
            raise UsageError("Text needs the package tokenizers: pip install 'onnxscope[tokenizers]'") from error
        self.path = path
        with reading(path) as file:
            kind = kind_by_content(file)
        if kind and kind.is_packed:
            raise UsageError(f"{path}: this is {kind.description}. {kind.remedy}")
        content = read_text(path)
        with self._errors("cannot be read as a tokenizer"):
            self._native = tokenizers.Tokenizer.from_str(content)
        self._native.no_padding()

    def encode(self, text: str, *, special_tokens: bool = True, max_length: int | None = None) -> EncodedText:
        """The text's tokens, with those that the tokenizer puts around every text unless `special_tokens` is off."""
        with self._errors("cannot tokenize this text"):
            if max_length is None:
                self._native.no_truncation()
            else:
                self._native.enable_truncation(max_length)
            encoding = self._native.encode(text, add_special_tokens=special_tokens)
        return EncodedText(tuple(encoding.ids), tuple(encoding.type_ids))

    def decode(self, ids: Sequence[int], *, special_tokens: bool = False) -> str:
        """The text of these tokens. Ids that the tokenizer lacks have none."""
        with self._errors("cannot turn these tokens into text"):
            return str(self._native.decode(list(ids), skip_special_tokens=not special_tokens))

    def id_of(self, token: str) -> int | None:
        found: int | None = self._native.token_to_id(token)
        return found

    @contextmanager
    def _errors(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # The library raises plain Exceptions, and its panics are not even those.
            raise UsageError(f"{self.path} {problem}: {str(error)[:200].rstrip('.')}.") from error


class TextStream:
    """Gives the text that each new token adds.

    A token's text depends on its neighbours: it may be part of a character, or start with a space only mid-sentence.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int] = ()) -> None:
        """`before` holds the tokens that the new ones continue."""
        self._tokenizer = tokenizer
        self._window = list(before)
        self._told = len(self._window)  # how many of the window's tokens have given their text

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self.pending()
        if not text or text.endswith(_INCOMPLETE_CHARACTER):
            return ""
        del self._window[: self._told]
        self._told = len(self._window)
        return text

    def pending(self) -> str:
        """The text that was held back, since a later token might have completed it."""
        known = self._tokenizer.decode(self._window[: self._told])
        return self._tokenizer.decode(self._window)[len(known) :]


def find_tokenizer(model: Path) -> Path | None:
    """The tokenizer.json in the model's folder, or in the one above where that folder is called onnx."""
    return next((path for folder in folders_of(model) if (path := folder / TOKENIZER_FILE).exists()), None)


def read_tokenizer(model: Path) -> Tokenizer:
    """The tokenizer that belongs to this model file."""
    if path := find_tokenizer(model):
        return Tokenizer(path)
    folders = folders_of(model)
    advice = "Copy it there from the model's repository."
    if older := [name for folder in folders for name in _OLDER_FILES if (folder / name).exists()]:
        advice = f"{older[0]} is an older form, which transformers converts when it loads and saves the tokenizer."
    raise UsageError(f"Text needs a tokenizer, and {folders[-1]} has no {TOKENIZER_FILE}. {advice}")


def folders_of(model: Path) -> list[Path]:
    """Where a model's settings may lie, nearest first. Repositories keep their models in a folder called onnx."""
    folder = model.absolute().parent
    return [folder, folder.parent] if folder.name == "onnx" else [folder]
