"""Finds the one rewrite at which results go wrong."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.steps import FaultyRewrite


def find_faulty_rewrite(steps: Sequence[Step], fails: Callable[[Step], bool]) -> FaultyRewrite | None:
    """Bisects the steps, and then the failing step's rewrites. None if no pass is to blame."""
    index = bisect_left(steps, True, key=fails)
    if not 0 < index < len(steps):
        return None
    before = steps[index - 1]
    step = steps[index]
    counts = range(1, len(step.info.rewrites))
    position = bisect_left(counts, True, key=lambda count: fails(step.replayed_on(before, limit=count)))
    return FaultyRewrite(step.info.name, position + 1, step.info.rewrites[position])
