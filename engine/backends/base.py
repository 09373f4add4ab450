"""What every runtime offers: a backend opens sessions, and a session runs one program as often as it is asked.

Callers never test a backend's type or name. What only some can do is an attribute that is None on the others, or a
part of the `Trace` that the others leave empty.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from onnxscope.engine.backends.decoding import Decoder, DecoderGraph, HostDecoder
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import AdapterInfo, BackendInfo, RunOptions, RuntimeName, Tuned
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.placement import Partitions
from onnxscope.engine.records.profile import Clock, DevicePeaks, KernelRecord

# For each reason why nodes fell back to the CPU, their names.
Fallbacks = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Reproducer:
    """A script that runs a reduced model on a runtime without onnxscope. It is copied beside the model as it is."""

    script: Path
    settings: Mapping[str, object]  # which it reads from the JSON file beside it


class Session(Protocol):
    """One program, ready to run. It keeps its plans, and its weights on the device, from one run to the next."""

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        """Runs the program on its inputs, in the graph's order, and records in `trace` what happened."""

    @property
    def fallbacks(self) -> Fallbacks:
        """The nodes of the latest run that left the device."""
        return {}

    @property
    def load_ms(self) -> float | None:
        """What loading the program took, where opening the session also did other work, such as starting a browser."""
        return None

    @property
    def caveats(self) -> Sequence[str]:
        """What a reader must know about the figures of its runs so far."""
        return ()

    def finish_traces(self) -> None:
        """Completes the detailed traces so far, on a runtime that reports its kernels only after the last run."""
        return

    def measure_memory(self, arguments: Sequence[Value], seed: int, trace: Trace) -> None:
        """Completes the memory in the detailed trace of these arguments, where further, untimed runs can measure it."""
        return


class Tuner(Protocol):
    """The capability of autotuning."""

    def tune(self, program: Program, feeds: Feeds, progress: ReportProgress) -> tuple[Tuned, ...]:
        """Times each kernel's variants at these inputs' shapes, and keeps the fastest for later sessions."""


class Partitioner(Protocol):
    """The capability of sharing a model out among execution providers."""

    def partitions(self, program: Program) -> Partitions:
        """Finds the provider of each node, without running."""


class Backend(Protocol):
    """A runtime on one device, with its settings. Two that compare equal can share a session."""

    name: ClassVar[RuntimeName]
    # Whether it runs onnxscope's kernels. They report their own FLOPs, and the engine's passes are made for them.
    has_own_kernels: ClassVar[bool]
    # Whether it is what verification holds the other backends against.
    is_reference: ClassVar[bool] = False
    # Whether it runs another project's native code in this process. A search for faults then gives it one of its own.
    can_crash: ClassVar[bool] = False
    # The fields of RunOptions that it takes. Any other that is set is refused.
    option_names: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def from_options(cls, options: RunOptions) -> "Backend":
        """Makes the backend with these settings."""

    @classmethod
    def choices(cls) -> Sequence[BackendInfo]:
        """Lists its entries among the places where a model can run, such as one for each adapter."""

    @property
    def description(self) -> str:
        """The runtime, its device and its settings, in words."""

    def open(self, program: Program) -> Session:
        """Prepares a program to run."""

    def open_decoder(self, graph: DecoderGraph) -> Decoder:
        """Prepares a language model to run step by step."""
        return HostDecoder(graph, self.open)

    def require_supported(self, program: Program) -> None:
        """Raises UnsupportedError for nodes that it is known not to run, without opening a session."""
        return

    def peaks(self) -> DevicePeaks | None:
        """The device's peak compute and bandwidth, where they can be measured."""
        return None

    def caveats(self, kernels: Sequence[KernelRecord]) -> Sequence[str]:
        """Says what a reader must know about the figures of a profile with these kernels."""
        return ()

    @property
    def notes(self) -> Sequence[str]:
        """What a user should know before anything runs, such as that a broken adapter was passed over."""
        return ()

    @property
    def adapter(self) -> AdapterInfo | None:
        """The WebGPU adapter that it runs on."""
        return None

    @property
    def runtime_options(self) -> RunOptions | None:
        """The settings that a profile must record so that it can be repeated."""
        return None

    @property
    def versions(self) -> Mapping[str, str]:
        """The versions of any libraries that it needs beyond the engine's own."""
        return {}

    @property
    def reproducer(self) -> Reproducer | None:
        return None

    @property
    def tuner(self) -> Tuner | None:
        return None

    @property
    def partitioner(self) -> Partitioner | None:
        return None

    @property
    def latency_clock(self) -> Clock:
        """What times a whole run: the host, unless the device is simulated."""
        return "host"
