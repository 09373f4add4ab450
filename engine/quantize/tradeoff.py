"""Orders mixed-precision models from the cheapest to the most accurate, by estimates alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxscope.engine.quantize.units import Assignment, Unit
from onnxscope.engine.records.quantization import Precision


@dataclass(frozen=True)
class Option:
    """One precision for one unit."""

    precision: Precision
    saving: float  # in milliseconds or bytes, against float32
    error: float = 0.0


_FLOAT32 = Option(Precision.FLOAT32, 0.0)


def cheapest(options: Mapping[Unit, list[Option]]) -> Assignment:
    """Each unit at the precision that saves the most."""
    best = {unit: _cheapest_of(own) for unit, own in options.items()}
    return {unit: option.precision for unit, option in best.items() if option is not _FLOAT32}


def path_to_float32(options: Mapping[Unit, list[Option]]) -> list[Assignment]:
    """Starts with the cheapest assignment, and each time makes the change that removes the most error for its cost.

    The path ends just before all is float32.
    """
    moves = [(rate, unit, precision) for unit, own in options.items() for rate, precision in _moves(own)]
    # The sort is stable, so each unit's own moves keep their order.
    moves.sort(key=lambda move: -move[0])
    current = dict(cheapest(options))
    path: list[Assignment] = []
    for _, unit, precision in moves:
        path.append(dict(current))
        if precision is Precision.FLOAT32:
            del current[unit]
        else:
            current[unit] = precision
    return path


def _cheapest_of(options: list[Option]) -> Option:
    return max([_FLOAT32, *options], key=lambda option: option.saving)


def _moves(options: list[Option]) -> Iterator[tuple[float, Precision]]:
    """One unit's way along the lower convex hull of its options, with the error that each move removes for its cost."""
    current = _cheapest_of(options)

    def rate(option: Option) -> float:
        return (current.error - option.error) / max(current.saving - option.saving, 1e-12)

    while current is not _FLOAT32:
        safer = [option for option in options if option.error < current.error and option.saving > 0]
        best = max([_FLOAT32, *safer], key=rate)
        yield rate(best), best.precision
        current = best
