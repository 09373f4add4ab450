"""Runs one program in a browser's tab, and turns its profiles into traces."""

import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.browser.console import parse_event
from onnxscope.engine.backends.browser.kernels import fill_web_traces, timing_caveats
from onnxscope.engine.backends.browser.messages import Opened, Printed, Ran, Tensor, decode_tensors, encode_tensors
from onnxscope.engine.backends.browser.tab import Tab, TabSettings, shared_tab
from onnxscope.engine.backends.onnxruntime.model_file import ModelFile
from onnxscope.engine.backends.onnxruntime.placement import Placement
from onnxscope.engine.backends.onnxruntime.profile_reader import MALFORMED, runs_in
from onnxscope.engine.backends.trace import Trace, weight_bytes_of
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import Level
from onnxscope.engine.records.errors import DeviceError, ModelError, UnsupportedError
from onnxscope.engine.records.profile import Phase
from onnxscope.engine.text.wording import format_bytes

# WebAssembly has 4 GiB of memory, which must hold a model's own file twice. External data need not pass through it.
MAX_EMBEDDED_BYTES = 2**28
_MAX_WEIGHT_BYTES = 2**32
# The finest step of any browser's clock. A faster run reads as 0.
_CLOCK_STEP_MS = 0.005


class ServedModel:
    """A program as files that a page can fetch."""

    def __init__(self, program: Program, level: Level) -> None:
        if program.model is None:
            raise UnsupportedError("onnxruntime-web runs only whole models.")
        weight_bytes = weight_bytes_of(program)
        if weight_bytes >= _MAX_WEIGHT_BYTES:
            raise UnsupportedError(
                f"The weights take {format_bytes(weight_bytes)}, and a page can load less than 4 GiB. Quantize them."
            )
        self._file = ModelFile(program.model, program.outputs, external=weight_bytes > MAX_EMBEDDED_BYTES)
        self._level = "disabled" if level == "none" else level
        self.outputs = self._file.outputs

    def command(self, action: str, tab: Tab, session_id: int) -> dict[str, object]:
        """Serves the files, and returns the command that makes a session of them."""

        def serve(path: Path) -> str:
            return tab.serve(f"{session_id}/{path.name}", path)

        model = self._file.path
        data_files = (path for path in model.parent.iterdir() if path != model)
        return {
            "action": action,
            "session": session_id,
            "model": serve(model),
            "external_data": [{"path": path.name, "data": serve(path)} for path in data_files],
            "level": self._level,
        }


class _PageSession:
    """An InferenceSession in the page. It is released there once this object is gone."""

    def __init__(self, tab: Tab, model: ServedModel, *, profiling: bool) -> None:
        self.tab = tab
        self._id = tab.new_session_id()
        self._has_failed = False
        self._inputs: tuple[list[Tensor], bytes] | None = None
        weakref.finalize(self, tab.drop, self._id)
        opened, _ = tab.call({**model.command("open", tab, self._id), "profiling": profiling}, Opened)
        self.load_ms = opened.load_ms

    @property
    def is_usable(self) -> bool:
        """A tab closes with the request that opened it, and a session whose run has failed hangs in its next."""
        return not (self.tab.is_closed or self._has_failed)

    def run(self, feeds: Mapping[str, Value]) -> tuple[Ran, dict[str, Array]]:
        command: dict[str, object] = {"action": "run", "session": self._id}
        inputs = encode_tensors(feeds)
        if inputs != self._inputs:
            tensors, data = inputs
            command["inputs"] = {"file": self.tab.serve(f"{self._id}/inputs", data), "tensors": tensors}
        try:
            ran, data = self.tab.call(command, Ran)
        except ModelError:
            self._has_failed = True
            raise
        self._inputs = inputs
        return ran, decode_tensors(ran.outputs, data)

    def end_profiling(self) -> list[str]:
        printed, _ = self.tab.call({"action": "profile", "session": self._id}, Printed)
        return printed.lines


class BrowserSession(Session):
    """A session in the page, and a second one with the profiler for detailed traces."""

    def __init__(self, program: Program, settings: TabSettings, level: Level) -> None:
        self._program = program
        self._settings = settings
        self._model = ServedModel(program, level)
        self._plain = self._open(profiling=False)
        self._profiled: _PageSession | None = None
        self._unfinished: list[Trace] = []
        self._timing_caveats: Sequence[str] = ()
        self._was_hidden = False

    @property
    def load_ms(self) -> float:
        return self._plain.load_ms

    @property
    def caveats(self) -> Sequence[str]:
        hidden = ["The tab was hidden during some runs. Browsers slow a hidden tab down, so keep it in front."]
        return [*self._timing_caveats, *(hidden if self._was_hidden else ())]

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        trace = trace or Trace()
        feeds = dict(zip(self._program.inputs, arguments, strict=True))
        try:
            ran, outputs = self._session_for(trace, feeds).run(feeds)
        except ModelError as error:
            raise self._with_cause(error) from None
        if outputs.keys() != set(self._model.outputs):
            raise DeviceError("The browser's page returned other outputs than the model has.")
        if trace.detailed:
            self._unfinished.append(trace)
        self._was_hidden |= ran.was_hidden
        trace.latency_ms = max(ran.latency_ms, _CLOCK_STEP_MS)
        phase: Phase = "compute" if self._settings.provider == "wasm" else "wait"
        trace.watch.laps = [(0.0, phase, None), (trace.latency_ms, "host", None)]
        return [outputs.get(name) for name in self._program.outputs]

    def finish_traces(self) -> None:
        if self._profiled is None:
            return
        lines = self._profiled.end_profiling()
        self._profiled = None
        try:
            runs = runs_in([parse_event(line)[0] for line in lines])[1:]
        except MALFORMED as error:
            raise DeviceError(f"onnxruntime-web printed a profile that cannot be read: {str(error)[:150]}") from error
        if len(runs) != len(self._unfinished):
            raise DeviceError("onnxruntime-web printed an incomplete profile. Try again with fewer runs.")
        fill_web_traces(Placement(self._program, ()), self._unfinished, runs)
        self._timing_caveats = timing_caveats(runs)
        self._unfinished = []

    def _open(self, *, profiling: bool) -> _PageSession:
        try:
            return _PageSession(shared_tab(self._settings), self._model, profiling=profiling)
        except ModelError as error:
            raise self._with_cause(error) from None

    def _session_for(self, trace: Trace, feeds: Mapping[str, Value]) -> _PageSession:
        if not trace.detailed:
            if not self._plain.is_usable:
                self._plain = self._open(profiling=False)
            return self._plain
        if self._profiled is None or not self._profiled.is_usable:
            self._unfinished = []
            self._profiled = self._open(profiling=True)
            self._profiled.run(feeds)
        return self._profiled

    def _with_cause(self, error: ModelError) -> ModelError | UnsupportedError:
        """Says so if the runtime failed for want of float16."""
        adapter = shared_tab(self._settings).adapter
        if adapter is None or "shader-f16" in adapter.features or "f16" not in str(error):
            return error
        return UnsupportedError(
            f"The model computes in float16, and the browser's adapter, {adapter.name}, lacks the feature shader-f16. "
            "Use a float32 model, another adapter, or --provider wasm."
        )
