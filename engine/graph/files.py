"""Opening the files that users name."""

import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from onnxscope.engine.records.errors import OnnxscopeError, UsageError


@contextmanager
def reading(path: Path, error: type[OnnxscopeError] = UsageError) -> Iterator[BinaryIO]:
    """Only a regular file, because a pipe or a device can block or never end, and cannot be read a second time."""
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):
            raise error(f"{path}: this is {'a folder' if stat.S_ISDIR(mode) else 'a pipe or a device'}, not a file.")
        with path.open("rb") as file:
            yield file
    except OSError as failure:
        raise error(f"{path}: {str(failure.strerror or failure).rstrip('.')}.") from failure


def decoded(data: bytes, errors: str = "strict") -> str:
    """As Windows tools write text too: with a byte order mark, or in UTF-16."""
    return data.decode(json.detect_encoding(data), errors)
