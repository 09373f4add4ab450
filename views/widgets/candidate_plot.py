"""A scatter plot of quantized candidates: accuracy against latency or size."""

import math
from collections.abc import Callable, Mapping

import pyqtgraph as pg
from PySide6.QtCore import QPointF

from onnxscope.engine.records.quantization import Candidate, Quantization
from onnxscope.engine.records.requirements import Metric, loss_of
from onnxscope.engine.text.quantization import describe_candidate
from onnxscope.views.style.colours import BLUE, GREEN, GREY, RED
from onnxscope.views.style.theme import current_theme
from onnxscope.views.widgets.plots import dashed_pen, label_plot, new_plot, on_pointer, set_plot_range

# The axis shows the error on a logarithmic scale, between these bounds.
_MIN_ERROR = 1e-9
_MAX_ERROR = 1e3
_MIN_DISAGREEMENT = 1e-4
_MAX_TICKS = 4
_MAX_NINES = 4  # in a tick's label, as in 0.9999
_REACH_PIXELS = 10
_AXIS_TITLES: dict[Metric, str] = {"top1": "Top-1", "kl": "KL", "cosine": "Cosine", "sqnr": "SQNR, dB"}


def candidate_colour(result: Quantization, candidate: Candidate) -> str:
    if candidate is result.best:
        return GREEN
    return BLUE if candidate.passed else RED


class CandidatePlot:
    """More accurate is higher. Dashed lines mark the requirement and the original's cost."""

    def __init__(self, name: str, pick: Callable[[Candidate, bool], None]) -> None:
        """`pick` gets the candidate that was clicked, and whether the click was a double one."""
        self._result: Quantization | None = None
        self.points: list[tuple[float, float]] = []  # one for each candidate
        self._dots = pg.ScatterPlotItem(pen=None, size=9)
        self._ring = pg.ScatterPlotItem(brush=None, size=16)
        self.intervals = pg.PlotCurveItem(pen=pg.mkPen(GREY), connect="pairs")
        self._required = pg.InfiniteLine(angle=0, pen=dashed_pen(RED))
        self._original = pg.InfiniteLine(angle=90, pen=dashed_pen(GREY))
        self.widget = new_plot(name, self._required, self._original, self.intervals, self._dots, self._ring)
        on_pointer(self.widget, self._find, self._describe, lambda index, double: pick(self._candidate(index), double))

    def draw(self, result: Quantization, title: str, cost: Callable[[Candidate], float], original: float) -> None:
        self._result = result
        requirement = result.requirements[0]
        metric = requirement.metric
        self.points = [(cost(each), _height(metric, each.accuracy[0].deciding.value)) for each in result.candidates]
        brushes = [pg.mkBrush(candidate_colour(result, each)) for each in result.candidates]
        self._dots.setData(pos=self.points, brush=brushes)
        required = _height(metric, requirement.value)
        self._required.setValue(required)
        self._original.setValue(original)
        heights = [required, *(height for _, height in self.points)]
        low = min(heights) - 0.4
        high = max(heights) + 0.4
        label_plot(self.widget, title, _AXIS_TITLES[metric])
        powers = range(math.ceil(low), math.floor(high) + 1)
        ticks = [(float(power), _tick(metric, power)) for power in powers[:: len(powers) // _MAX_TICKS + 1]]
        self._set_ticks(ticks or [(required, f"{requirement.value:g}")])
        right = max(original, *(x for x, _ in self.points))
        set_plot_range(self.widget, x=(0, 1.08 * right), y=(low, high))

    def show_intervals(self, intervals: Mapping[int, tuple[float, float]]) -> None:
        """Draws a line through each candidate whose cost is known only to lie in an interval, given by its index."""
        ends = [(cost, self.points[index][1]) for index, interval in intervals.items() for cost in interval]
        self.intervals.setData([cost for cost, _ in ends], [height for _, height in ends])

    def mark(self, index: int | None) -> None:
        self._ring.setData(
            pos=[] if index is None else [self.points[index]], pen=pg.mkPen(current_theme().muted, width=2)
        )

    def _set_ticks(self, ticks: list[tuple[float, str]]) -> None:
        axis = self.widget.getAxis("left")
        axis.setTicks([ticks])
        # Left to itself, the axis hides the labels that are wider than it is, and so never widens for them.
        font = self.widget.fontMetrics()
        axis.setWidth(max(font.horizontalAdvance(text) for _, text in ticks) + 2 * font.height())

    def _candidate(self, index: int) -> Candidate:
        assert self._result is not None
        return self._result.candidates[index]

    def _describe(self, index: int) -> str:
        assert self._result is not None
        return describe_candidate(self._result, self._candidate(index))

    def _find(self, point: QPointF) -> int | None:
        pixel_width, pixel_height = self.widget.getViewBox().viewPixelSize()
        distances = [math.hypot((x - point.x()) / pixel_width, (y - point.y()) / pixel_height) for x, y in self.points]
        nearest = min(distances, default=math.inf)
        return distances.index(nearest) if nearest <= _REACH_PIXELS else None


def _height(metric: Metric, value: float) -> float:
    smallest = _MIN_DISAGREEMENT if metric == "top1" else _MIN_ERROR
    return -math.log10(min(max(loss_of(metric, value), smallest), _MAX_ERROR))


def _tick(metric: Metric, height: int) -> str:
    """The metric's value at a height."""
    error = 10.0**-height
    if metric == "sqnr":
        return str(10 * height)
    if metric == "top1" and error <= _MIN_DISAGREEMENT:
        return "1"
    if metric == "kl":
        return f"{error:g}"
    return f"{1 - error:g}" if height <= _MAX_NINES else f"1−1e-{height}"
