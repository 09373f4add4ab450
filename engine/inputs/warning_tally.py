"""Sums up the warnings that reading many samples repeats."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from onnxscope.engine.text.wording import counted

_log = logging.getLogger("onnxscope")


class WarningTally:
    """Holds warnings back, and counts those of each kind. Warnings with one format string are of one kind."""

    def __init__(self) -> None:
        self._texts: dict[object, dict[str, None]] = {}  # the different ones of each kind, in order

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Takes this thread's warnings in the place of the log."""
        thread = threading.get_ident()

        def lets_through(record: logging.LogRecord) -> bool:
            if record.levelno != logging.WARNING or threading.get_ident() != thread:
                return True
            self._texts.setdefault(record.msg, {})[record.getMessage()] = None
            return False

        _log.addFilter(lets_through)
        try:
            yield
        finally:
            _log.removeFilter(lets_through)

    @property
    def summary(self) -> tuple[str, ...]:
        """The first warning of each kind, with the count of the others."""
        return tuple(
            f"{first} A warning like this applies to {counted(len(others), 'more file')}." if others else first
            for first, *others in self._texts.values()
        )
