"""Makes Linux treat files as Windows does, and marks the tests that Windows cannot run."""

import ctypes
import errno
import os
import sys
from pathlib import Path

import pytest

from onnxscope.engine.graph import file_system


def is_wine():
    return sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=reason)


needs_symbolic_links = not_on_windows("Wine makes no symbolic links, and Windows only with a privilege")


def act_as_windows(monkeypatch):
    """The engine takes this system for Windows, and no file that this process has mapped can be moved or removed."""
    monkeypatch.setattr(file_system, "IS_WINDOWS", True)
    if sys.platform != "linux":
        return

    def refusing(operation):
        def guarded(*paths, dir_fd=None):
            folder = "." if dir_fd is None else f"/proc/self/fd/{dir_fd}"
            if any(_is_mapped(Path(folder, path)) for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied")
            return operation(*paths) if dir_fd is None else operation(*paths, dir_fd=dir_fd)

        return guarded

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def _is_mapped(path):
    return f" {path.resolve()}\n" in Path("/proc/self/maps").read_text()
