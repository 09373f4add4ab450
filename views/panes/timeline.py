"""What the host and the GPU did, moment by moment."""

from collections import defaultdict

import numpy as np
from PySide6.QtWidgets import QComboBox

from onnxscope.engine.records.profile import Event, Profile
from onnxscope.engine.text.profile import CLOCK_NAMES, RUN_TITLES, describe_latency_parts
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.style.colours import PHASE_COLOURS
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.plots import Legend, frame, label_plot, new_plot, on_pointer


class TimelinePane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Timeline", "Press Profile to see what the host and the GPU do during a run.")
        self.events: list[Event] = []
        self.run, self.legend, self.blocks = QComboBox(), Legend(), Blocks()
        self.run.addItems(list(RUN_TITLES.values()))
        self.run.setAccessibleName("Run shown")
        self.run.currentIndexChanged.connect(self.redraw)
        self.plot = new_plot("Timeline", self.blocks)
        on_pointer(self.plot, self.blocks.at, self._describe, self._pick)
        self.add(self.plot, 1, self.run, self.legend)

    def draw(self, profile: Profile) -> str:
        run, phases = list(RUN_TITLES)[self.run.currentIndex()], {phase: at for at, phase in enumerate(PHASE_COLOURS)}
        self.events = events = [each for each in profile.events if each.run == run]
        starts, rows = np.array([each.start_ms for each in events]), np.array([each.track == "host" for each in events])
        ends, classes = starts + [each.duration_ms for each in events], [phases[each.phase] for each in events]
        self.blocks.set_blocks(
            (starts, rows + 0.12, ends, rows + 0.88), classes, list(PHASE_COLOURS.values()), self._name
        )
        present = set(classes)
        self.legend.show_entries(pair for at, pair in enumerate(PHASE_COLOURS.items()) if at in present)
        label_plot(self.plot, "Time (ms). The wheel zooms", "")
        self.plot.getAxis("left").setTicks([[(1.5, "Host"), (0.5, "GPU")]])
        frame(self.plot, 0, ends.max(initial=1e-3), 2, bottom=int(rows.all()))
        if run == "instrumented":
            return "Timing each kernel slows a run down, so the latency comes from the undisturbed ones."
        if run == "steady":
            median = format_ms(profile.latency_ms.median)
            return f"The median latency of {median} is made of: {describe_latency_parts(profile)}."
        totals: dict[str, float] = defaultdict(float)
        for each in (each for each in events if each.track == "host"):
            totals[each.phase] += each.duration_ms
        parts = ", ".join(f"{phase} {format_ms(time)}" for phase, time in sorted(totals.items(), key=lambda p: -p[1]))
        usage = profile.descriptors
        warm = usage.pipelines - usage.created_by_first_run.get("pipeline", 0) if usage else 0
        parts += f"; {counted(warm, 'pipeline')} had been compiled for earlier work" * (warm > 0)
        caveat = " Drivers may compile while the host waits." if profile.adapter else ""
        return f"From the file to the first result: {parts}.{caveat}"

    def mark(self, members: frozenset[str]) -> None:
        chosen = set(self.kernels_of(members))
        self.blocks.mark([at for at, each in enumerate(self.events) if each.kernel in chosen] if chosen else [])

    def _name(self, at: int) -> str:
        event = self.events[at]
        return event.title if event.kernel is None else self.kernels[event.kernel].op

    def _describe(self, at: int) -> str:
        event = self.events[at]
        name = event.title if event.kernel is None else self.kernels[event.kernel].name
        clock = CLOCK_NAMES[event.track]
        return f"{name}\n{format_ms(event.duration_ms)} in this run, from {format_ms(event.start_ms)}, by {clock}"

    def _pick(self, at: int, _: bool) -> None:
        if (kernel := self.events[at].kernel) is not None:
            self.pick_kernel(kernel)
