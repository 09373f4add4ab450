"""Writing files so that a failure leaves what was there before."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from weakref import WeakKeyDictionary, WeakSet

from onnxscope.engine.records.errors import UsageError

# Memory maps and temporary folders belong to the process, and so do these.
_mapped_files: WeakKeyDictionary[mmap.mmap, Path] = WeakKeyDictionary()
_scratch_folders: WeakSet[tempfile.TemporaryDirectory[str]] = WeakSet()


def protect(path: Path, mapped: mmap.mmap) -> None:
    """Keeps StagedFile from replacing this file for as long as it is mapped."""
    _mapped_files[mapped] = path


def is_mapped(file: Path) -> bool:
    """Whether a model that is open in this process reads its weights from the file."""
    return any(path.exists() and path.samefile(file) for path in list(_mapped_files.values()))


def scratch_folder(prefix: str, inside: Path | None = None) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder that `remove_scratch_folders` knows of."""
    folder = tempfile.TemporaryDirectory(prefix=prefix, dir=inside, ignore_cleanup_errors=True)
    _scratch_folders.add(folder)
    return folder


def remove_scratch_folders() -> None:
    """Deletes all temporary folders, for a process that is about to end without unwinding."""
    for folder in list(_scratch_folders):
        folder.cleanup()


class StagedFile:
    """A file, with any companions, written in a hidden folder and moved into place by `commit`."""

    def __init__(self, target: Path) -> None:
        self.target = target
        with _reporting(target):
            _check_replaceable(target)
            self._folder = scratch_folder(".onnxscope-", target.absolute().parent)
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
                undo.callback(file.replace(self.target.with_name(file.name)).unlink)
            # The main file goes last, so that it never names data that has not arrived.
            self.path.replace(self.target)
            undo.pop_all()

    def __enter__(self) -> "StagedFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._folder.cleanup()
        if isinstance(error, OSError):
            with _reporting(self.target):
                raise error


def _check_replaceable(target: Path) -> None:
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
