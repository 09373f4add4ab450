"""The drop-down that chooses a generation's phase, or a single run, for all panes."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QWidget

from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.engine.text.generation import PHASE_TITLES
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.layouts import stacked


class PhaseChoice(QWidget):
    """Lists the profiles that a step has. It hides unless one of them is a generation's."""

    chosen = Signal(object)  # a GenerationPhase, or None for a single run

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._phases: Sequence[GenerationPhase | None] = ()
        self.box = QComboBox()
        self.box.setAccessibleName("Profile of")
        self.box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.box.activated.connect(lambda position: self.chosen.emit(self._phases[position]))
        stacked(QHBoxLayout(self), plain_label("Profile of", wrap=False), self.box, spacing=6)
        self.setContentsMargins(6, 0, 4, 0)
        self.hide()

    def show_phases(self, phases: Sequence[GenerationPhase | None], current: GenerationPhase | None) -> None:
        self._phases = phases
        self.box.clear()
        self.box.addItems([PHASE_TITLES[phase] if phase else "One run" for phase in phases])
        if current in phases:
            self.box.setCurrentIndex(phases.index(current))
        self.setVisible(any(phases))
