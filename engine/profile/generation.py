"""Generates tokens and measures that: the steps as they happen, then the first token again, then the kernels."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.decoding import DecoderGraph, DecoderUsage, HostDecoder
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Program
from onnxscope.engine.profile.measure import Runs
from onnxscope.engine.records.generation import DecodeStep, GenerationMemory, GenerationPhase
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.profile import MemoryUsage

# So many decode steps may plan or compile in the first generation. They are timed again once that is done.
_COLD_STEPS = 2
_INSTRUMENTED_STEPS = 5


@dataclass(frozen=True)
class Workload:
    """The programs of one generation, with all that they are fed."""

    graph: DecoderGraph
    prompt: tuple[int, ...]  # the decoder's
    max_tokens: int
    end_tokens: frozenset[int]
    # The decoder's first states and constant inputs, given the encoder's outputs.
    start_inputs: Callable[[Mapping[str, Array]], dict[str, Array]]
    # The inputs for these tokens, after so many others.
    step_inputs: Callable[[Sequence[int], int], dict[str, Array]]
    encoder: tuple[Program, Feeds] | None = None

    def inputs_after(self, tokens: Sequence[int]) -> dict[str, Array]:
        """The inputs of the step that follows these new tokens. A model without a cache reads all tokens again."""
        if not tokens or not self.graph.states:
            return self.step_inputs([*self.prompt, *tokens], 0)
        return self.step_inputs(tokens[-1:], len(self.prompt) + len(tokens) - 1)


@dataclass
class _Phase:
    """The traces of one phase so far."""

    cold: list[Trace] = field(default_factory=list)
    warm: list[Trace] = field(default_factory=list)
    instrumented: list[Trace] = field(default_factory=list)


class GenerationRun:
    """One workload in new sessions. Call `generate`, and then `time_first_token` and `time_kernels` at least once."""

    def __init__(self, backend: Backend, workload: Workload, progress: ReportProgress) -> None:
        self._workload = workload
        self._progress = progress
        progress("Opening the model")
        start = time.perf_counter()
        self._encoder = backend.open(workload.encoder[0]) if workload.encoder else None
        graph = workload.graph
        self.decoder = backend.open_decoder(graph) if graph.states else HostDecoder(graph, backend.open)
        self._open_ms = _ms_since(start)
        self._phases = {phase: _Phase() for phase in GenerationPhase}
        self._usages: list[DecoderUsage] = []  # after each token
        self._process_sizes: list[int] = []
        self._traced_cache_bytes = 0  # after the last instrumented step
        self.start_inputs: dict[str, Array] = {}
        self.tokens: list[int] = []
        self.cold_ttft_ms = 0.0
        self.ttft_samples: list[float] = []
        self.instrumented_steps = 0

    def generate(self) -> Iterator[int]:
        """Yields each new token. What the caller does meanwhile is not timed."""
        import psutil  # Every command imports this module, and few need psutil.

        process = psutil.Process()
        workload = self._workload
        self._progress("Planning, compiling and reading the prompt")
        start = time.perf_counter()
        token = self._first_token(lambda phase: phase.cold)
        self.cold_ttft_ms = self._open_ms + _ms_since(start)
        while True:
            self.tokens.append(token)
            self._usages.append(self.decoder.usage)
            self._process_sizes.append(process.memory_info().rss)
            yield token
            if len(self.tokens) == workload.max_tokens or token in workload.end_tokens:
                break
            token = self._decode(len(self.tokens), self._phases[GenerationPhase.DECODE].warm)
        decode = self._phases[GenerationPhase.DECODE]
        decode.cold = decode.warm[:1]

    def time_first_token(self) -> None:
        self._progress(f"Timing the first token, run {len(self.ttft_samples) + 1}")
        start = time.perf_counter()
        self._first_token(lambda phase: phase.warm)
        self.ttft_samples.append(_ms_since(start))
        if len(self.ttft_samples) == 1:
            again: list[Trace] = []
            for count in range(1, min(_COLD_STEPS + 1, len(self.tokens))):
                self._decode(count, again)
            self._phases[GenerationPhase.DECODE].warm[: len(again)] = again

    def time_kernels(self, prefills: int = 1) -> None:
        """Times each kernel of the prompt, and of the steps right after it."""
        wanted = [phase for phase in self._phases.values() if phase.warm]
        # This ends, because a device whose timestamps stay bad turns to the host's clock.
        while not all(phase.instrumented for phase in wanted):
            self._progress("Timing each kernel")
            for _ in range(prefills):
                self._first_token(lambda phase: phase.instrumented, detailed=True)
            if self._encoder and self._workload.encoder:
                self._encoder.finish_traces()
                _, feeds = self._workload.encoder
                trace = self._phases[GenerationPhase.ENCODER].instrumented[-1]
                self._encoder.measure_memory(feeds.values, feeds.seed, trace)
            self._finish_traces(GenerationPhase.PREFILL)
            self.instrumented_steps = min(_INSTRUMENTED_STEPS, len(self.tokens) - 1)
            for count in range(1, self.instrumented_steps + 1):
                self._decode(count, self._phases[GenerationPhase.DECODE].instrumented, detailed=True)
            if self.instrumented_steps:
                self._finish_traces(GenerationPhase.DECODE)
            self._traced_cache_bytes = self.decoder.usage.cache_bytes
            for phase in wanted:
                phase.instrumented = [trace for trace in phase.instrumented if not trace.has_bad_timestamps]

    def runs(self, phase: GenerationPhase) -> Runs | None:
        """None for a phase that never ran."""
        traces = self._phases[phase]
        if not traces.warm:
            return None
        open_ms = self._open_ms if phase == GenerationPhase.PREFILL else 0.0
        return Runs(traces.cold[0], traces.warm, traces.instrumented, traces.cold[0].growths, open_ms)

    @property
    def steps(self) -> tuple[DecodeStep, ...]:
        return tuple(
            DecodeStep(
                context=len(self._workload.prompt) + count,
                time_ms=trace.latency_ms,
                cache_bytes=self._usages[count].cache_bytes,
                process_growth_bytes=self._process_sizes[count] - self._process_sizes[0],
                device_bytes=self._usages[count].device_bytes,
            )
            for count, trace in enumerate(self._phases[GenerationPhase.DECODE].warm, 1)
        )

    @property
    def plans_created(self) -> int | None:
        """By the decode steps of the first generation."""
        return _growth(self._usages[0].plans_created, self._usages[-1].plans_created)

    @property
    def transfer_bytes_per_token(self) -> float | None:
        moved = _growth(self._usages[0].transfer_bytes, self._usages[-1].transfer_bytes)
        return moved / (len(self.tokens) - 1) if moved is not None and len(self.tokens) > 1 else None

    @property
    def memory(self) -> GenerationMemory:
        """The highest peak of any one part, with what the model's other parts hold meanwhile."""
        last = self._usages[-1]
        traced = {name: phase.instrumented[-1].memory for name, phase in self._phases.items() if phase.instrumented}
        prefill = traced[GenerationPhase.PREFILL]
        parts = [prefill]
        if last.peak_bytes is not None:
            parts = [replace(prefill, peak_bytes=last.peak_bytes)]
        elif decode := traced.get(GenerationPhase.DECODE):
            # On the host, a step holds the cache that it was given and the one that it makes. A process's growth
            # lacks the first.
            given = self._traced_cache_bytes if decode.method == "process" else 0
            longest = decode.peak_bytes + given + 2 * (last.cache_bytes - self._traced_cache_bytes)
            if self._workload.graph.first_program:
                parts.append(replace(decode, peak_bytes=longest))
            else:
                parts = [replace(decode, peak_bytes=max(prefill.peak_bytes, longest))]
        if encoder := traced.get(GenerationPhase.ENCODER):
            parts.append(encoder)
        held = [_held_between_runs(part, is_on_a_device=last.peak_bytes is not None) for part in parts]
        peak = sum(held) + max(part.peak_bytes - own for part, own in zip(parts, held, strict=True))
        return GenerationMemory(peak, last.cache_bytes, last.reserved_cache_bytes, prefill.method)

    def _finish_traces(self, phase: GenerationPhase) -> None:
        self.decoder.finish_traces()
        self.decoder.measure_memory(self._phases[phase].instrumented[-1])

    def _first_token(self, traces_of: Callable[[_Phase], list[Trace]], detailed: bool = False) -> int:
        workload = self._workload
        encoded = {}
        if workload.encoder and self._encoder:
            program, feeds = workload.encoder
            trace = Trace(detailed)
            encoded = dict(zip(program.outputs, self._encoder.run(feeds.values, feeds.seed, trace), strict=True))
            traces_of(self._phases[GenerationPhase.ENCODER]).append(trace)
        self.start_inputs = workload.start_inputs(encoded)
        self.decoder.start(self.start_inputs, len(workload.prompt) + workload.max_tokens)
        return self._decode(0, traces_of(self._phases[GenerationPhase.PREFILL]), detailed)

    def _decode(self, count: int, traces: list[Trace], detailed: bool = False) -> int:
        """Runs the step that follows the first `count` new tokens."""
        trace = Trace(detailed)
        prediction = self.decoder.step(self._workload.inputs_after(self.tokens[:count]), trace)
        traces.append(trace)
        return prediction.token


def _held_between_runs(memory: MemoryUsage, *, is_on_a_device: bool) -> int:
    """A device's plans and a runtime's arena keep their activations' memory. NumPy keeps only the weights."""
    return memory.peak_bytes if is_on_a_device or memory.method == "process" else memory.weight_bytes


def _ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def _growth(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
