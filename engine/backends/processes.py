"""What the processes in which runtimes are isolated have in common."""

import os
import signal
import sys
from typing import BinaryIO

_STDIN = 0
# Windows reports a crash as an exit status from here on.
_FIRST_CRASH_STATUS = 0xC0000000


def child_environment() -> dict[str, str]:
    """The environment for a Python process that must find the modules which this one finds."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def take_standard_input() -> BinaryIO:
    """Moves the standard input to a descriptor of its own, on which a thread can wait.

    On Windows, a library that is being loaded inspects the standard input, and hangs while a thread reads it.
    """
    taken = os.fdopen(os.dup(_STDIN), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), _STDIN)
    return taken


def describe_ending(status: int) -> str:
    """How a process ended, as the rest of a sentence about it."""
    if status < 0:
        return f"was ended by {signal.Signals(-status).name}"
    if status >= _FIRST_CRASH_STATUS:
        return f"crashed with status 0x{status:08X}"
    return f"ended with status {status}"
