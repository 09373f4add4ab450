"""The Timeline pane: what the host and the GPU did, moment by moment."""

from collections import defaultdict

import numpy as np
from PySide6.QtWidgets import QComboBox

from onnxscope.engine.records.profile import Event, Profile, RunKind
from onnxscope.engine.text.profile import CLOCK_NAMES, RUN_TITLES, describe_latency_parts
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.style.colours import PHASE_COLOURS
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.plots import Legend, label_plot, new_plot, on_pointer, set_plot_range

_TRACK_ROWS = {"gpu": 0, "host": 1}
_PHASE_CLASSES = {phase: index for index, phase in enumerate(PHASE_COLOURS)}


class TimelinePane(ProfilePane):
    """Shows one run's events as spans, on a track for the host and one for the GPU."""

    def __init__(self) -> None:
        super().__init__("Timeline", "Press Profile to see what the host and the GPU do during a run.")
        self.events: list[Event] = []
        self.run = QComboBox()
        self.legend = Legend()
        self.blocks = Blocks()
        for run, title in RUN_TITLES.items():
            self.run.addItem(title, run)
        self.run.setAccessibleName("Run shown")
        self.run.currentIndexChanged.connect(self.redraw)
        self.plot = new_plot("Timeline", self.blocks)
        on_pointer(self.plot, self.blocks.at, self._describe, self._pick)
        self.add(self.plot, 1, self.run, self.legend)

    def draw(self, profile: Profile) -> str:
        run: RunKind = self.run.currentData()
        self.events = [event for event in profile.events if event.run == run]
        self._draw_events()
        if run == "instrumented":
            return "Timing each kernel slows a run down, so the latency comes from the undisturbed ones."
        if run == "steady":
            median = format_ms(profile.latency_ms.median)
            return f"The median latency of {median} is made of: {describe_latency_parts(profile)}."
        return self._describe_cold_start(profile)

    def _draw_events(self) -> None:
        events = self.events
        starts = np.array([event.start_ms for event in events])
        ends = starts + [event.duration_ms for event in events]
        rows = np.array([_TRACK_ROWS[event.track] for event in events])
        classes = [_PHASE_CLASSES[event.phase] for event in events]
        sides = (starts, rows + 0.12, ends, rows + 0.88)
        self.blocks.set_blocks(sides, classes, list(PHASE_COLOURS.values()), self._name)
        phases = {event.phase for event in events}
        self.legend.show_entries((phase, colour) for phase, colour in PHASE_COLOURS.items() if phase in phases)
        label_plot(self.plot, "Time (ms). The wheel zooms", "")
        self.plot.getAxis("left").setTicks([[(_TRACK_ROWS["host"] + 0.5, "Host"), (_TRACK_ROWS["gpu"] + 0.5, "GPU")]])
        lowest_row = rows.min(initial=_TRACK_ROWS["host"])  # An empty GPU track is left out.
        set_plot_range(self.plot, x=(0, ends.max(initial=1e-3)), y=(float(lowest_row), len(_TRACK_ROWS)))

    def _describe_cold_start(self, profile: Profile) -> str:
        totals: dict[str, float] = defaultdict(float)
        for event in self.events:
            if event.track == "host":
                totals[event.phase] += event.duration_ms
        longest_first = sorted(totals, key=lambda phase: -totals[phase])
        parts = ", ".join(f"{phase} {format_ms(totals[phase])}" for phase in longest_first)
        usage = profile.descriptors
        cached = usage.pipelines - usage.created_by_first_run.get("pipeline", 0) if usage else 0
        if cached > 0:
            parts += f"; {counted(cached, 'pipeline')} had been compiled for earlier work"
        caveat = " Drivers may compile while the host waits." if profile.adapter else ""
        return f"From the file to the first result: {parts}.{caveat}"

    def mark(self, members: frozenset[str]) -> None:
        kernels = set(self.kernels_of(members))
        marked = [index for index, event in enumerate(self.events) if event.kernel in kernels] if kernels else []
        self.blocks.mark(marked)

    def _name(self, index: int) -> str:
        event = self.events[index]
        return event.title if event.kernel is None else self.kernels[event.kernel].op

    def _describe(self, index: int) -> str:
        event = self.events[index]
        name = event.title if event.kernel is None else self.kernels[event.kernel].name
        clock = CLOCK_NAMES[event.track]
        return f"{name}\n{format_ms(event.duration_ms)} in this run, from {format_ms(event.start_ms)}, by {clock}"

    def _pick(self, index: int, _: bool) -> None:
        kernel = self.events[index].kernel
        if kernel is not None:
            self.pick_kernel(kernel)
