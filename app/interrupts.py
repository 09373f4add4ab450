"""Handles Ctrl-C and SIGTERM without raising KeyboardInterrupt.

Raised inside Qt's bindings or an extension's import, that crashes the process, and in a finalizer it is lost.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def exit_at_once_on_ctrl_c() -> None:
    """Makes Ctrl-C end the process at once. That is safe while no worker runs, since only workers write files."""
    if _is_heeded(signal.SIGINT):
        signal.signal(signal.SIGINT, lambda number, _: os._exit(_status_for(number)))


class Interrupt:
    """The user's request to stop. `status` is the exit status, once they have asked."""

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
    """Defers Ctrl-C and SIGTERM: they are noted during the block, and end the program after it."""
    interrupt = Interrupt()
    previous_handlers = {}
    for number in _requests_to_stop():
        if _is_heeded(number):
            previous_handlers[number] = signal.signal(number, interrupt.note)
    try:
        yield interrupt
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if interrupt.status:
            os._exit(interrupt.status)


def _requests_to_stop() -> list[int]:
    """Nothing on Windows sends SIGTERM. Ctrl-Break takes its place."""
    return [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def _is_heeded(number: int) -> bool:
    """Whether a signal is not ignored. A script's background jobs are started with Ctrl-C ignored."""
    return signal.getsignal(number) is not signal.SIG_IGN


def _status_for(number: int) -> int:
    return 128 + number
