"""Tells a Linux desktop about onnxscope, so that models and captures open with a double click."""

import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_data_path

from onnxscope.app.relaunch import START_ARGUMENTS
from onnxscope.engine.records.errors import UsageError
from onnxscope.resources import icon_path

_ENTRY = """\
[Desktop Entry]
Type=Application
Name=onnxscope
Comment=Profile, optimize and view ONNX models
Exec={program} %f
Icon=onnxscope
Terminal=false
Categories=Development;Profiling;
MimeType=application/x-onnx;application/x-onnxscope-capture;
StartupWMClass=onnxscope
"""
_FILE_TYPES = """\
<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-onnx">
    <comment>ONNX model</comment>
    <glob pattern="*.onnx"/>
  </mime-type>
  <mime-type type="application/x-onnxscope-capture">
    <comment>onnxscope capture</comment>
    <glob pattern="*.oxs"/>
  </mime-type>
</mime-info>
"""
# The tools that rebuild the desktop's indexes, each with the folder that it reads.
_INDEXERS = {"update-mime-database": "mime", "update-desktop-database": "applications"}


def install_desktop_entry() -> list[str]:
    """Writes the menu entry, the file types and the icon for this user. It returns the indexers that are missing."""
    try:
        for path, text in _files().items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}.") from None
    return _rebuild_indexes()


def remove_desktop_entry() -> None:
    try:
        for path in _files():
            path.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot remove {error.filename}: {error.strerror}.") from None
    _rebuild_indexes()


def describe_installation(missing_indexers: list[str]) -> str:
    if missing_indexers:
        return (
            f"onnxscope is in the applications menu. For a double click to work, install "
            f"{' and '.join(missing_indexers)}, and do this again."
        )
    return "onnxscope is in the applications menu, and can open .onnx and .oxs files."


def _files() -> dict[Path, str]:
    if sys.platform != "linux":
        raise UsageError("desktop entries are for Linux. Here, use the file manager's Open With.")
    data = user_data_path()
    program = " ".join(_quoted(argument) for argument in (sys.executable, *START_ARGUMENTS))
    return {
        data / "applications/onnxscope.desktop": _ENTRY.format(program=program),
        data / "mime/packages/onnxscope.xml": _FILE_TYPES,
        data / "icons/hicolor/scalable/apps/onnxscope.svg": icon_path("application").read_text(encoding="utf-8"),
    }


def _quoted(argument: str) -> str:
    """Quotes an argument of the Exec key, which is unescaped twice: as a string value, and then as a command line."""
    for_command_line = argument.translate({ord(each): f"\\{each}" for each in '"`$\\'})
    for_string_value = for_command_line.replace("\\", "\\\\").replace("\n", "\\n")
    return '"' + for_string_value.replace("%", "%%") + '"'


def _rebuild_indexes() -> list[str]:
    missing = []
    for indexer, name in _INDEXERS.items():
        folder = user_data_path() / name
        if not shutil.which(indexer):
            missing.append(indexer)
        elif folder.is_dir():
            done = subprocess.run([indexer, folder], capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise UsageError(f"{indexer} failed: {done.stderr.strip()}")
    return missing
