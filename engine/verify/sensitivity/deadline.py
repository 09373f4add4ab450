"""The time limit of a sensitivity analysis."""

import time


class OutOfTime(Exception):
    """Ends work that is of no use unless it is finished."""


class Deadline:
    """A span of time that starts when it is made."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._start = time.perf_counter()

    @property
    def left(self) -> float:
        return self.seconds - (time.perf_counter() - self._start)

    def check(self) -> None:
        """Raises OutOfTime once the time has passed."""
        if self.left <= 0:
            raise OutOfTime

    def share(self, fraction: float) -> "Deadline":
        """A deadline after this share of the time that is left."""
        return Deadline(self.left * fraction)
