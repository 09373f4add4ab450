"""The window's two worker processes, and what their messages do to its state."""

from collections.abc import Callable

from PySide6.QtCore import QObject

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.job_queue import JobQueue
from onnxscope.app.window.pacing import Pacer
from onnxscope.app.worker import drawing_jobs
from onnxscope.app.worker.context import LogLine, ProgressMessage
from onnxscope.app.worker.window_jobs import (
    CaptureOpened,
    GainMeasured,
    InputsEdited,
    Opened,
    ShapesReady,
    StepReady,
    StepVerified,
    TotalMeasured,
)
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.generation import NewToken
from onnxscope.engine.text.steps import describe_verification


class Workers:
    def __init__(self, parent: QObject, state: WindowState, pacer: Pacer) -> None:
        self._state = state
        # What to do with the verdict that a diagnosis sends before it ranks the nodes.
        self.on_verdict: Callable[[Diagnosis], None] = lambda _: None
        activity = state.activity
        self.engine = JobQueue(
            parent,
            "onnxscope.engine.workflows",
            on_message=self._receive,
            on_failure=activity.fail,
            on_busy=activity.set_busy,
            deliver=pacer.deliver,
        )
        # It needs no model, so that graphs are laid out and files written while the engine is busy.
        self.layout_worker = JobQueue(
            parent, drawing_jobs.__name__, on_message=self._receive, on_failure=activity.fail, deliver=pacer.deliver
        )

    @property
    def idle(self) -> bool:
        return self.engine.idle and self.layout_worker.idle

    def close(self) -> None:
        self.layout_worker.cancel()  # Both workers then end at the same time.
        self.engine.close()
        self.layout_worker.close()

    def _receive(self, message: object) -> None:
        state = self._state
        match message:
            case ProgressMessage():
                state.activity.set_progress(message.text)
            case LogLine():
                state.activity.note(message.text)
            case Diagnosis():
                self.on_verdict(message)
            case Opened():
                state.open_model(message)
                if notes := [*message.model.warnings, *message.input_problems]:
                    state.activity.note("\n".join(notes))
            case CaptureOpened():
                state.open_capture(message)
            case NewToken():
                state.stream.add(message)
            case ShapesReady():
                state.steps.set_original_shapes(message.index)
            case StepReady():
                state.add_step(message.info, message.figure)
            case InputsEdited():
                state.set_edited_inputs(message.number, message.infos)
            case StepVerified():
                state.set_verification(message.number, message.verification)
                if message.verification.verdict == "failed":
                    name = state.steps[message.number].info.name
                    verdict = describe_verification(message.verification)
                    state.activity.fail(f"{name} changed the results. Verification {verdict}.")
            case TotalMeasured():
                state.totals.set_gain(message.side, message.options, message.gain)
            case GainMeasured():
                state.set_gain(state.steps[message.number].results[message.options], message.gain)
