"""Opening the files that users name."""

import errno
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from onnxscope.engine.records.errors import OnnxscopeError, UsageError


@contextmanager
def reading(path: Path, error: type[OnnxscopeError] = UsageError) -> Iterator[BinaryIO]:
    """Opens a regular file for reading, and reports any failure as `error`.

    A pipe or a device is refused, because it can block or never end, and cannot be read a second time.
    """
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            what = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise error(f"{path}: this is {what}, not a file.")
        with path.open("rb") as file:
            yield file
    except FileNotFoundError as failure:  # Windows has several wordings for it.
        raise error(f"{path}: {os.strerror(errno.ENOENT)}.") from failure
    except OSError as failure:
        raise error(f"{path}: {str(failure.strerror or failure).rstrip('.')}.") from failure


def decoded(data: bytes, errors: str = "strict") -> str:
    """Decodes text in UTF-8, or as Windows tools write it: with a byte order mark, or in UTF-16."""
    return data.decode(json.detect_encoding(data), errors)


def sha256_of(file: BinaryIO) -> str:
    """The hash of the whole file, which is left at its end."""
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(2**16):
        digest.update(block)
    return digest.hexdigest()
