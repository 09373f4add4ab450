"""Temporary folders that are removed however their process ends."""

import atexit
import os
import secrets
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from onnxscope.engine.graph import file_system

# Those that this process made, and that are still there.
_folders: set[str] = set()
_observers: list[Callable[[str], None]] = []


class ScratchFolder:
    """A new folder, which is removed by `cleanup`, at the end of a `with` block, or when nothing refers to it.

    With `tempfile`, its name could not be announced before it exists. On Windows, `tempfile` also hangs where it may
    not write, and its files stay closed to other users after they are moved out.
    """

    def __init__(self, prefix: str, inside: Path | None = None) -> None:
        self.name = os.path.join(inside or tempfile.gettempdir(), prefix + secrets.token_hex(6))
        for observe in _observers:
            observe(self.name)
        # On Windows it inherits the rights of the folder around it, and the temporary folder is the user's own.
        os.mkdir(self.name, 0o777 if file_system.IS_WINDOWS else 0o700)
        _folders.add(self.name)
        self._finalizer = weakref.finalize(self, remove_folder, self.name)

    def cleanup(self) -> None:
        self._finalizer()

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def announce_folders_to(observer: Callable[[str], None]) -> None:
    """Has `observer` called with the path of each scratch folder, before it is made."""
    _observers.append(observer)


def remove_folder(path: str) -> bool:
    """Removes what it can of a folder. Returns whether all is gone: Windows keeps a file that is open."""
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path) and file_system.IS_WINDOWS:
        # It also keeps a file that is read-only.
        with suppress(OSError):
            for file in Path(path).iterdir():
                file.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        return False
    _folders.discard(path)
    return True


@atexit.register
def remove_scratch_folders() -> None:
    """Removes all of this process's scratch folders, also those that were in use at the first try."""
    for path in list(_folders):
        remove_folder(path)
