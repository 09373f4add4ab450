"""Makes names from a model safe to show: without control characters, and at a length that fits a window."""

import re

from onnxscope.engine.text.wording import printable

_MAX_NAME_LENGTH = 80
_MAX_WORD_LENGTH = 200
_MAX_LINE_LENGTH = 800
_MAX_TEXT_LENGTH = 3000
_WRAP_COLUMN = 100
_LEFT_TO_RIGHT = "\u200e"
_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_END_OF_RIGHT_TO_LEFT = re.compile(f"{_RIGHT_TO_LEFT}(?! ?{_RIGHT_TO_LEFT})")


def one_line(text: str) -> str:
    """Returns text on one line, for a control that elides what does not fit."""
    return _sanitized(" ".join(_shortened(text, _MAX_LINE_LENGTH).splitlines()))


def short_name(text: str) -> str:
    """Returns text on one short line, for a control that grows to fit it."""
    return one_line(_shortened(text, _MAX_NAME_LENGTH))


def button_text(text: str) -> str:
    """Returns a short name with & escaped, which buttons, menus and group boxes take for a mnemonic."""
    return short_name(text).replace("&", "&&")


def abridged(text: str) -> str:
    """Returns a message with its long names shortened first, so that its own words survive."""
    with_short_words = re.sub(r"\S+", lambda word: _shortened(word[0], _MAX_WORD_LENGTH), text)
    return _sanitized(_shortened(with_short_words, _MAX_TEXT_LENGTH))


def hard_wrapped(text: str) -> str:
    """Returns text with line breaks inside its long words, since Qt does not break words."""
    shown = _sanitized(_shortened(text, _MAX_TEXT_LENGTH))
    return re.sub(rf"\S{{{_WRAP_COLUMN}}}(?=\S)", "\\g<0>\n", shown)


def _sanitized(text: str) -> str:
    """Escapes control characters, and isolates right-to-left text.

    After a Hebrew or Arabic name, a shape would read backwards without an invisible mark between them.
    """
    if text.isascii():
        return printable(text)
    escaped = printable(text.replace(_LEFT_TO_RIGHT, ""))
    marked, count = _END_OF_RIGHT_TO_LEFT.subn(lambda end: end[0] + _LEFT_TO_RIGHT, escaped)
    return _LEFT_TO_RIGHT + marked if count else marked


def _shortened(text: str, limit: int) -> str:
    """Cuts the middle out of text that is longer than `limit`."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
