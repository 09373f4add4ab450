"""What Windows and macOS do differently with files.

Windows cannot write over a file that is mapped, nor move one that is open, and gives some names a meaning of their own.
Both systems take names that differ only in case for the same.
"""

import io
import os
import re
import sys
import time
import unicodedata
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"

_DEVICE_NAME = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?", re.IGNORECASE)
_RESERVED_CHARACTER = re.compile(r'[<>:"|?*\x00-\x1f]')
# Virus scanners and indexers open each new file for a moment.
_BUSY_SECONDS = 1.0
_PAUSE_SECONDS = 0.05


def folded(name: str) -> str:
    """A form that is equal for all names which some file system takes for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths lead to one file, or will once it is written."""
    try:
        return one.samefile(other)
    except OSError:
        return one.resolve() == other.resolve()


def why_unusable(name: str) -> str | None:
    """Why a file cannot have this name, or None if it can. Windows would write to another place without a word."""
    if not IS_WINDOWS:
        return None
    if reserved := _RESERVED_CHARACTER.search(name):
        return f"Windows allows no {reserved[0]!r} in a file's name"
    if name.endswith((".", " ")):
        return "Windows allows no dot or space at the end of a file's name"
    if _DEVICE_NAME.fullmatch(name):
        return "Windows keeps this name for a device"
    return None


def move(source: Path, target: Path) -> None:
    """Moves a file over another. On Windows, it waits a moment for a program that has either open."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            os.replace(source, target)
            return
        except PermissionError as error:
            if not IS_WINDOWS:
                raise
            if time.monotonic() > deadline:
                reason = f"{error.strerror}. It is read-only, or a program has it open"
                raise PermissionError(error.errno, reason) from error
        time.sleep(_PAUSE_SECONDS)


def open_shared(path: Path) -> io.BufferedReader:
    """Opens a file for reading, so that it can still be renamed. Python's `open` forbids that on Windows."""
    if sys.platform != "win32":
        return path.open("rb")
    import ctypes
    import msvcrt
    from ctypes import wintypes

    generic_read = 0x80000000
    share_read_write_delete = 0x7
    open_existing = 3
    create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    create_file.restype = wintypes.HANDLE
    handle = create_file(str(path), wintypes.DWORD(generic_read), share_read_write_delete, None, open_existing, 0, None)
    if handle == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return open(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT), "rb")
