"""Runs one program on ONNX Runtime, and turns its profiles into traces."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime, ort_errors
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.placement import Placement
from onnxscope.engine.backends.onnxruntime.profile_reader import read_ort_profile
from onnxscope.engine.backends.onnxruntime.providers import Provider, is_all_on_the_cpu
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.graph.save import save
from onnxscope.engine.graph.staging import StagedFile, scratch_folder
from onnxscope.engine.graph.values import name_of, values_of
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.maps import as_dicts, from_dicts
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import ModelError, ProviderUnusedError, UnsupportedError

OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


class OrtSession(Session):
    """The program as a file, with an inference session on it, and a second one for detailed traces."""

    def __init__(self, program: Program, options: RunOptions, provider: Provider) -> None:
        if program.model is None:
            raise UnsupportedError("ONNX Runtime runs only whole models.")
        self._program = program
        self._options = options
        self._provider = provider
        self._folder = scratch_folder("onnxscope-")
        self._path = Path(self._folder.name) / "model.onnx"
        self._outputs = _write_model(program.model, program.outputs, self._path)
        try:
            self._plain = self._open()
        except ModelError:
            provider.require_working()
            raise
        self._require_provider_in_use()
        self._profiled: Any = None
        self._unfinished: list[Trace] = []

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        trace = trace or Trace()
        feeds = dict(zip(self._program.inputs, map(as_dicts, arguments), strict=True))
        session = self._plain
        with ort_errors():
            if trace.detailed:
                session = self._profiling_session(feeds)
                self._unfinished.append(trace)
            trace.watch.restart("compute")
            results = session.run(self._outputs, feeds)
        trace.latency_ms = trace.watch.enter("host")
        named = dict(zip(self._outputs, map(from_dicts, results), strict=True))
        return [named.get(name) for name in self._program.outputs]

    def finish_traces(self) -> None:
        # A session's profile can be read only once, and ends its profiling.
        if self._profiled is not None:
            _warm_up, *runs = read_ort_profile(Path(self._profiled.end_profiling()))
            Placement(self._program, self.optimized_graph()).fill_traces(self._unfinished, runs)
            self._profiled = None
            self._unfinished = []

    def optimized_graph(self) -> list[OrtNode]:
        """The nodes after ONNX Runtime's own rewrites, in running order. Empty where the provider saves no graph."""
        path = self._path.with_name("optimized.onnx")
        try:
            self._open(optimized=path)
        except ModelError:
            return []
        return _nodes_in(onnx.load(path, load_external_data=False).graph)

    def _require_provider_in_use(self) -> None:
        if not self._provider.is_cpu and is_all_on_the_cpu(self._plain):
            self._provider.require_working()
            raise ProviderUnusedError(
                f"The provider {self._provider.name} takes none of this model's nodes, so all would run on the CPU."
            )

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
            return self._provider.open_session(str(self._path), settings)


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


def _nodes_in(graph: onnx.GraphProto) -> list[OrtNode]:
    nodes = []
    for node in graph.node:
        bodies = {each.name: _nodes_in(each.g) for each in node.attribute if each.HasField("g")}
        nodes.append(OrtNode(node.name, node.op_type, tuple(node.input), tuple(node.output), bodies))
    return nodes
