"""Runs one program on ONNX Runtime, and turns its profiles into traces."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.onnxruntime.attribution import Attribution, OrtNode
from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime, ort_errors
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

OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


class OrtSession(Session):
    """The program as a file, with an inference session on it, and a second one for detailed traces."""

    def __init__(self, program: Program, options: RunOptions, provider: str) -> None:
        if program.model is None:
            raise UnsupportedError("ONNX Runtime runs only whole models.")
        self._program = program
        self._options = options
        self._provider = provider
        self._folder = scratch_folder("onnxscope-")
        self._path = Path(self._folder.name) / "model.onnx"
        self._outputs = _write_model(program.model, program.outputs, self._path)
        self._plain = self._open()
        self._profiled: Any = None
        self._unfinished: list[Trace] = []

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        trace = trace or Trace()
        feeds = dict(zip(self._program.inputs, arguments, strict=True))
        session = self._plain
        with ort_errors():
            if trace.detailed:
                session = self._profiling_session(feeds)
                self._unfinished.append(trace)
            trace.watch.restart("compute")
            results = session.run(self._outputs, feeds)
        trace.latency_ms = trace.watch.enter("host")
        named = dict(zip(self._outputs, results, strict=True))
        return [named.get(name) for name in self._program.outputs]

    def finish_traces(self) -> None:
        # A session's profile can be read only once, and ends its profiling.
        if self._profiled is not None:
            _warm_up, *runs = read_ort_profile(Path(self._profiled.end_profiling()))
            fill_traces(self._unfinished, runs, self._program, self.optimized_graph())
            self._profiled = None
            self._unfinished = []

    def optimized_graph(self) -> dict[str, OrtNode]:
        """The nodes after ONNX Runtime's own rewrites. Empty where the provider compiles them, and saves no graph."""
        path = self._path.with_name("optimized.onnx")
        try:
            self._open(optimized=path)
        except ModelError:
            return {}
        return dict(_nodes_in(onnx.load(path, load_external_data=False).graph))

    def _profiling_session(self, feeds: Mapping[str, Value]) -> Any:
        if self._profiled is None:
            self._profiled = self._open(profiled=True)
            self._profiled.run(self._outputs, feeds)
        return self._profiled

    def _open(self, *, profiled: bool = False, optimized: Path | None = None) -> Any:
        runtime = load_onnxruntime()
        settings = runtime.SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = self._options.threads
        level = OPTIMIZATION_LEVELS[self._options.level]
        settings.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
        settings.enable_profiling = profiled
        settings.profile_file_prefix = str(self._path.with_name("profile"))
        # Threads that spin on after a run would slow down the session that runs next.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if optimized is not None:
            settings.optimized_model_filepath = str(optimized)
            settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        with ort_errors():
            session = runtime.InferenceSession(str(self._path), settings, providers=[self._provider])
        if session.get_providers()[0] != self._provider:
            raise UsageError(f"ONNX Runtime could not start {self._provider}, and would run on the CPU instead.")
        return session


def _write_model(source: ir.Model, wanted: Sequence[str], path: Path) -> list[str]:
    """Saves the model with the wanted values as its outputs, and returns those that it has."""
    model = with_definitions(source)
    values = {name_of(value): value for value in values_of(model.graph)}
    outputs = list(dict.fromkeys(name for name in wanted if name in values))
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[name] for name in outputs)
    with StagedFile(path) as staged:
        save(model, staged)
        staged.commit()
    return outputs


def fill_traces(
    traces: Sequence[Trace], runs: Sequence[OrtRun], program: Program, optimized: Mapping[str, OrtNode]
) -> None:
    """Enters each run's kernels, on the program's own nodes, into its trace."""
    attribution = Attribution(program, optimized, runs[-1].kernels if runs else [])
    weight_bytes = sum(each.nbytes for each in program.constants.values())
    for trace, run in zip(traces, runs, strict=False):
        trace.kernels = [attribution.record(kernel) for kernel in run.kernels]
        trace.watch.laps = []
        for number, kernel in enumerate(run.kernels):
            trace.watch.laps.append((kernel.start_ms, "compute", number))
            trace.watch.laps.append((kernel.start_ms + kernel.time_ms, "host", None))
        trace.allocations = list(_allocations(run, optimized))
        trace.count_host_memory(weight_bytes)


def _allocations(run: OrtRun, optimized: Mapping[str, OrtNode]) -> Iterator[AllocationRecord]:
    """What each kernel writes, alive until the last kernel that reads it."""
    nodes = [optimized.get(kernel.name, OrtNode("", (), ())) for kernel in run.kernels]
    last_read = {name: number for number, node in enumerate(nodes) for name in node.inputs}
    for number, (kernel, node) in enumerate(zip(run.kernels, nodes, strict=True)):
        if node.outputs:
            last = max(number, *(last_read.get(name, number) for name in node.outputs))
            yield AllocationRecord(node.outputs[0], kernel.written_bytes, number, last)


def _nodes_in(graph: onnx.GraphProto) -> Iterator[tuple[str, OrtNode]]:
    for node in graph.node:
        yield node.name, OrtNode(node.op_type, tuple(node.input), tuple(node.output))
        for attribute in node.attribute:
            yield from _nodes_in(attribute.g)
