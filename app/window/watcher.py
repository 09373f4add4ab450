"""Notices when the open file, or its external data, is written anew."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal

_QUIET_MS = 400


class FileWatcher(QObject):
    """Reports a change once the writing has paused. It watches the folder too, because many tools replace a file."""

    changed = Signal(Path)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._watcher = QFileSystemWatcher(self)
        self._timer = QTimer(self, singleShot=True, interval=_QUIET_MS)
        self._seen: dict[Path, tuple[int, ...]] = {}
        self._watcher.fileChanged.connect(lambda _: self._timer.start())
        self._watcher.directoryChanged.connect(lambda _: self._timer.start())
        self._timer.timeout.connect(self._check)

    def stop(self) -> None:
        self._timer.stop()
        if watched := self._watcher.files() + self._watcher.directories():
            self._watcher.removePaths(watched)

    def watch(self, paths: Sequence[Path]) -> None:
        self.stop()
        self._seen = {path: _stamp(path) for path in paths}
        folders = {path.parent for path in paths}
        self._watcher.addPaths([str(path) for path in (*paths, *folders)])

    def _check(self) -> None:
        changed = [path for path, seen in self._seen.items() if _stamp(path) not in ((), seen)]
        if changed:
            self.watch(list(self._seen))
            self.changed.emit(changed[0])


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino
