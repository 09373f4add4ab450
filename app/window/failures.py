"""Turns an exception in a job or a callback into a message for the user. Qt would only print one from a slot."""

import logging
from collections.abc import Callable

from onnxscope.engine.records.errors import OnnxscopeError, reportable

_log = logging.getLogger("onnxscope")


def guard(callback: Callable[[], object], on_failure: Callable[[str], object]) -> None:
    """Calls back, and reports any exception."""
    try:
        callback()
    except Exception as error:
        report(error, on_failure)


def report(error: Exception, on_failure: Callable[[str], object]) -> None:
    if not is_expected(error):
        _log.error("Internal error", exc_info=error)
    on_failure(describe(error))


def is_expected(error: Exception) -> bool:
    return isinstance(error, OnnxscopeError | OSError)


def describe(error: Exception) -> str:
    return str(error if isinstance(error, OSError) else reportable(error))
