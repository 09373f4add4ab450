"""Walks through a model in the real window and saves docs/images/window.png.

With no display: xvfb-run -s "-screen 0 1600x1000x24" .venv/bin/python scripts/make_screenshots.py [MODEL]
"""

import os
import sys
import tempfile
from pathlib import Path

from PySide6.QtTest import QTest

from onnxscope.app.window.launch import new_application
from onnxscope.app.window.main_window import MainWindow
from onnxscope.resources import SAMPLES
from onnxscope.views.selection import Selection

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def wait(window: MainWindow) -> None:
    QTest.qWait(200)
    while window.session.runner.busy:
        QTest.qWait(200)


def main() -> None:
    application, window = new_application(), MainWindow()
    window.set_theme("Light")
    window.resize(1366, 820)
    window.show()
    window.open(Path(sys.argv[1]) if len(sys.argv) > 1 else SAMPLES[0].path)
    for action in (window.commands.profile, window.commands.run_all, window.commands.profile):
        wait(window)
        action.trigger()
    wait(window)
    kernel = max(window.bench.kernels.profile.kernels, key=lambda each: len(each.nodes))
    window.bench.select(Selection.of_kernel(kernel))
    wait(window)
    IMAGES.mkdir(exist_ok=True)
    window.grab().save(str(IMAGES / "window.png"))
    window.close()
    application.quit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings:
        os.environ["ONNXSCOPE_CONFIG_DIR"] = settings
        main()
