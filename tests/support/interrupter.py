"""The command, with a Ctrl-C as each function in its first argument is entered. It prints their names."""

import os
import signal
import sys

from onnxscope.app.cli import main


def press_ctrl_c(frame, event, _):
    if event == "call" and moments and frame.f_code.co_qualname == moments[0]:
        print(moments.pop(0), flush=True)
        os.killpg(0, signal.SIGINT)


if __name__ == "__main__":
    moments = sys.argv.pop(1).split(",")
    sys.setprofile(press_ctrl_c)
    main()
