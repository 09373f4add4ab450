"""Gathers a convolutional network's units into stages of one resolution each, a neck and a head."""

from collections.abc import Sequence
from itertools import pairwise

from onnxscope.engine.graph.structure.dataflow import Dataflow
from onnxscope.engine.graph.structure.regions import Unit

_MIN_STAGES = 3
_MAX_UNITS_IN_LATERAL = 3


def stages_of(flow: Dataflow, units: Sequence[Unit], patterns: Sequence[int]) -> list[tuple[str, slice]]:
    """Each stage's name and units, or nothing where the resolution hardly changes.

    `patterns` are equal for units with the same operators.
    """
    starts, end = _backbone(flow, units)
    if len(starts) < _MIN_STAGES:
        return []
    if end == len(units):
        # A classifier's head starts where it pools over the whole image.
        pooling = [at for at in range(starts[-1] + 1, end) if _pools_globally(flow, units[at])]
        end = pooling[-1] if pooling else end
        head = end
    else:
        end = _with_first_lateral(patterns, starts[-1], end)
        merges = [at + 1 for at in range(end, len(units)) if _reads_earlier_unit(flow, units[at])]
        head = max(merges, default=end)

    bounds = pairwise([*starts, end])
    stages = [(f"Stage {number}", slice(start, stop)) for number, (start, stop) in enumerate(bounds, 1)]
    if end < head:
        stages.append(("Neck", slice(end, head)))
    if head < len(units):
        stages.append(("Head", slice(head, len(units))))
    return stages


def _backbone(flow: Dataflow, units: Sequence[Unit]) -> tuple[list[int], int]:
    """The units at which the resolution changes in one direction, and the one at which it turns back."""
    direction = 1 if flow.resampling.count(1) >= _MIN_STAGES - 1 else -1
    levels: list[int] = []
    for sources, change in zip(flow.sources, flow.resampling, strict=True):
        levels.append(max((levels[source] for source in sources), default=0) + direction * change)

    starts = [0]
    for at, (before, unit) in enumerate(pairwise(units), 1):
        change = levels[unit.nodes[-1]] - levels[before.nodes[-1]]
        has_layers = flow.anchors_in(units[starts[-1]].core.start, unit.core.start) > 0
        if change > 0 and has_layers:
            starts.append(at)
        elif change < 0 and len(starts) > 1:
            return starts, at
    return starts, len(units)


def _with_first_lateral(patterns: Sequence[int], last_stage: int, neck: int) -> int:
    """Moves the neck's start back over the lateral branch of the last stage, which has that stage's resolution."""
    for length in range(1, _MAX_UNITS_IN_LATERAL + 1):
        if neck - length > last_stage and patterns[neck - length : neck] == patterns[neck : neck + length]:
            return neck - length
    return neck


def _pools_globally(flow: Dataflow, unit: Unit) -> bool:
    return flow.ops[unit.core.start].startswith("Global") and len(unit.core) == 1


def _reads_earlier_unit(flow: Dataflow, unit: Unit) -> bool:
    """Whether it reads anything from before the node that leads into it."""
    return any(source < unit.core.start - 1 for node in unit.nodes for source in flow.sources[node])
