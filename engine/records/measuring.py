"""How a measurement is taken, and how long work reports its progress."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from onnxscope.engine.records.errors import UsageError

# Told in a few words what the work is doing.
ReportProgress = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    """How many runs a measurement makes, and for how long."""

    warmup: int = 1  # untimed runs after the first, which compiles
    runs: int | None = None  # timed runs; None goes on until the median is stable or `seconds` have passed
    seconds: float = 4.0

    def __post_init__(self) -> None:
        has_runs = self.runs is None or self.runs >= 1
        if self.warmup < 0 or not has_runs or not 0 < self.seconds < math.inf:
            raise UsageError("Measuring needs at least one run and some time, and the warm-up cannot be negative.")


PROFILE_DEFAULTS = MeasureOptions()
# A comparison shares its time between two models.
COMPARE_DEFAULTS = MeasureOptions(seconds=2 * PROFILE_DEFAULTS.seconds)
DIAGNOSIS_SECONDS = 60.0
