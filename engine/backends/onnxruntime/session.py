"""Runs a step on ONNX Runtime, for those who deploy there. Nothing else in the engine computes with it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from onnxscope.engine.backends.onnxruntime.attribution import Attribution, OrtNode
from onnxscope.engine.backends.onnxruntime.profile_reader import OrtRun, read_ort_profile
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.graph.save import save
from onnxscope.engine.graph.staging import StagedFile, scratch_folder
from onnxscope.engine.graph.values import name_of, values_of
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import ModelError, UnsupportedError, UsageError
from onnxscope.engine.records.profile import AllocationRecord

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


class OrtSession:
    """Its profile can be read only once, so the kernels of detailed traces arrive with `complete`."""

    device = None

    def __init__(self, program: Program, options: RunOptions) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            advice = (
                "pip install onnxruntime, or in a clone that scripts/run set up, .tools/bin/uv pip install onnxruntime"
            )
            raise UsageError(f"This backend needs ONNX Runtime: {advice}") from error
        if program.model is None:
            raise UnsupportedError("ONNX Runtime runs only whole models.")
        known = {name.removesuffix("ExecutionProvider").lower(): name for name in onnxruntime.get_available_providers()}
        if (provider := known.get(options.provider.lower().removesuffix("executionprovider"))) is None:
            raise UsageError(f"This ONNX Runtime has no provider '{options.provider}'. It has: {', '.join(known)}.")
        if options.level not in _LEVELS or options.threads < 0:
            raise UsageError(f"The level is one of {', '.join(_LEVELS)}, and the threads cannot be negative.")
        self.fallbacks: dict[str, dict[str, None]] = {}
        threads = f"{options.threads} threads" if options.threads else "default threads"
        self.description = (
            f"ONNX Runtime, {provider.removesuffix('ExecutionProvider')}, {threads}, level {options.level}"
        )
        self._runtime, self._program, self.options, self._provider = onnxruntime, program, options, provider
        self.version = str(onnxruntime.__version__)
        self._folder = scratch_folder("onnxscope-")
        self._path = Path(self._folder.name) / "model.onnx"
        model = with_definitions(program.model)
        values = {name_of(value): value for value in values_of(model.graph)}
        self._outputs = list(dict.fromkeys(name for name in program.outputs if name in values))
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in self._outputs)
        with StagedFile(self._path) as staged:
            save(model, staged)
            staged.commit()
        self._plain, self._profiled, self._traces = self._open(), None, list[Trace]()

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        feeds, session = dict(zip(self._program.inputs, arguments, strict=True)), self._plain
        with _reporting():
            if trace is not None and trace.detailed:
                if self._profiled is None:
                    self._profiled = self._open(profiled=True)
                    self._profiled.run(self._outputs, feeds)
                session = self._profiled
                self._traces.append(trace)
            watch = (trace or Trace()).watch
            watch.restart("compute")
            results = session.run(self._outputs, feeds)
        if trace is not None:
            trace.latency_ms = watch.enter("host")
        named = dict(zip(self._outputs, results, strict=True))
        return [named.get(name) for name in self._program.outputs]

    def complete(self) -> None:
        if self._profiled is not None:
            runs, traces = read_ort_profile(Path(self._profiled.end_profiling()))[1:], self._traces
            self._profiled, self._traces = None, []
            fill_traces(traces, runs, self._program, self.optimized_graph())

    def optimized_graph(self) -> dict[str, OrtNode]:
        """Empty where the provider compiles nodes, and so cannot save its graph."""
        path = self._path.with_name("optimized.onnx")
        try:
            self._open(optimized=path)
        except ModelError:
            return {}
        return dict(_nodes_in(onnx.load(path, load_external_data=False).graph))

    def _open(self, *, profiled: bool = False, optimized: Path | None = None) -> Any:
        settings = self._runtime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, self.options.threads
        settings.graph_optimization_level = getattr(self._runtime.GraphOptimizationLevel, _LEVELS[self.options.level])
        settings.enable_profiling, settings.profile_file_prefix = profiled, str(self._path.with_name("profile"))
        # Threads that spin on after a run would slow down the session that runs next.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if optimized is not None:
            settings.optimized_model_filepath = str(optimized)
            settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        with _reporting():
            session = self._runtime.InferenceSession(str(self._path), settings, providers=[self._provider])
        if session.get_providers()[0] != self._provider:
            raise UsageError(f"ONNX Runtime could not start {self._provider}, and would run on the CPU instead.")
        return session


def fill_traces(
    traces: Sequence[Trace], runs: Sequence[OrtRun], program: Program, optimized: Mapping[str, OrtNode]
) -> None:
    attribution = Attribution(program, optimized, [kernel for run in runs[-1:] for kernel in run.kernels])
    for trace, run in zip(traces, runs, strict=False):
        trace.kernels, trace.watch.laps = [attribution.record(kernel) for kernel in run.kernels], []
        for number, kernel in enumerate(run.kernels):
            trace.watch.laps += [(kernel.start_ms, "compute", number), (kernel.start_ms + kernel.time_ms, "host", None)]
        nodes = [optimized.get(kernel.name, OrtNode("", (), ())) for kernel in run.kernels]
        last_read = {name: number for number, node in enumerate(nodes) for name in node.inputs}
        trace.allocations = [
            AllocationRecord(
                node.outputs[0], kernel.written_bytes, at, max(at, *(last_read.get(n, at) for n in node.outputs))
            )
            for at, (kernel, node) in enumerate(zip(run.kernels, nodes, strict=True))
            if node.outputs
        ]
        trace.host_weight_bytes = sum(each.nbytes for each in program.constants.values())


def _nodes_in(graph: onnx.GraphProto) -> Iterator[tuple[str, OrtNode]]:
    for node in graph.node:
        yield node.name, OrtNode(node.op_type, tuple(node.input), tuple(node.output))
        for attribute in node.attribute:
            yield from _nodes_in(attribute.g)


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no base class.
        if not (type(error).__module__.startswith("onnxruntime") or isinstance(error, RuntimeError | ValueError)):
            raise
        raise ModelError(f"ONNX Runtime cannot run this: {str(error).strip()[:600]}") from error
