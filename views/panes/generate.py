"""The Generate pane: a language model's text as it comes, and its time and memory against the context length."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QPalette, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit, QVBoxLayout, QWidget

from onnxscope.engine.records.generation import Generation, NewToken
from onnxscope.engine.text.generation import (
    describe_bandwidth,
    generation_facts,
    generation_headline,
    generation_notes,
    without_controls,
)
from onnxscope.engine.text.wording import counted, format_bytes, format_ms
from onnxscope.views.panes.pane import ControlledPane
from onnxscope.views.style.colours import AMBER, BLUE, GREEN, GREY, SKY
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.labels import ElidedLabel
from onnxscope.views.widgets.layouts import side_by_side, stacked
from onnxscope.views.widgets.plots import (
    Legend,
    dashed_pen,
    index_at,
    label_plot,
    new_plot,
    on_pointer,
    set_plot_range,
    size_unit,
)
from onnxscope.views.widgets.prompt_form import PromptForm

_ADVICE = (
    "Generate with a language model to see its text, the time to the first token, tokens per second and the KV cache. "
    "The other panes then show the kernels of the prefill or of a decode step."
)
_CONTEXT_AXIS = "Context length (tokens)"


class GeneratePane(ControlledPane):
    """Shows a generation, under the controls that start one."""

    def __init__(self) -> None:
        super().__init__("Generate", _ADVICE)
        self.generation: Generation | None = None
        self._streamed: Sequence[NewToken] | None = None
        self._streamed_count = 0  # how many of them are in the text
        self.form = PromptForm()
        self.text = QPlainTextEdit(readOnly=True, undoRedoEnabled=False)
        self.text.setAccessibleName("Generated text")
        self.bandwidth = ElidedLabel()
        self.notes = ElidedLabel()
        self.notes.setForegroundRole(QPalette.ColorRole.PlaceholderText)

        self.step_times = _curve(BLUE)
        self.bound = pg.PlotCurveItem(pen=dashed_pen(AMBER))
        self.cache = _curve(SKY)
        self.device_growth = _curve(GREEN)
        self.process_growth = _curve(GREY)
        self.time_plot = new_plot("Time by context length", self.bound, self.step_times)
        self.memory_plot = new_plot("Memory by context length", self.process_growth, self.device_growth, self.cache)
        self._time_legend = Legend()
        self._memory_legend = Legend()
        charts = (_chart(self._time_legend, self.time_plot), _chart(self._memory_legend, self.memory_plot))
        for plot in (self.time_plot, self.memory_plot):
            on_pointer(plot, self._step_at, self._describe_step, lambda *_: None)

        for label in (self.bandwidth, self.notes):
            label.setContentsMargins(4, 0, 4, 0)
            self.result.column.addWidget(label)
        self.result.column.addWidget(side_by_side((self.text, 32), *((chart, 34) for chart in charts)), 1)
        self.set_controls(self.form, stretch=self.form)

    def show_stream(self, tokens: Sequence[NewToken], *, is_running: bool) -> None:
        """Shows the tokens so far. Nothing is plotted yet, since that would take time from the steps being measured."""
        if tokens is not self._streamed:
            self.generation = None
            self._streamed = tokens
            self._streamed_count = 0
            self.text.clear()
            self._clear_figures()
        self.text.moveCursor(QTextCursor.MoveOperation.End)
        self.text.insertPlainText(without_controls("".join(each.text for each in tokens[self._streamed_count :])))
        self._streamed_count = len(tokens)
        count = counted(len(tokens), "token")
        self.result.show_summary(f"Generating: {count} so far." if is_running else f"Stopped after {count}.")

    def show_generation(self, generation: Generation | None) -> None:
        if generation is not self.generation or self._streamed is not None:
            self.generation = generation
            self._streamed = None
            self.draw()

    def draw(self) -> None:
        generation = self.generation
        if generation is None:
            self._clear_figures()
            if self._streamed is None:
                self.result.show_summary(None)
            return
        ids = f"Token ids: {' '.join(map(str, generation.token_ids))}"
        self.text.setPlainText(without_controls(generation.text) or ids)
        self._clear_figures()
        self.result.show_summary(generation_headline(generation))
        facts = (f"{name}: {value}" for name, value in generation_facts(generation))
        self.result.summary.setToolTip(plain_tooltip("\n".join(facts)))
        bandwidth = describe_bandwidth(generation)
        _show_line(self.bandwidth, f"Bandwidth: {bandwidth}." if bandwidth else "")
        _show_line(self.notes, "\n".join(generation_notes(generation)))
        if generation.steps:
            contexts = np.array([step.context for step in generation.steps])
            self._draw_times(generation, contexts)
            self._draw_memory(generation, contexts)

    def _clear_figures(self) -> None:
        self.result.summary.setToolTip("")
        for label in (self.bandwidth, self.notes):
            _show_line(label, "")
        for curve in (self.step_times, self.bound, self.cache, self.device_growth, self.process_growth):
            curve.setData([], [])
        label_plot(self.time_plot, _CONTEXT_AXIS, "ms")
        label_plot(self.memory_plot, _CONTEXT_AXIS, "MiB")

    def _draw_times(self, generation: Generation, contexts: np.ndarray) -> None:
        times = np.array([step.time_ms for step in generation.steps])
        least = np.array(generation.least_step_times_ms)
        self.step_times.setData(contexts, times)
        self.bound.setData(contexts[: len(least)], least)
        self._time_legend.show_entries([("Decode step", BLUE)], [("At peak bandwidth", AMBER)] if least.size else [])
        _set_axes(self.time_plot, contexts, "ms", np.concatenate([times, least]))

    def _draw_memory(self, generation: Generation, contexts: np.ndarray) -> None:
        steps = generation.steps
        cache = np.array([step.cache_bytes for step in steps])
        process = np.array([step.process_growth_bytes for step in steps])
        device = np.array([step.device_bytes for step in steps if step.device_bytes is not None])
        device -= device[:1]
        sizes = np.concatenate([cache, process, device])
        unit, unit_bytes = size_unit(np.abs(sizes).max())
        self.cache.setData(contexts, cache / unit_bytes)
        self.process_growth.setData(contexts, process / unit_bytes)
        self.device_growth.setData(contexts[: len(device)], device / unit_bytes)
        entries = [("KV cache", SKY), ("Process growth", GREY)]
        if device.size:
            entries.append(("Device growth", GREEN))
        self._memory_legend.show_entries(entries)
        _set_axes(self.memory_plot, contexts, unit, sizes / unit_bytes)

    def _step_at(self, point: QPointF) -> int | None:
        steps = self.generation.steps if self.generation else ()
        return index_at(point - QPointF(steps[0].context, 0), len(steps)) if steps else None

    def _describe_step(self, index: int) -> str:
        assert self.generation is not None
        step = self.generation.steps[index]
        token = self.generation.token_texts[index + 1]
        return (
            f"Context {step.context:,}: {format_ms(step.time_ms)}, with {format_bytes(step.cache_bytes)} of KV cache\n"
            f"It chose token {self.generation.token_ids[index + 1]}, {token!r}"
        )


def _show_line(label: ElidedLabel, text: str) -> None:
    label.setText(text)
    label.setVisible(bool(text))


def _curve(colour: str) -> pg.PlotDataItem:
    pen = pg.mkPen(colour, width=1.5)
    return pg.PlotDataItem(pen=pen, symbol="o", symbolSize=4, symbolBrush=colour, symbolPen=None, antialias=True)


def _chart(legend: Legend, plot: QWidget) -> QWidget:
    chart = QWidget()
    legend.setMinimumWidth(1)
    legend.setIndent(6)
    stacked(QVBoxLayout(chart), legend, plot, stretch=plot, spacing=2)
    return chart


def _set_axes(plot: pg.PlotWidget, contexts: np.ndarray, y_label: str, values: np.ndarray) -> None:
    label_plot(plot, _CONTEXT_AXIS, y_label)
    margin = 0.05 * np.ptp([0, *values])
    set_plot_range(
        plot, x=(contexts[0] - 1, contexts[-1] + 1), y=(values.min(initial=0) - margin, values.max() + margin)
    )
