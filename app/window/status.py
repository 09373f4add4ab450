"""The status bar: where the model runs, its figures, and the progress of the current job."""

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QSizePolicy, QStatusBar, QToolButton

from onnxscope.app.window.session import Session
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.wording import format_bytes, format_ms, listed
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.names import short_name


class StatusBar(QStatusBar):
    def __init__(self, session: Session, cancel: QAction) -> None:
        super().__init__()
        self._session = session
        # Progress is in words only: an animation would take time from the work that is being measured.
        self.facts, self.activity = plain_label(wrap=False), plain_label("Starting the engine…", wrap=False)
        self.facts.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.facts.setIndent(6)
        self.cancel_button = QToolButton(autoRaise=True)
        self.cancel_button.setDefaultAction(cancel)
        self.setMinimumHeight(self.cancel_button.sizeHint().height() + 6)
        self.addWidget(self.facts, 1)
        for widget in (self.activity, self.cancel_button):
            self.addPermanentWidget(widget)
        session.changed.connect(self._refresh)
        session.progressed.connect(lambda text: self.activity.setText(f"{short_name(text)}…"))
        self._refresh()

    def _refresh(self) -> None:
        session = self._session
        for widget in (self.activity, self.cancel_button):
            widget.setVisible(session.runner.busy)
        if not session.runner.busy:
            self.activity.clear()
        if session.model is None:
            self.facts.clear()
            return
        shapes = [f"{short_name(each.name)} {describe_input_shape(each)}" for each in session.inputs]
        parts = [f"Step {session.current}, {session.step.info.name}", listed(shapes, 1)]
        if profile := session.results.profile:
            where = f"{profile.adapter.type} adapter" if profile.adapter else profile.runtime or "NumPy"
            parts += [
                where,
                f"latency {format_ms(profile.latency_ms.median)}",
                f"peak {format_bytes(profile.memory.peak_bytes)}",
            ]
        self.facts.setText("   ·   ".join(filter(None, parts)))
