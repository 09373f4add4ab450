"""The installed command, run as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from onnxscope.resources import SAMPLES

COMMAND = str(Path(sys.executable).with_name("onnxscope"))
CNN = SAMPLES[0].path
HEADLESS = {
    name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
}
NO_DRIVER = {"VK_ICD_FILENAMES": os.devnull, "VK_DRIVER_FILES": os.devnull}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Vulkan's loader, X11 or /proc")


def onnxscope(*arguments, status=0, caps=None, **environment):
    """`caps` are resource limits by name, such as {"AS": bytes}."""

    def cap():
        import resource

        for kind, most in caps.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (most, most))

    done = subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=HEADLESS | environment,
        preexec_fn=caps and cap,
    )
    assert done.returncode == status, done.stderr
    assert "--debug" in arguments or "Traceback" not in done.stderr
    return done


def as_json(*arguments, **options):
    result = json.loads(onnxscope(*arguments, "--json", **options).stdout, parse_constant=pytest.fail)
    assert result["format_version"] == 1
    return result
