"""The options of passes, from text and as text."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from os import PathLike

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.names import join_names, split_names
from onnxscope.engine.records.steps import FlatValue, OptionType, OptionValue, PassOption

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def parse_option(pass_name: str, option: PassOption, given: object) -> OptionValue:
    """Returns the option's typed value, given as that or as text. A wrong one raises UsageError."""
    try:
        return _READERS[option.type](option, given)
    except (ValueError, OverflowError):
        raise UsageError(f"{pass_name}.{option.name} takes {describe_values(option)}, not {given!r}.") from None


def describe_values(option: PassOption) -> str:
    """Says which values the option takes, such as "a whole number from 7 to 23"."""
    match option.type:
        case "boolean":
            return "true or false"
        case "integer":
            return f"a whole number{_describe_range(option)}"
        case "float":
            return f"a number{_describe_range(option)}"
        case "choice":
            return f"one of {', '.join(map(str, option.choices))}"
        case "names":
            return "names, separated by commas"
        case "text":
            return "text"
        case "numbers":
            return "numbers, separated by commas"


def flat_value(value: OptionValue) -> FlatValue:
    """Returns the value as JSON and captures hold it, and as `--set` takes it."""
    if isinstance(value, tuple):
        return join_names(map(str, value))
    return int(value) if isinstance(value, bool) else value


def flat_options(options: Mapping[str, OptionValue]) -> dict[str, FlatValue]:
    return {name: flat_value(value) for name, value in options.items()}


def _describe_range(option: PassOption) -> str:
    if option.minimum is not None and option.maximum is not None:
        return f" from {option.minimum} to {option.maximum}"
    if option.minimum is not None:
        return f" of at least {option.minimum}"
    if option.maximum is not None:
        return f" of at most {option.maximum}"
    return ""


def _read_boolean(_: PassOption, given: object) -> bool:
    word = str(given).strip().lower()
    if word not in _BOOLEANS:
        raise ValueError
    return _BOOLEANS[word]


def _read_integer(option: PassOption, given: object) -> int:
    if not isinstance(given, str | Integral):
        raise ValueError
    number = int(given)
    _check_range(option, number)
    return number


def _read_float(option: PassOption, given: object) -> float:
    if not isinstance(given, str | Real):
        raise ValueError
    number = float(given)
    if not math.isfinite(number):
        raise ValueError
    _check_range(option, number)
    return number


def _check_range(option: PassOption, number: float) -> None:
    if option.minimum is not None and number < option.minimum:
        raise ValueError
    if option.maximum is not None and number > option.maximum:
        raise ValueError


def _read_choice(option: PassOption, given: object) -> int | str:
    value = _read_integer(option, given) if isinstance(option.default, int) else given
    if not isinstance(value, int | str) or value not in option.choices:
        raise ValueError
    return value


def _read_names(_: PassOption, given: object) -> tuple[str, ...]:
    if isinstance(given, str | int):
        return tuple(split_names(str(given)))
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise ValueError
    names = tuple(given)
    if not all(isinstance(name, str) for name in names):
        raise ValueError
    "".join(names).encode()  # Raises for a lone surrogate.
    return tuple(name for name in names if name)


def _read_text(_: PassOption, given: object) -> str:
    """Numbers and lists are written as a user would type them."""
    if isinstance(given, list | tuple):
        return json.dumps([item if isinstance(item, str) else _as_number(item) for item in given])
    if not isinstance(given, str | PathLike | Real):
        raise ValueError
    text = str(given)
    text.encode()  # Raises for a lone surrogate, which no model can hold.
    if "\0" in text:
        raise ValueError
    return text


def _as_number(given: object) -> int | float:
    if not isinstance(given, Real):
        raise ValueError
    return int(given) if isinstance(given, Integral) else float(given)


def _read_numbers(option: PassOption, given: object) -> tuple[float, ...]:
    if isinstance(given, str):
        given = given.strip("[]() ").replace(",", " ").split()
    items = given if isinstance(given, Iterable) else [given]
    return tuple(_read_float(option, item) for item in items)


_READERS: dict[OptionType, Callable[[PassOption, object], OptionValue]] = {
    "boolean": _read_boolean,
    "integer": _read_integer,
    "float": _read_float,
    "choice": _read_choice,
    "names": _read_names,
    "text": _read_text,
    "numbers": _read_numbers,
}
