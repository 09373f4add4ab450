"""Writing files so that a failure leaves what was there before."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType

from onnxscope.engine.records.errors import UsageError


class StagedFile:
    """A file, with any companions, written in a hidden folder and moved into place by `commit`."""

    def __init__(self, target: Path) -> None:
        self.target = target
        if target.is_dir():
            raise UsageError(f"cannot write {target}: it is a folder.")
        with _reporting(target):
            self._folder = tempfile.TemporaryDirectory(prefix=".onnxscope-", dir=target.absolute().parent)
        self.path = Path(self._folder.name) / target.name

    def commit(self) -> None:
        # The main file goes last, so that it never names data that has not arrived.
        for file in sorted(self.path.parent.iterdir(), key=lambda file: file == self.path):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            file.replace(self.target.with_name(file.name))

    def __enter__(self) -> "StagedFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._folder.cleanup()
        if isinstance(error, OSError):
            with _reporting(self.target):
                raise error


@contextmanager
def _reporting(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror or error}.") from error
