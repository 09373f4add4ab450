"""Walks through the samples in the real window, and saves the screenshots in docs/images.

With no display: xvfb-run -s "-screen 0 1600x1000x24" .venv/bin/python scripts/make_screenshots.py
"""

import contextlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QWidget

from onnxscope.app.window.launch import new_application
from onnxscope.app.window.main_window import MainWindow
from onnxscope.resources import CNN, LANGUAGE_MODEL, TRANSFORMER
from onnxscope.views.selection import Selection

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def write_samples(folder: Path) -> Path:
    folder.mkdir()
    images = np.random.default_rng(0).random((48, 1, 3, 64, 64), np.float32)
    for index, image in enumerate(images):
        np.save(folder / f"{index}.npy", image)
    return folder


def walk(window: MainWindow, samples: Path) -> None:
    state = window.state

    def do(*actions: Callable[[], object]) -> None:
        for action in actions:
            action()
            QTest.qWait(100)
            while not window.is_settled:
                QTest.qWait(100)

    def save(name: str, widget: QWidget = window) -> None:
        widget.grab().save(str(IMAGES / f"{name}.png"))

    def trigger(*action_ids: str) -> None:
        do(*(window.action_by_id[action_id].trigger for action_id in action_ids))

    do(partial(window.open, CNN.path))
    trigger("run_all", "hide_unchanged", "measure_gains", "profile")
    most_fused = max(state.results.profile.kernels, key=lambda kernel: len(kernel.nodes))
    do(partial(state.select, Selection.of_kernel(most_fused)))
    save("window")
    trigger("show_buffers")
    save("buffers", window.panes.tabs)

    fusing = next(number for number, step in enumerate(state.steps) if step.info.name == "fuse-conv")
    do(partial(state.steps.go_to, fusing))
    trigger("show_diff")
    do(partial(window.panes.by_id["diff"].table.selectRow, 1))
    save("rewrite")

    trigger("quantize")
    search = window.panes.by_id["quantize"]
    search.samples.setText(str(samples))
    search.requirement.setText("cosine=0.99")
    do(search.start.click)
    save("quantize", window.panes.tabs)

    trigger("dark_theme")
    do(partial(window.open, TRANSFORMER.path))
    trigger("search")
    do(partial(window.graph.search.setText, "op:Softmax"))
    trigger("next_match", "show_values", "trace_producers")
    save("graph")

    trigger("light_theme")
    do(partial(window.open, LANGUAGE_MODEL.path))
    form = window.panes.by_id["generate"].form
    form.prompt.setPlainText("the old lamp on the hill")
    do(form.start.click)
    save("generate", window.panes.tabs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings, contextlib.chdir(settings):
        os.environ["ONNXSCOPE_CONFIG_DIR"] = settings
        os.environ["ONNXSCOPE_CACHE_DIR"] = settings  # Peaks from a busy day would show in the images.
        application = new_application()
        window = MainWindow()
        window.action_by_id["light_theme"].trigger()
        window.resize(1366, 820)
        window.show()
        window.activateWindow()
        walk(window, write_samples(Path("samples")))
        window.close()
