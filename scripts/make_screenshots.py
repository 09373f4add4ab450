"""Walks through the samples in the real window, and saves the pictures in docs/images.

With no display: xvfb-run -s "-screen 0 1600x1000x24" .venv/bin/python scripts/make_screenshots.py
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtTest import QTest
from PySide6.QtWidgets import QWidget

from onnxscope.app.window.launch import new_application
from onnxscope.app.window.main_window import MainWindow
from onnxscope.resources import SAMPLES
from onnxscope.views.selection import Selection

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def walk(window: MainWindow) -> None:
    bench, commands = window.bench, window.commands

    def do(*actions: Callable[[], object]) -> None:
        for action in actions:
            action()
            QTest.qWait(100)
            while not window.is_settled:
                QTest.qWait(100)

    def save(name: str, widget: QWidget = window) -> None:
        widget.grab().save(str(IMAGES / f"{name}.png"))

    do(partial(window.open, SAMPLES[0].path), commands.run_all.trigger, commands.hide_unchanged.trigger)
    do(commands.gains.trigger, commands.profile.trigger)
    do(partial(bench.select, Selection.of_kernel(max(bench.kernels.kernels, key=lambda each: len(each.nodes)))))
    save("window")
    do(partial(bench.raise_pane, bench.buffers))
    save("buffers", bench.tabs)

    fusing = next(number for number, step in enumerate(window.session.steps) if step.info.name == "fuse-conv")
    do(partial(window.session.go_to, fusing), partial(bench.raise_pane, bench.diff))
    do(partial(bench.diff.table.selectRow, 1))
    save("rewrite")

    do(partial(window.set_theme, "Dark"), partial(window.open, SAMPLES[1].path), commands.graph.find.trigger)
    do(partial(bench.graph.search.setText, "op:Softmax"), commands.graph.next_match.trigger)
    do(commands.graph.values.trigger, commands.graph.upstream.trigger)
    save("graph")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings:
        os.environ["ONNXSCOPE_CONFIG_DIR"] = settings
        application, window = new_application(), MainWindow()
        window.set_theme("Light")
        window.resize(1366, 820)
        window.show()
        window.activateWindow()
        walk(window)
        window.close()
