"""Finds the nodes that the selected backend gets wrong, and reduces the model to them."""

from onnxscope.app.state.activity import Severity
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.file_dialogs import FileDialogs
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.faults import Reference
from onnxscope.engine.records.reduction import Reduction
from onnxscope.engine.text.faults import describe_reduction
from onnxscope.engine.text.parsing import parse_tolerance


class WrongNodeController:
    def __init__(self, state: WindowState, workers: Workers, files: FileDialogs) -> None:
        self._state = state
        self._engine = workers.engine
        self._files = files
        self._reference: Reference = "numpy"
        self._tolerance_text = ""

    def set_reference(self, reference: Reference) -> None:
        self._reference = reference

    def set_tolerance(self, text: str) -> None:
        self._tolerance_text = text.strip()

    def check(self) -> None:
        """Holds the current step, on the selected backend, against the reference."""
        state = self._state
        if not self._has_valid_tolerance():
            return
        results = state.results
        job = self._engine.run(
            state.current_recipe,
            workflows.verify_step,
            state.backends.options,
            self._tolerance,
            self._reference,
            state.measuring.ranking_seconds,
        )
        job.then(lambda verification: state.set_backend_verdict(results, verification))

    def reduce(self) -> None:
        state = self._state
        if not self._has_valid_tolerance():
            return
        folder = self._files.ask_for_folder("Choose a folder for the reduced model")
        if folder is None:
            return
        results = state.results

        def done(reduction: Reduction) -> None:
            # A reduction stops at the first fault, so an earlier check that lists the same one knows more.
            if results.backend_verdict is None or reduction.fault not in results.backend_verdict.faults:
                state.set_backend_verdict(results, reduction.verification)
            state.activity.report(
                describe_reduction(reduction), Severity.SUCCESS if reduction.written else Severity.NOTE
            )

        arguments = folder, state.backends.options, self._reference, self._tolerance
        self._engine.run(state.current_recipe, workflows.reduce_step, *arguments).then(done)

    @property
    def _tolerance(self) -> float | None:
        return parse_tolerance(self._tolerance_text)

    def _has_valid_tolerance(self) -> bool:
        try:
            parse_tolerance(self._tolerance_text)
        except UsageError as error:
            self._state.activity.fail(str(error))
            return False
        return True
