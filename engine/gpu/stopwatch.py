"""Where the host's time goes during a run."""

from time import perf_counter

from onnxscope.engine.records.profile import Phase


class Stopwatch:
    """Records a run's phases. Entering a phase ends the one before, so each moment belongs to exactly one."""

    def __init__(self) -> None:
        self._zero = perf_counter()
        self.laps: list[tuple[float, Phase, int | None]] = []

    def restart(self, phase: Phase) -> None:
        self._zero = perf_counter()
        self.laps = [(0.0, phase, None)]

    def enter(self, phase: Phase, kernel: int | None = None) -> float:
        """Begins a phase, and returns the milliseconds since the start."""
        now = (perf_counter() - self._zero) * 1000
        self.laps.append((now, phase, kernel))
        return now
