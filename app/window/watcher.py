"""Notices when the open file is written anew."""

from pathlib import Path

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal

_QUIET_MS = 400


class FileWatcher(QObject):
    """Reports a change once the writing has paused. It watches the folder too, because many tools replace a file."""

    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._watcher = QFileSystemWatcher(self)
        self._timer = QTimer(self, singleShot=True, interval=_QUIET_MS)
        self._path = Path()
        self._seen: tuple[int, ...] = ()
        self._watcher.fileChanged.connect(lambda _: self._timer.start())
        self._watcher.directoryChanged.connect(lambda _: self._timer.start())
        self._timer.timeout.connect(self._check)

    def stop(self) -> None:
        self._timer.stop()
        if watched := self._watcher.files() + self._watcher.directories():
            self._watcher.removePaths(watched)

    def watch(self, path: Path) -> None:
        self.stop()
        self._path = path
        self._seen = _stamp(path)
        self._watcher.addPaths([str(path), str(path.parent)])

    def _check(self) -> None:
        if _stamp(self._path) not in ((), self._seen):
            self.watch(self._path)
            self.changed.emit()


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino
