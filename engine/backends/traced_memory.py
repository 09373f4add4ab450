"""Measures the memory that this process allocates, with tracemalloc, which sees NumPy's arrays too."""

import tracemalloc
from types import TracebackType

import numpy as np


class TracedMemory:
    """Measures peaks above the memory in use on entry. A caller's own tracemalloc session goes on, with its peak."""

    def __enter__(self) -> "TracedMemory":
        self._was_tracing = tracemalloc.is_tracing()
        if not self._was_tracing:
            tracemalloc.start()
        self._baseline, self._highest = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return self

    def take_peak(self) -> int:
        """The most bytes that were in use at once since the previous call."""
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        self._highest = max(self._highest, peak)
        return peak - self._baseline

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._was_tracing:
            tracemalloc.stop()
            return
        # A peak cannot be set. An array that is never written raises it again, and takes no physical memory.
        in_use, _ = tracemalloc.get_traced_memory()
        np.empty(max(self._highest - in_use, 0), np.uint8)
