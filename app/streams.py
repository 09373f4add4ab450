"""Standard output and error that outlive their readers.

A reader may leave early, as `head` does. The command must still finish its work and exit with its verdict's status.
"""

import errno
import io
import os
import sys
from typing import Any, TextIO

from onnxscope.engine.graph import file_system

_STDOUT = 1
_STDERR = 2
# Windows reports a closed pipe as EINVAL.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL, errno.EBADF)


class _Output(io.FileIO):
    """A file that discards what is written once nothing reads it."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _READER_GONE:
                raise
            return len(data)


def prepare_streams() -> None:
    """Replaces standard output and error with streams on which no text and no closed pipe raises an error."""
    sys.stdout = _tolerant(sys.stdout, _STDOUT)
    sys.stderr = _tolerant(sys.stderr, _STDERR)


def _tolerant(stream: TextIO | None, descriptor: int) -> TextIO:
    if stream is None:
        # It was closed from the start. Left free, its number would go to the next file that is opened.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        os.set_inheritable(descriptor, True)
        return open(descriptor, "w", errors="backslashreplace", closefd=False)
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    # A legacy code page lacks ×, → and the scripts of many names.
    stream.reconfigure(errors="backslashreplace")
    if stream.isatty():
        return stream
    output = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    return io.TextIOWrapper(output, _encoding_for_files(stream), stream.errors, line_buffering=True)


def _encoding_for_files(stream: TextIO) -> str:
    """Python on Windows writes any character to a console, but to files and pipes only those of a legacy code page."""
    if file_system.IS_WINDOWS and not os.environ.get("PYTHONIOENCODING"):
        return "utf-8"
    return stream.encoding
