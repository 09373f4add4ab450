"""Whether a window can open. Qt aborts the process where it cannot, so this is asked first."""

import os
import subprocess
import sys

_PROBE = "from PySide6.QtWidgets import QApplication; QApplication([])"


def why_no_window() -> str | None:
    """The reason why no window can open, or None if one can."""
    if sys.platform in ("win32", "darwin"):
        return None
    if not any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")):
        return "there is no display."
    # The display may be gone, or Qt's libraries missing.
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, check=False)
    if probe.returncode == 0:
        return None
    lines = probe.stderr.strip().splitlines() or ["it gave no reason"]
    cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    return f"Qt could not start ({cause.strip().rstrip('.')})."
