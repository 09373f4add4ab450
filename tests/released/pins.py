"""Reads the pins, and checks results against them."""

import tomllib
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path

import numpy as np

DATA = Path(__file__).with_name("data")
_TYPES = {
    "boolean": bool | np.bool_,
    "integer": Integral,
    "number": Real,
    "string": str,
    "list": list | tuple,
    "array": np.ndarray,
    "path": Path,
}


def read_pins(name):
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def type_of(value):
    return next((name for name, kind in _TYPES.items() if isinstance(value, kind)), "object")


def field_of(record, name):
    """Reads a field of a JSON object or a Python record alike. A missing one raises."""
    return record[name] if isinstance(record, Mapping) else getattr(record, name)


def values_at(results, path):
    """Collects the values at a path, in which `[]` is each item of a list and `*` each value of a mapping."""
    values = list(results)
    for part in path.replace("[]", ".[]").split("."):
        if not part:
            continue
        present = [value for value in values if value is not None]
        if part == "[]":
            values = [item for value in present for item in value]
        elif part == "*":
            values = [item for value in present for item in value.values()]
        elif part.isdigit():
            values = [value[int(part)] for value in present]
        else:
            values = [field_of(value, part) for value in present]
    return values


def broken_fields(results, pinned):
    """Lists the pinned fields that a record lacks, that have another type, or that no result fills."""
    problems = []
    for parent, fields in pinned.items():
        for field in fields.split():
            name, _, types = field.partition(":")
            path = f"{parent}.{name}"
            if problem := _problem_at(results, path, set(types.split("|"))):
                problems.append(f"{path} {problem}")
    return problems


def _problem_at(results, path, types):
    try:
        found = {type_of(value) for value in values_at(results, path) if value is not None}
    except (LookupError, AttributeError, TypeError):
        return "is missing"
    if types == {"any"}:
        return None
    if "number" in types:
        types = types | {"integer"}
    if not found:
        return "is never filled"
    if not found <= types:
        return f"is {sorted(found)}, not {sorted(types)}"
    return None
