"""The status bar: where the model runs, its figures, and the progress of the current job."""

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QSizePolicy, QStatusBar, QToolButton

from onnxscope.app.state.events import PROFILE_SWITCHED, RESULTS_SWITCHED, Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.backends import RUNTIME_TITLES
from onnxscope.engine.text.generation import PHASE_TITLES, with_cache_grouped
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.wording import format_bytes, format_ms, listed
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.names import short_name


class StatusBar(QStatusBar):
    def __init__(self, state: WindowState, cancel: QAction) -> None:
        super().__init__()
        self._state = state
        self.facts = plain_label(wrap=False)
        self.facts.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.facts.setIndent(6)
        # Progress is in words only: an animation would take time from the work that is being measured.
        self.activity = plain_label(wrap=False)
        self.cancel_button = QToolButton(autoRaise=True)
        self.cancel_button.setDefaultAction(cancel)
        self.setMinimumHeight(self.cancel_button.sizeHint().height() + 6)
        self.addWidget(self.facts, 1)
        self.addPermanentWidget(self.activity)
        self.addPermanentWidget(self.cancel_button)
        state.events.subscribe(
            RESULTS_SWITCHED | Event.INPUTS | PROFILE_SWITCHED | Event.MODEL_CLOSED, self._show_facts
        )
        state.events.subscribe(Event.BUSY | Event.PROGRESS, self._show_activity)
        self._show_activity()

    def _show_activity(self) -> None:
        activity = self._state.activity
        self.activity.setText(f"{short_name(activity.progress)}…" if activity.progress else "")
        self.activity.setVisible(activity.busy)
        self.cancel_button.setVisible(activity.busy)

    def _show_facts(self) -> None:
        state = self._state
        if not state.is_open:
            self.facts.clear()
            return
        shapes = [f"{short_name(each.name)} {describe_input_shape(each)}" for each in with_cache_grouped(state.inputs)]
        parts = [f"Step {state.steps.number}, {state.steps.current.info.name}"]
        phase = state.results.phase
        parts.append(PHASE_TITLES[phase] if phase else listed(shapes, 1))
        if profile := state.results.shown_profile:
            parts.append(_describe_device(profile))
            parts.append(f"latency {format_ms(profile.latency_ms.median)}")
            parts.append(f"peak {format_bytes(profile.memory.peak_bytes)}")
        self.facts.setText("   ·   ".join(filter(None, parts)))


def _describe_device(profile: Profile) -> str:
    if profile.adapter is None:
        return profile.runtime or "NumPy"
    adapter = f"{profile.adapter.type} adapter"
    return adapter if profile.has_own_kernels else f"{RUNTIME_TITLES[profile.backend]}, {adapter}"
