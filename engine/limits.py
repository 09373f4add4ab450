"""The limits past which a file or a run is refused. An environment variable sets each."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from onnxscope.engine.records.errors import DeviceError, ModelError, OnnxscopeError, UsageError
from onnxscope.engine.text.wording import format_bytes

_MIB = 2**20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Limit:
    """An upper bound that an environment variable can override."""

    variable: str
    default: Callable[[], int]  # in the variable's unit
    error: type[OnnxscopeError]  # raised past the limit, unless the caller names another
    unit: int = 1

    @property
    def value(self) -> int:
        given = os.environ.get(self.variable, "").strip().replace(",", "")
        if not given:
            return self.default() * self.unit
        if not (given.isascii() and given.isdecimal() and len(given) < 13):
            raise UsageError(f"{self.variable} must be a whole number, not '{given}'.")
        return int(given) * self.unit

    def check(self, amount: int, what: str, error: type[OnnxscopeError] | None = None) -> None:
        """Raises if the amount is over the limit. `what` is the start of a sentence that the amount completes."""
        limit = self.value
        if amount <= limit:
            return
        shown = format_bytes if self.unit == _MIB else "{:,}".format
        refusal = (error or self.error)(
            f"{what} {shown(min(amount, 2**100))}, over the limit of {shown(limit)}. "
            f"If that is meant, raise {self.variable}."
        )
        refusal.is_over_limit = True
        raise refusal


@cache
def _machine_memory() -> int:
    """The least of the physical memory, this process's resource limits and its container's limit, in bytes."""
    import psutil

    sizes: list[int] = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        sizes += [cap for cap in caps if cap != resource.RLIM_INFINITY]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text("ascii")))
    return min(sizes)


NESTING = Limit("ONNXSCOPE_MAX_NESTING", lambda: 64, ModelError)
NODES = Limit("ONNXSCOPE_MAX_NODES", lambda: 1_000_000, ModelError)
LOOP_ITERATIONS = Limit("ONNXSCOPE_MAX_LOOP_TRIPS", lambda: 100_000, ModelError)
CAPTURE_SIZE = Limit("ONNXSCOPE_MAX_CAPTURE_MIB", lambda: 1024, UsageError, _MIB)
TEXT_INPUT_SIZE = Limit("ONNXSCOPE_MAX_TEXT_INPUT_MIB", lambda: 64, UsageError, _MIB)
TEXT_SAMPLES = Limit("ONNXSCOPE_MAX_TEXT_SAMPLES", lambda: 10_000, UsageError)
LINE_LENGTH = Limit("ONNXSCOPE_MAX_LINE_CHARACTERS", lambda: 100_000, UsageError)
MEMORY = Limit("ONNXSCOPE_MAX_MEMORY_MIB", lambda: _machine_memory() * 3 // 4 // _MIB, DeviceError, _MIB)
GPU_WAIT = Limit("ONNXSCOPE_MAX_GPU_WAIT_SECONDS", lambda: 30, DeviceError)
BROWSER_WAIT = Limit("ONNXSCOPE_MAX_BROWSER_WAIT_SECONDS", lambda: 300, DeviceError)
BROWSER_REPLY_SIZE = Limit("ONNXSCOPE_MAX_BROWSER_REPLY_MIB", lambda: 1024, DeviceError, _MIB)
LIMITS = (
    GPU_WAIT,
    BROWSER_WAIT,
    BROWSER_REPLY_SIZE,
    NESTING,
    NODES,
    LOOP_ITERATIONS,
    CAPTURE_SIZE,
    TEXT_INPUT_SIZE,
    TEXT_SAMPLES,
    LINE_LENGTH,
    MEMORY,
)
