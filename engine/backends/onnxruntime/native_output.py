"""Catches what native libraries print, which would otherwise land in a command's JSON or among its messages."""

import ctypes
import os
import sys
import tempfile
from types import TracebackType

_STANDARD_STREAMS = (1, 2)
_MAX_BYTES_READ = 2**26


class NativeOutput:
    """Sends the process's standard output and error to a file while it is entered. `text` then holds both."""

    text = ""

    def __enter__(self) -> "NativeOutput":
        _flush()
        self._file = tempfile.TemporaryFile()
        self._saved = [os.dup(stream) for stream in _STANDARD_STREAMS]
        for stream in _STANDARD_STREAMS:
            os.dup2(self._file.fileno(), stream)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _flush()
        for stream, saved in zip(_STANDARD_STREAMS, self._saved, strict=True):
            os.dup2(saved, stream)
            os.close(saved)
        with self._file as file:
            file.seek(0)
            # On Windows, ONNX Runtime logs in UTF-16, whose ASCII characters each come with a zero byte.
            self.text = file.read(_MAX_BYTES_READ).replace(b"\0", b"").decode(errors="replace")


def _flush() -> None:
    """Empties Python's buffers and the C library's."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
