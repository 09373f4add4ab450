"""How quick the window is: python benchmarks/window.py [--view-only] [MODEL...]

Without models, it takes generated ones: 50,000 nodes whose mask feeds every layer, a chain of 10,000, and a node with
2,000 consumers. With no display, start it with xvfb-run -s "-screen 0 1366x768x24".
"""

import gc
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path


class Bench:
    def __init__(self) -> None:
        from PySide6.QtCore import Qt, QTimer

        from onnxscope.app.window.launch import new_application
        from onnxscope.app.window.main_window import MainWindow

        self.application = new_application()
        self.window = MainWindow()
        gc.freeze()
        self.window.resize(1366, 768)
        self.window.show()
        self.graph = self.window.graph
        self._pulse = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
        self.wait(lambda: self.window.is_settled)

    def wait(self, until: Callable[[], object], start: Callable[[], object] = lambda: None) -> float:
        """Returns the longest time, in ms, for which the event loop did not get round to a timer."""
        from PySide6.QtCore import QEventLoop

        loop = QEventLoop()
        beats = [time.perf_counter()]

        def beat() -> None:
            beats.append(time.perf_counter())
            if len(beats) > 5 and until():
                loop.quit()

        self._pulse.timeout.connect(beat)
        self._pulse.start()
        start()
        loop.exec()
        self._pulse.timeout.disconnect(beat)
        return 1000 * max(after - before for before, after in pairwise(beats))

    def open_unfolded(self, path: Path) -> tuple[float, float]:
        """The seconds until it is painted, and the longest hold."""
        start = time.perf_counter()
        held = self.wait(lambda: self.window.state.recipe.path == path, lambda: self.window.open(path))
        held = max(held, self.wait(lambda: self.graph.is_settled, self.window.action_by_id["unfold_all"].trigger))
        held = max(held, self.wait(lambda: self.graph.view.isVisible()))
        self.graph.view.repaint()
        seconds = time.perf_counter() - start
        return seconds, max(held, self.wait(lambda: self.window.is_settled))

    def frames(self) -> float:
        """The 95th percentile, in ms, of frames that zoom from the whole graph to a node, and pan at each size."""
        from PySide6.QtCore import QPointF

        view = self.graph.view
        times = []

        def frame(move: Callable[[], None]) -> None:
            start = time.perf_counter()
            move()
            self.application.processEvents()
            times.append(1000 * (time.perf_counter() - start))

        def zoom_towards(point: QPointF) -> None:
            view.zoom_by(1.35)
            view.centre_on(point)

        for share in (0.1, 0.35, 0.6, 0.9):
            view.fit()
            node = view.scene.rect(int(share * len(view.scene.layout.items))).center()
            while view.zoom < 1.5:
                frame(partial(zoom_towards, node))
                for _ in range(3):
                    frame(lambda: view.pan(QPointF(5, -40)))
        return sorted(times)[int(0.95 * len(times))]

    def panes(self) -> float:
        """The longest hold, in ms, while each pane is shown, and its first plot zoomed."""
        from pyqtgraph import PlotWidget

        panes = self.window.panes
        held = []
        for position in range(panes.tabs.pages.count()):
            pane = panes.tabs.pages.widget(position)
            held.append(self.wait(lambda: self.window.is_settled, partial(panes.raise_tab, pane)))
            for plot in [each for each in pane.findChildren(PlotWidget) if each.isVisible()] * 3:
                held.append(self.wait(lambda: True, partial(plot.getViewBox().scaleBy, x=0.5)))
        return max(held)

    def row(self, name: str, path: Path, view_only: bool) -> str:
        seconds, loading = self.open_unfolded(path)
        cells = [
            name,
            f"{self.graph.figure.topology.nodes:,}",
            f"{seconds:.1f}",
            f"{self.frames():.0f}",
            f"{loading:.0f}",
        ]
        if not view_only:
            for action_id in ("run_all", "profile"):
                held = self.wait(lambda: self.window.is_settled, self.window.action_by_id[action_id].trigger)
                cells.append(f"{held:.0f}")
            cells.append(f"{self.panes():.0f}")
        if self.window.banner.isVisible():
            print(self.window.banner.label.text(), file=sys.stderr)
        return f"| {' | '.join(cells)} |"


def generate(folder: Path) -> dict[str, Path]:
    import graphs
    import onnx

    models = {"transformer-like": graphs.transformer_like(2000), "chain": graphs.chain(10_000), "fan": graphs.fan(2000)}
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return {name: folder / f"{name}.onnx" for name in models}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONNXSCOPE_CONFIG_DIR"] = folder
        paths = {each: Path(each).absolute() for each in sys.argv[1:] if each != "--view-only"}
        if not paths:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                paths = pool.submit(generate, Path(folder)).result()
        bench = Bench()
        print("| Model | Nodes | Drawn, s | Frame p95, ms | Held loading, ms | Optimizing | Profiling | Panes |")
        print("| --- |" + " ---: |" * 7)
        for name, path in paths.items():
            print(bench.row(name, path, "--view-only" in sys.argv), flush=True)
        bench.window.close()
