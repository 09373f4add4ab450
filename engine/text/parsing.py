"""Reads the shapes, sizes and numbers that users type."""

import math

from onnxscope.engine.records.errors import UsageError

_MAX_AXES = 64  # NumPy's
_MAX_DIGITS = 18  # so that a size fits in int64


def parse_shape(text: str) -> tuple[int, ...]:
    """Reads 1x3x224x224, 1,3,224,224 or [1, 3, 224, 224]; `scalar` and [] have no dimensions."""
    body = text.strip().strip("[]()").lower().replace("×", ",").replace("x", ",").removesuffix(",")
    if body.strip() in ("", "scalar"):
        return ()
    sizes = [size.strip() for size in body.split(",")]
    if len(sizes) > _MAX_AXES or not all(
        size.isascii() and size.isdigit() and len(size) <= _MAX_DIGITS for size in sizes
    ):
        raise UsageError(f"'{text}' is not a shape. Write whole sizes, as in 1x3x224x224.")
    return tuple(map(int, sizes))


def parse_size(name: str, text: str) -> int:
    """Reads the size of the dimension with this name."""
    if not (text.isascii() and text.strip(" \t").isdigit() and len(text) <= _MAX_DIGITS):
        raise UsageError(f"The dimension '{name}' takes a whole size, not '{text}'.")
    return int(text)


def parse_numbers(name: str, text: str) -> tuple[float, ...]:
    """Reads the finite numbers of the option with this name."""
    try:
        numbers = tuple(map(float, text.strip().strip("[]()").replace(",", " ").split()))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"The {name} takes a number, or one for each channel as in 123.7,116.3,103.5, not '{text}'.")
    return numbers


def parse_tolerance(text: str) -> float | None:
    """Reads the largest error that passes. A blank text gives None, for the default."""
    if not text.strip():
        return None
    try:
        tolerance = float(text)
    except ValueError:
        tolerance = math.nan
    if not tolerance >= 0:
        raise UsageError(f"The tolerance is a number of at least 0, such as 1e-2, not '{text}'.")
    return tolerance


def parse_sweep(text: str) -> tuple[str, list[int]]:
    """Reads a dimension's name and its distinct sizes, as in batch=1,2,4."""
    name, _, listing = text.rpartition("=")
    sizes = listing.replace(",", " ").split()
    if not name.strip() or not sizes:
        raise UsageError(f"A sweep takes a dimension and its sizes, as in batch=1,2,4, not '{text}'.")
    return name, list(dict.fromkeys(parse_size(name, size) for size in sizes))
