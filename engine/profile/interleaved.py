"""Measures two programs against each other, with their runs interleaved, so that drift affects both alike."""

from onnxscope.engine.profile.comparison import paired_change
from onnxscope.engine.profile.measure import Measurement
from onnxscope.engine.profile.statistics import MIN_SEQUENTIAL_SAMPLES, repeats
from onnxscope.engine.records.comparisons import Change
from onnxscope.engine.records.measuring import MeasureOptions

# However slow the models are, this many more pairs let the test get over one that was disturbed.
_MIN_EXTRA_PAIRS = 6
_NARROW_INTERVAL = 0.04
_NOTABLE_CHANGE = 0.1
# How many times the time limit is added while a notable change may hide in the noise.
_EXTRA_TIME = 5


def run_interleaved(before: Measurement, after: Measurement, options: MeasureOptions, *, kernels: bool) -> Change:
    """Times both, and returns the change in latency. Without `kernels`, each has only one instrumented run."""

    def change() -> Change:
        return paired_change(before.latency.samples, after.latency.samples)

    def is_narrow() -> bool:
        found = change()
        return found.high - found.low < _NARROW_INTERVAL

    def is_decided() -> bool:
        found = change()
        return found.verdict != "same" or max(found.high, -found.low) < _NOTABLE_CHANGE

    def run_pair() -> None:
        # Whichever goes second finds the caches in another state, so they swap places.
        order = (before, after) if before.runs % 2 == 0 else (after, before)
        for each in order:
            each.time_model()
        if kernels or before.runs == 1:
            for each in order:
                each.time_kernels()

    for _ in repeats(options.runs, options.seconds, is_narrow, MIN_SEQUENTIAL_SAMPLES):
        run_pair()
    if options.runs is None and kernels and not is_decided():
        for _ in repeats(None, _EXTRA_TIME * options.seconds, is_decided, _MIN_EXTRA_PAIRS):
            run_pair()
    return change()
