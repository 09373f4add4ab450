"""Where the host's time goes during a run."""

from time import perf_counter

from onnxscope.engine.records.profile import Phase


class Stopwatch:
    """Entering a phase ends the one before, so each moment belongs to exactly one."""

    def __init__(self) -> None:
        self._zero = perf_counter()
        self.laps: list[tuple[float, Phase, int | None]] = []

    def restart(self, phase: Phase) -> None:
        self._zero, self.laps = perf_counter(), [(0.0, phase, None)]

    def enter(self, phase: Phase, kernel: int | None = None) -> float:
        """Returns the milliseconds since the start."""
        self.laps.append((now := (perf_counter() - self._zero) * 1000, phase, kernel))
        return now
