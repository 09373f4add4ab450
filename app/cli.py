"""Where the `onnxscope` command starts."""

import io
import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A legacy code page lacks ×, → and the scripts of many names.
            stream.reconfigure(errors="backslashreplace")
    try:
        # In here, so that a Ctrl-C during the imports prints no traceback either.
        from onnxscope.app.commands.application import dispatch

        dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
