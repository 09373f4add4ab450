"""Where the `onnxscope` command starts."""

import sys

from onnxscope.app.interrupts import exit_at_once_on_ctrl_c
from onnxscope.app.streams import prepare_streams
from onnxscope.engine.graph.collector import never_collected


def main() -> None:
    exit_at_once_on_ctrl_c()
    prepare_streams()
    # Only now, so that a Ctrl-C during the imports is handled too.
    with never_collected():
        from onnxscope.app.commands.application import dispatch

    dispatch(sys.argv[1:])
