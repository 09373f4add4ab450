"""Memory over the run, and by kind."""

import pyqtgraph as pg

from onnxscope.engine.records.profile import Profile, live_bytes
from onnxscope.engine.records.text import format_bytes
from onnxscope.views.colours import AMBER, BLUE, GREY, SKY
from onnxscope.views.plots import ProfilePane, add_legend, dashed, new_plot, reset_plot, size_unit
from onnxscope.views.theme import current_theme


class BuffersPane(ProfilePane):
    def __init__(self) -> None:
        super().__init__("Buffers", "Press Profile to see this step's memory over a run.")
        self.plot = self.add_timeline("Activation memory over the run", 2)
        self.curve = pg.PlotDataItem()
        self.kinds = new_plot("Memory by kind")
        self.kinds.setMouseEnabled(x=False, y=False)
        self.add(self.kinds, 1)

    def draw(self, profile: Profile) -> str:
        self._draw_timeline(profile)
        self._draw_kinds(profile)
        held = "in device buffers" if profile.adapter else "in tensors, without NumPy's temporaries"
        return f"{format_bytes(profile.memory.peak_bytes)} {held}: {profile.memory.describe()}."

    def _draw_timeline(self, profile: Profile) -> None:
        count, (unit, size) = len(profile.kernels), size_unit(profile.memory.activation_bytes)
        live, reserved = (
            [each / size for each in live_bytes(profile.allocations, count)],
            profile.memory.activation_bytes / size,
        )
        reset_plot(self.plot, "Kernel, in running order", f"Activations ({unit})")
        add_legend(self.plot)
        edges, fill = [number - 0.5 for number in range(count + 1)], current_theme().tinted(SKY, 0.45)
        self.curve = self.plot.plot(edges, live, stepMode="center", fillLevel=0, brush=fill, pen=BLUE, name="Alive")
        if profile.adapter:
            self.plot.plot([-1, count], [reserved, reserved], pen=dashed(AMBER), name="Reserved")
        self.frame(self.plot, [*live, reserved], headroom=1.35)

    def _draw_kinds(self, profile: Profile) -> None:
        memory = profile.memory
        kinds = {"Uniforms": memory.uniform_bytes, "Staging": memory.staging_bytes} if profile.adapter else {}
        kinds |= {"Activations": memory.activation_bytes, "Weights": memory.weight_bytes}
        unit, size = size_unit(max(kinds.values()))
        widths, rows = [each / size for each in kinds.values()], list(range(len(kinds)))
        reset_plot(self.kinds, f"Memory ({unit})", "")
        brushes = [SKY if name == "Activations" else GREY for name in kinds]
        self.kinds.addItem(pg.BarGraphItem(x0=0, y=rows, height=0.6, width=widths, brushes=brushes, pen=None))
        for row, total in enumerate(kinds.values()):
            label = pg.TextItem(format_bytes(total), current_theme().text, anchor=(0, 0.5))
            label.setPos(widths[row], row)
            self.kinds.addItem(label)
        self.kinds.getAxis("left").setTicks([list(enumerate(kinds))])
        self.kinds.setRange(xRange=(0, (max(widths) or 1) * 1.35), yRange=(-0.6, len(kinds) - 0.4), padding=0)
