"""Holds the worker to the limits in what no check can foresee, such as sizes that depend on data."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from onnxscope.engine.limits import MEMORY, NESTING
from onnxscope.engine.records.errors import UsageError

_FRAMES_PER_LEVEL = 20
# Drivers and BLAS reserve stacks and buffers for their threads, which count though they are barely used.
_RESERVED = 768 * 2**20
_RESERVED_PER_CORE = 128 * 2**20


def apply_rlimits() -> None:
    """Sets the limits. On Linux, an allocation past the memory limit then fails before any of it is touched."""
    with suppress(UsageError):  # The first check of a mistyped limit reports it.
        sys.setrecursionlimit(1000 + _FRAMES_PER_LEVEL * min(NESTING.value, 10_000))
        if sys.platform == "linux":
            _cap_memory(MEMORY.value + _RESERVED + _RESERVED_PER_CORE * (os.cpu_count() or 1))


def _cap_memory(more: int) -> None:
    import resource

    with suppress(OSError, ValueError):
        used = re.findall(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text("ascii", "replace"))
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        cap = sum(map(int, used)) * 1024 + more
        resource.setrlimit(resource.RLIMIT_DATA, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
