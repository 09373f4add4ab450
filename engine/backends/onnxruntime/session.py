"""Runs one program on ONNX Runtime, and turns its profiles into traces."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.onnxruntime.assignment import compiled_partitions, read_assignment
from onnxscope.engine.backends.onnxruntime.library import ort_errors, session_settings
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.model_file import ModelFile
from onnxscope.engine.backends.onnxruntime.placement import Placement
from onnxscope.engine.backends.onnxruntime.profile_reader import read_ort_profile
from onnxscope.engine.backends.onnxruntime.providers import Provider, is_all_on_the_cpu
from onnxscope.engine.backends.onnxruntime.runtime_counters import add_counters
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.ops.maps import as_dicts, from_dicts
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import ModelError, ProviderUnusedError, RunError, UnsupportedError
from onnxscope.engine.records.placement import ProviderDevice


class OrtSession(Session):
    """The program as a file, with an inference session on it, and a second one for detailed traces."""

    def __init__(self, program: Program, options: RunOptions, provider: Provider) -> None:
        if program.model is None:
            raise UnsupportedError("ONNX Runtime runs only whole models.")
        self._program = program
        self._options = options
        self._provider = provider
        self._file = ModelFile(program.model, program.outputs)
        self._plain = self._file.open(provider, session_settings(options))
        self._require_provider_in_use()
        self._profiled: Any = None
        self._unfinished: list[Trace] = []

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        trace = trace or Trace()
        feeds = self._feeds(arguments)
        session = self._plain
        with ort_errors(RunError):
            if trace.detailed:
                session = self._profiling_session(feeds)
                self._unfinished.append(trace)
            trace.watch.restart("compute" if self._provider.device is ProviderDevice.HOST else "wait")
            results = session.run(self._file.outputs, feeds)
        trace.latency_ms = trace.watch.enter("host")
        named = dict(zip(self._file.outputs, map(from_dicts, results), strict=True))
        return [named.get(name) for name in self._program.outputs]

    def finish_traces(self) -> None:
        # A session's profile can be read only once, and ends its profiling.
        if self._profiled is None:
            return
        provider = self._provider
        first, *runs = read_ort_profile(Path(self._profiled.end_profiling()))
        self._profiled = None
        compiled = []
        if provider.compiles:
            compiled = compiled_partitions(self._program, read_assignment(self._plain), provider.name)
        placement = Placement(self._program, self.optimized_graph(), compiled=compiled, device=provider.device)
        placement.fill_traces(self._unfinished, runs)
        if self._unfinished:
            add_counters(self._unfinished[-1], first)
        self._unfinished = []

    def measure_memory(self, arguments: Sequence[Value], seed: int, trace: Trace) -> None:
        # Every command imports this module, and few need psutil.
        from onnxscope.engine.backends.onnxruntime.process_memory import measure_growth

        growth = measure_growth(self._file.path, self._options, self._file.outputs, self._feeds(arguments))
        if growth is None:
            return
        trace.memory = replace(
            trace.memory,
            method="process",
            peak_bytes=growth.run_peak_bytes,
            loaded_bytes=growth.loaded_bytes,
            load_peak_bytes=growth.load_peak_bytes,
            omits_device=self._provider.device in (ProviderDevice.ACCELERATOR, ProviderDevice.SIMULATOR),
        )

    def optimized_graph(self) -> list[OrtNode]:
        """The nodes after ONNX Runtime's own rewrites, in running order. Empty where the provider saves no graph."""
        if self._provider.compiles:
            return []
        try:
            _, nodes = self._file.open_and_read(self._provider, session_settings(self._options))
        except ModelError:
            return []
        return nodes

    def _feeds(self, arguments: Sequence[Value]) -> dict[str, Value]:
        return dict(zip(self._program.inputs, map(as_dicts, arguments), strict=True))

    def _require_provider_in_use(self) -> None:
        if not self._provider.is_cpu and is_all_on_the_cpu(self._plain):
            self._provider.require_working()
            name = self._provider.name
            raise ProviderUnusedError(
                f"The provider {name} takes none of this model's nodes, so all would run on the CPU. "
                f"`info --provider {name}` says why, as does the Placement pane."
            )

    def _profiling_session(self, feeds: Mapping[str, Value]) -> Any:
        if self._profiled is None:
            settings = session_settings(self._options)
            settings.enable_profiling = True
            settings.profile_file_prefix = str(self._file.path.with_name("profile"))
            self._profiled = self._file.open(self._provider, settings)
            self._profiled.run(self._file.outputs, feeds)
        return self._profiled
