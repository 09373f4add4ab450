"""Measures two sessions against each other. They run in turns, so that a machine that drifts affects both alike."""

from onnxscope.engine.profile.comparison import paired_change
from onnxscope.engine.profile.measure import Measurement
from onnxscope.engine.profile.statistics import repeats
from onnxscope.engine.records.comparisons import Change

# With fewer pairs, not even a step that wins every one could be told from chance.
_MIN_PAIRS, _NARROW, _NOTABLE, _PATIENCE = 6, 0.04, 0.1, 5


def run_interleaved(
    before: Measurement, after: Measurement, runs: int | None, seconds: float, *, kernels: bool
) -> Change:
    """Without `kernels`, each has one instrumented run. Time is added while a notable change may hide in the noise."""

    def change() -> Change:
        return paired_change(before.latency.samples, after.latency.samples)

    def is_decided() -> bool:
        found = change()
        return found.verdict != "same" or max(found.high, -found.low) < _NOTABLE

    def play(index: int) -> None:
        for each in (before, after)[:: 1 if index % 2 else -1]:
            each.time_model()
        for each in (before, after)[:: 1 if index % 2 else -1] if kernels or len(before.plain) == 1 else ():
            each.time_kernels()

    for index in repeats(runs, seconds, lambda: change().high - change().low < _NARROW, _MIN_PAIRS):
        play(index)
    if runs is None and kernels and not is_decided():
        for index in repeats(None, _PATIENCE * seconds, is_decided):
            play(index)
    return change()
