"""How a measurement is taken, and how long work reports its progress."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from onnxscope.engine.records.backends import KernelFamily, MemoryStrategy
from onnxscope.engine.records.errors import UsageError

# Told in a few words what the work is doing.
ReportProgress = Callable[[str], None]


def _shown_as(label: str, explanation: str) -> dict[str, str]:
    """The words that the window shows beside a field's control."""
    return {"label": label, "explanation": explanation}


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    """How many runs a measurement makes, and for how long."""

    warmup: int = field(default=1, metadata=_shown_as("Warm-up runs", "Untimed runs after the first, which compiles."))
    runs: int | None = field(
        default=None, metadata=_shown_as("Timed runs", "By default, until the median is stable or the time is up.")
    )
    seconds: float = field(
        default=4.0, metadata=_shown_as("Time limit, s", "For each measurement. A comparison takes twice as long.")
    )

    def __post_init__(self) -> None:
        has_runs = self.runs is None or self.runs >= 1
        if self.warmup < 0 or not has_runs or not 0 < self.seconds < math.inf:
            raise UsageError("Measuring needs at least one run and some time, and the warm-up cannot be negative.")


PROFILE_DEFAULTS = MeasureOptions()
# A comparison shares its time between two models.
COMPARE_DEFAULTS = MeasureOptions(seconds=2 * PROFILE_DEFAULTS.seconds)
DIAGNOSIS_SECONDS = 60.0
REDUCTION_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class MeasuringSettings(MeasureOptions):
    """All that the window's user can set about measuring. Its dialog and its settings follow from these fields."""

    memory: MemoryStrategy = field(
        default="plan", metadata=_shown_as("Memory strategy", "How wgpu reuses buffers for activations.")
    )
    kernels: KernelFamily = field(
        default="auto",
        metadata=_shown_as("Kernel defaults", "Use wgpu's kernels for a GPU or for a software adapter."),
    )
    fallback: bool = field(
        default=True, metadata=_shown_as("Fall back to the CPU", "Otherwise a node without a GPU kernel is an error.")
    )
    ranking_seconds: float = field(
        default=DIAGNOSIS_SECONDS,
        metadata=_shown_as("Ranking's time limit, s", "For Find Lost Accuracy and Find the Wrong Node."),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.ranking_seconds < math.inf:
            raise UsageError("The ranking's time limit must be more than 0 seconds.")

    @property
    def for_comparing(self) -> MeasureOptions:
        return replace(self, seconds=2 * self.seconds)
