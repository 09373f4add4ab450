"""The Timeline pane: what the host and the GPU did, moment by moment."""

from collections import defaultdict

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QComboBox

from onnxscope.engine.records.profile import Event, Profile, RunKind
from onnxscope.engine.text.modules import Module, describe_module
from onnxscope.engine.text.profile import CLOCK_NAMES, RUN_TITLES, describe_latency_parts
from onnxscope.engine.text.wording import counted, format_ms
from onnxscope.views.panes.module_pane import ModulePane, is_selected
from onnxscope.views.style.colours import KERNEL_KINDS, KERNEL_PALETTE, PHASE_COLOURS, kernel_classes
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.module_blocks import ModuleBlocks, track_spans
from onnxscope.views.widgets.plots import Legend, label_plot, new_plot, on_pointer, set_plot_range

_TRACK_TITLES = {"gpu": "GPU", "host": "Host"}
_MODULE_TRACKS = 4
_PHASE_CLASSES = {phase: index for index, phase in enumerate(PHASE_COLOURS, len(KERNEL_KINDS))}
_PALETTE = (*KERNEL_PALETTE, *PHASE_COLOURS.values())


class TimelinePane(ModulePane):
    """Shows one run's events as spans, on a track for the host and one for the GPU, over tracks of modules."""

    def __init__(self) -> None:
        super().__init__("Timeline", "Press Profile to see what the host and the GPU do during a run.")
        self.events: list[Event] = []
        self.run = QComboBox()
        self.legend = Legend()
        self.kind_legend = Legend()
        self.blocks = Blocks()
        self.modules = ModuleBlocks()
        self.root = Module("", "", (), ())
        for run, title in RUN_TITLES.items():
            self.run.addItem(title, run)
        self.run.setAccessibleName("Run shown")
        self.run.currentIndexChanged.connect(self.redraw)
        self.plot = new_plot("Timeline", self.blocks, self.modules)
        on_pointer(self.plot, self._span_at, self._describe, self._pick)
        self.add(self.plot, 1, self.run, self.legend, self.kind_legend)

    def draw(self, profile: Profile) -> str:
        run: RunKind = self.run.currentData()
        self.events = [event for event in profile.events if event.run == run]
        self.root = self.tree_of(profile)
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
        has_gpu = any(event.track == "gpu" for event in events)
        track_rows = {"gpu": 0, "host": 1} if has_gpu else {"host": 0}
        rows = np.array([track_rows[event.track] for event in events])
        # A kernel has the colour of its kind, and the rest that of its phase.
        kinds = kernel_classes(self.kernels)
        classes = [_PHASE_CLASSES[each.phase] if each.kernel is None else kinds[each.kernel] for each in events]
        sides = (starts, rows + 0.12, ends, rows + 0.88)
        self.blocks.set_blocks(sides, classes, _PALETTE, self._name)
        shown = set(classes)
        kind_entries = [(kind, KERNEL_PALETTE[number]) for number, kind in enumerate(KERNEL_KINDS) if number in shown]
        phase_entries = [(phase, colour) for phase, colour in PHASE_COLOURS.items() if _PHASE_CLASSES[phase] in shown]
        self.kind_legend.show_entries(kind_entries, title="Kernels")
        self.legend.show_entries(phase_entries, title="Phases")
        label_plot(self.plot, "Time (ms). The wheel zooms", "")
        spans = track_spans(self.root, events, _MODULE_TRACKS)
        self.modules.show_spans(spans, lambda module: module.label)
        ticks = [(row + 0.5, _TRACK_TITLES[track]) for track, row in track_rows.items()]
        if spans:
            ticks.append((-0.5, "Modules"))
        self.plot.getAxis("left").setTicks([ticks])
        module_tracks = max((span.depth + 1 for span in spans), default=0)
        set_plot_range(self.plot, x=(0, ends.max(initial=1e-3)), y=(-module_tracks, len(track_rows)))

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
        self.modules.mark_where(lambda module: is_selected(module, members))

    def _span_at(self, point: QPointF) -> int | None:
        """Numbers the modules' spans after the events."""
        if point.y() >= 0:
            return self.blocks.at(point)
        span = self.modules.at(point)
        return None if span is None else len(self.events) + span

    def _module_at(self, index: int) -> Module | None:
        return self.modules.spans[index - len(self.events)].module if index >= len(self.events) else None

    def _name(self, index: int) -> str:
        event = self.events[index]
        return event.title if event.kernel is None else self.kernels[event.kernel].op

    def _describe(self, index: int) -> str:
        if module := self._module_at(index):
            return describe_module(module, self.root)
        event = self.events[index]
        name = event.title if event.kernel is None else self.kernels[event.kernel].name
        kernel = None if event.kernel is None else self.kernels[event.kernel]
        # A kernel on a device leaves only its launch on the host's track.
        is_launch = kernel is not None and event.track == "host" and kernel.clock == "gpu"
        clock = CLOCK_NAMES[kernel.clock if kernel and not kernel.is_timed else event.track]
        if is_launch:
            clock = CLOCK_NAMES["launch"]
        return f"{name}\n{format_ms(event.duration_ms)} in this run, from {format_ms(event.start_ms)}, by {clock}"

    def _pick(self, index: int, _: bool) -> None:
        if module := self._module_at(index):
            self.pick_module(module)
            return
        kernel = self.events[index].kernel
        if kernel is not None:
            self.pick_kernel(kernel)
