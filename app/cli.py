"""Where the `onnxscope` command starts."""

import io
import sys

from onnxscope.app.interrupts import exit_at_once_on_ctrl_c


def main() -> None:
    exit_at_once_on_ctrl_c()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A legacy code page lacks ×, → and the scripts of many names.
            stream.reconfigure(errors="backslashreplace")
    # Only now, so that a Ctrl-C during the imports is handled too.
    from onnxscope.app.commands.application import dispatch

    dispatch(sys.argv[1:])
