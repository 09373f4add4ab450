"""How names from a model reach Qt: without control characters, and at a length that fits a window."""

import re

from onnxscope.engine.text.wording import printable

_LONGEST_NAME, _LONGEST_WORD, _LONGEST_LINE, _LONGEST_TEXT, _FOLD = 80, 200, 800, 3000, 100
_LEFT_TO_RIGHT = "\u200e"
_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_END_OF_RIGHT_TO_LEFT = re.compile(f"{_RIGHT_TO_LEFT}(?! ?{_RIGHT_TO_LEFT})")


def one_line(text: str) -> str:
    """For a control that elides what does not fit."""
    return _inert(" ".join(_shortened(text, _LONGEST_LINE).splitlines()))


def short_name(text: str) -> str:
    """For a control that grows to fit its text."""
    return one_line(_shortened(text, _LONGEST_NAME))


def button_text(text: str) -> str:
    """For buttons, menus and group boxes, which take & for the mark of a shortcut."""
    return short_name(text).replace("&", "&&")


def abridged(text: str) -> str:
    """For a message, whose own words must outlast the names in it."""
    return _inert(_shortened(re.sub(r"\S+", lambda word: _shortened(word[0], _LONGEST_WORD), text), _LONGEST_TEXT))


def folded(text: str) -> str:
    """For a place to read a long name in, since Qt does not break words."""
    return re.sub(rf"\S{{{_FOLD}}}(?=\S)", "\\g<0>\n", _inert(_shortened(text, _LONGEST_TEXT)))


def _inert(text: str) -> str:
    """After a Hebrew or Arabic name, a shape would read backwards without an invisible mark between them."""
    marked, count = _END_OF_RIGHT_TO_LEFT.subn(f"\\g<0>{_LEFT_TO_RIGHT}", printable(text.replace(_LEFT_TO_RIGHT, "")))
    return _LEFT_TO_RIGHT * bool(count) + marked


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
