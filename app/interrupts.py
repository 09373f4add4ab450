"""Ctrl-C never raises KeyboardInterrupt here.

Raised inside Qt's bindings or an extension's import, that crashes the process, and in a finalizer it is lost.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def exit_at_once_on_ctrl_c() -> None:
    """Right whenever no worker runs: only workers write files."""
    if _is_heeded(signal.SIGINT):
        signal.signal(signal.SIGINT, lambda number, _: os._exit(_status_for(number)))


class Interrupt:
    """`status` is set once the user has asked to stop."""

    def __init__(self) -> None:
        self.status: int | None = None
        self._react: Callable[[], None] = lambda: None

    def then(self, react: Callable[[], None]) -> None:
        """Calls `react` when the user asks, or now if they have. It must not raise."""
        self._react = react
        if self.status:
            react()

    def note(self, number: int, _: FrameType | None) -> None:
        if self.status is None:
            self.status = _status_for(number)
            self._react()


@contextmanager
def orderly_exit() -> Iterator[Interrupt]:
    """Ctrl-C and SIGTERM are only noted during the block, and end the program after it, whatever it raised."""
    interrupt = Interrupt()
    before = {each: signal.signal(each, interrupt.note) for each in (signal.SIGINT, signal.SIGTERM) if _is_heeded(each)}
    try:
        yield interrupt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if interrupt.status:
            os._exit(interrupt.status)


def _is_heeded(number: int) -> bool:
    """A script's background jobs are started with Ctrl-C ignored."""
    return signal.getsignal(number) is not signal.SIG_IGN


def _status_for(number: int) -> int:
    return 128 + number
