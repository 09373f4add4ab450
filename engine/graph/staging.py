"""Writing files so that a failure leaves what was there before."""

import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from weakref import WeakKeyDictionary

from onnxscope.engine.graph.file_system import move, why_unusable
from onnxscope.engine.graph.scratch import ScratchFolder
from onnxscope.engine.records.errors import UsageError

# Memory maps belong to the process, and so does this.
_mapped_files: WeakKeyDictionary[mmap.mmap, Path] = WeakKeyDictionary()


def protect(path: Path, mapped: mmap.mmap) -> None:
    """Keeps StagedFile from replacing this file for as long as it is mapped."""
    _mapped_files[mapped] = path


def is_mapped(file: Path) -> bool:
    """Whether a model that is open in this process reads its weights from the file."""
    return any(path.exists() and path.samefile(file) for path in list(_mapped_files.values()))


class StagedFile:
    """A file, with any companions, written in a hidden folder and moved into place by `commit`."""

    def __init__(self, target: Path) -> None:
        self.target = target
        with _reporting(target):
            _check_replaceable(target)
            self._folder = ScratchFolder(".onnxscope-", target.absolute().parent)
        self.path = Path(self._folder.name) / target.name

    @property
    def companions(self) -> list[Path]:
        """The other files that were written. They must have names that no file beside the target has."""
        return [file for file in self.path.parent.iterdir() if file != self.path]

    def commit(self) -> None:
        companions = self.companions
        for file in (*companions, self.path):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            with suppress(OSError):
                shutil.copymode(self.target, file)
        with ExitStack() as undo:
            for file in companions:
                arrived = self.target.with_name(file.name)
                move(file, arrived)
                undo.callback(move, arrived, file)
            # The main file goes last, so that it never names data that has not arrived.
            move(self.path, self.target)
            undo.pop_all()

    def __enter__(self) -> "StagedFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._folder.cleanup()
        if isinstance(error, OSError):
            with _reporting(self.target):
                raise error


def _check_replaceable(target: Path) -> None:
    if reason := why_unusable(target.name):
        raise UsageError(f"cannot write {target}: {reason}.")
    if not target.exists():
        return
    if not target.is_file():
        what = "a folder" if target.is_dir() else "a pipe or a device"
        raise UsageError(f"cannot write {target}: it is {what}.")
    if is_mapped(target):
        raise UsageError(f"cannot write {target}: it holds the weights of a model that is open.")


@contextmanager
def _reporting(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror or error}.") from error
