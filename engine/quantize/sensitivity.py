"""Estimates each unit's share in a model's error from few runs of the whole model.

Small errors add up. So the error with only some units quantized is the sum of theirs, and each such probe corrects the
estimates of those units. Groups come first, and then single units for as long as there is time.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from onnxscope.engine.quantize.units import Assignment, Unit

_SLICES = 8
_MAX_PROBES = 64
_FITTING_ROUNDS = 20
# What stands in for an error that is infinite, and for one that is too small to measure.
_LARGEST_ERROR = 1e30
_SMALLEST_ERROR = 1e-30


def estimate_errors(
    assignment: Assignment, probe: Callable[[Assignment], float], probes_left: Callable[[], float]
) -> dict[Unit, float]:
    """Each unit's error at its precision. `probe` measures the error with only a part of the assignment."""
    units = list(assignment)
    errors = {unit: unit.noise[assignment[unit]] for unit in units}
    measured = {tuple(units): probe(assignment)}
    _fit(errors, measured)

    def groups() -> Iterator[tuple[Unit, ...]]:
        if len(units) > min(_MAX_PROBES, probes_left()):
            yield from _by_role(units)
            yield from _slices(units)
        while untried := [unit for unit in units if (unit,) not in measured]:
            yield (max(untried, key=errors.__getitem__),)

    for group in groups():
        if len(measured) > _MAX_PROBES or probes_left() < 1:
            break
        if group not in measured:
            measured[group] = probe({unit: assignment[unit] for unit in group})
            _fit(errors, measured)
    return errors


def _by_role(units: Sequence[Unit]) -> list[tuple[Unit, ...]]:
    """The units of the few roles that hold the most weights, such as every block's output projection."""
    roles: dict[object, list[Unit]] = {}
    for unit in units:
        roles.setdefault(unit.role, []).append(unit)
    largest = sorted(roles.values(), key=lambda group: -len(group) * group[0].weights)
    return [tuple(group) for group in largest[:_SLICES]]


def _slices(units: Sequence[Unit]) -> list[tuple[Unit, ...]]:
    length = math.ceil(len(units) / _SLICES)
    return [tuple(units[start : start + length]) for start in range(0, len(units), length)]


def _fit(errors: dict[Unit, float], measured: dict[tuple[Unit, ...], float]) -> None:
    """Scales the estimates until each group's sum is near what was measured. Smaller groups have the last word."""
    groups = sorted(measured, key=len, reverse=True)
    for _ in range(_FITTING_ROUNDS):
        for group in groups:
            wanted = min(max(measured[group], _SMALLEST_ERROR), _LARGEST_ERROR)
            factor = wanted / sum(errors[unit] for unit in group)
            for unit in group:
                errors[unit] = max(errors[unit] * factor, _SMALLEST_ERROR)
