"""Places the kernels of ONNX Runtime's runs on a program's nodes, graph by graph."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.engine.backends.onnxruntime.attribution import Attribution
from onnxscope.engine.backends.onnxruntime.kernel_names import GLUE_OPS, INSERTED_OPS, is_anchor, kind_of_kernel
from onnxscope.engine.backends.onnxruntime.library import short_provider_name
from onnxscope.engine.backends.onnxruntime.matching import Match, OrtNode, match_kernels
from onnxscope.engine.backends.onnxruntime.profile_reader import KernelKey, OrtKernel, OrtRun
from onnxscope.engine.backends.onnxruntime.providers import CPU_PROVIDER, computes_on_host, is_asynchronous
from onnxscope.engine.backends.trace import Trace, weight_bytes_of
from onnxscope.engine.graph.identity import stored_nodes
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.ops.cost import share_of_experts
from onnxscope.engine.ops.operators import Trait, find_operator_in_any_domain
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.placement import ProviderDevice
from onnxscope.engine.records.profile import INSERTED, UNMATCHED, AllocationRecord, Clock, KernelRecord
from onnxscope.engine.text.wording import counted


@dataclass(frozen=True)
class PlacedKernel:
    """One execution of a kernel, with the calls whose work it does."""

    kernel: OrtKernel
    calls: Sequence[Call] = ()
    counted: Sequence[Call] = ()  # those whose FLOPs are this kernel's, and no other's
    node: OrtNode | None = None


@dataclass(frozen=True)
class _MatchedGraph:
    matches: Mapping[KernelKey, Match]
    attribution: Attribution


class Placement:
    """Finds the nodes of each kernel of a run.

    With `as_loaded`, the profile is of the file that the program came from, where nodes may lack the names they have
    here. `facts` help to tell which of an If's branches ran. `compiled` has the calls of each partition that a provider
    compiled into one kernel, in the order of their making. `device` is the chosen provider's, where that is known.
    """

    def __init__(
        self,
        program: Program,
        optimized: Sequence[OrtNode],
        *,
        as_loaded: bool = False,
        facts: Facts | None = None,
        compiled: Sequence[Sequence[Call]] = (),
        device: ProviderDevice | None = None,
    ) -> None:
        self.optimized = optimized
        self._program = program
        self._stored = stored_nodes(program.model, as_loaded=as_loaded) if program.model else {}
        self._facts = facts or {}
        self._compiled = compiled
        self._device = device
        self._graphs: dict[tuple[Program, tuple[KernelKey, ...]], _MatchedGraph] = {}

    def place(self, run: OrtRun) -> list[PlacedKernel]:
        """The run's kernels in order, with those of subgraphs in the place of their control flow."""
        placed = list(self._place(run.kernels, self._program, self.optimized))
        if not self._compiled:
            return placed
        # A compiled kernel's node has a higher index than those that were compiled before it.
        kernels = sorted(filter(self._is_compiled, run.kernels), key=lambda kernel: kernel.index or 0)
        calls_of = (
            dict(zip(map(id, kernels), self._compiled, strict=False)) if len(kernels) == len(self._compiled) else {}
        )
        return [
            PlacedKernel(each.kernel, calls, calls) if (calls := calls_of.get(id(each.kernel))) else each
            for each in placed
        ]

    def _is_compiled(self, kernel: OrtKernel) -> bool:
        return bool(self._compiled) and kernel.provider != CPU_PROVIDER and kernel.op not in INSERTED_OPS

    def fill_traces(self, traces: Sequence[Trace], runs: Sequence[OrtRun]) -> None:
        """Enters each run's kernels into its trace."""
        weight_bytes = weight_bytes_of(self._program)
        for trace, run in zip(traces, runs, strict=False):
            placed = self.place(run)
            trace.kernels = [self._record(each) for each in placed]
            trace.watch.laps = []
            for number, kernel in enumerate(each.kernel for each in placed):
                trace.watch.laps.append((kernel.start_ms, "compute", number))
                trace.watch.laps.append((kernel.start_ms + kernel.time_ms, "host", None))
            trace.allocations = _allocations(placed, bool(self.optimized))
            trace.count_host_memory(weight_bytes)

    def _matched(self, kernels: Sequence[OrtKernel], graph: Program, optimized: Sequence[OrtNode]) -> _MatchedGraph:
        distinct = {kernel.key: kernel for kernel in kernels}
        key = (graph, tuple(distinct))
        if key not in self._graphs:
            matches = match_kernels(list(distinct.values()), graph, self._stored, optimized)
            self._graphs[key] = _MatchedGraph(dict(zip(distinct, matches, strict=True)), Attribution(graph, matches))
        return self._graphs[key]

    def _place(
        self, kernels: Sequence[OrtKernel], graph: Program, optimized: Sequence[OrtNode]
    ) -> Iterator[PlacedKernel]:
        matched = self._matched([each for each in kernels if not self._is_compiled(each)], graph, optimized)
        for kernel in kernels:
            if self._is_compiled(kernel):
                yield PlacedKernel(kernel)
                continue
            match = matched.matches[kernel.key]
            calls = matched.attribution.calls_of(match)
            if kernel.inner is None:
                yield PlacedKernel(kernel, calls, matched.attribution.counted_for(match), match.node)
            elif kernel.inner:
                yield from self._place_inner(kernel, calls, match.node)

    def _place_inner(self, parent: OrtKernel, calls: Sequence[Call], node: OrtNode | None) -> Iterator[PlacedKernel]:
        """Places the kernels that ran inside a node: on its subgraph's nodes, or on itself if that is in doubt."""
        kernels = parent.inner or []
        bodies = [
            (body, node.bodies.get(name, ()) if node else ())
            for call in calls
            if call.op == parent.op
            for name, body in call.attributes.items()
            if isinstance(body, Program)
        ]
        fits = [self._fit(kernels, *each) for each in bodies] if len(bodies) > 1 else [(0, 0)] * len(bodies)
        if fits and fits.count(max(fits)) == 1:
            yield from self._place(kernels, *bodies[fits.index(max(fits))])
        else:
            yield from (PlacedKernel(kernel, calls, calls) for kernel in parent.leaves())

    def _fit(self, kernels: Sequence[OrtKernel], body: Program, optimized: Sequence[OrtNode]) -> tuple[int, int]:
        """How well the kernels fit a subgraph: by the nodes that they are, and then by the optimized ones left over."""
        matches = self._matched(kernels, body, optimized).matches
        latest = {kernel.key: kernel for kernel in kernels}
        own = [(latest[key], match.call) for key, match in matches.items() if match.call is not None]
        confirmed = [kernel for kernel, call in own if self._can_write(call, kernel)]
        aligned = [match for match in matches.values() if match.node is not None]
        return len(confirmed), 2 * len(aligned) - len(optimized)

    def _can_write(self, call: Call, kernel: OrtKernel) -> bool:
        """Whether the shape that the kernel wrote is one that the call's result can have."""
        fact = self._facts.get(call.outputs[0]) if call.outputs else None
        if fact is None or fact.shape is None or kernel.result_shape is None or call.op != kernel.op:
            return True
        if len(fact.shape) != len(kernel.result_shape):
            return False
        pairs = zip(fact.shape, kernel.result_shape, strict=True)
        return all(dim == size for dim, size in pairs if isinstance(dim, int))

    def _record(self, placed: PlacedKernel) -> KernelRecord:
        """A kernel's record, named after its main node."""
        kernel = placed.kernel
        provider = short_provider_name(kernel.provider)
        name = kernel.name
        op = f"{provider} partition" if self._is_compiled(kernel) else kernel.op
        if placed.calls:
            # A quantized kernel takes in the conversions around its node.
            working = [call for call in placed.calls if call.op not in ("QuantizeLinear", "DequantizeLinear")]
            if kernel.op in ("QuantizeLinear", "DequantizeLinear") or not working:
                working = list(placed.calls)
            main = next((call for call in working if is_anchor(call.op)), working[0])
            name = main.name
            variant = f"{provider}: {counted(len(placed.calls), 'node') if self._is_compiled(kernel) else kernel.name}"
        elif kernel.op in INSERTED_OPS or (kernel.op in GLUE_OPS and (self.optimized or _is_named_as_glue(kernel))):
            variant = INSERTED
        else:
            variant = UNMATCHED
        return KernelRecord(
            name=name,
            op=op,
            kind=kind_of_kernel(kernel.op),
            nodes=tuple(dict.fromkeys(origin for call in placed.calls for origin in call.origins)),
            device="cpu" if self._device is ProviderDevice.HOST or computes_on_host(kernel.provider) else "gpu",
            clock=self._clock(kernel),
            time_ms=kernel.time_ms if kernel.device_ms is None else kernel.device_ms,
            flops=0,
            bytes=_traffic(kernel) - self._unread_experts(placed),
            variant=variant,
            shapes=kernel.shapes,
            counted_nodes=tuple(call.name for call in placed.counted),
        )

    def _unread_experts(self, placed: PlacedKernel) -> int:
        """The bytes among a kernel's inputs that belong to experts which no row can have chosen."""
        kernel = placed.kernel
        for call in placed.calls:
            if not call.operator.has(Trait.CHOOSES_EXPERTS) or call.op != kernel.op or kernel.result_shape is None:
                continue
            if (weights := self._program.constants.get(call.inputs[2])) is not None:
                share = share_of_experts(call, math.prod(kernel.result_shape[:-1]), len(weights))
                return int(max(kernel.read_bytes - kernel.written_bytes, 0) * (1 - share))
        return 0

    def _clock(self, kernel: OrtKernel) -> Clock:
        if kernel.device_ms is not None:
            return "gpu"
        if self._device is ProviderDevice.SIMULATOR and kernel.provider != CPU_PROVIDER:
            return "simulated"
        return "launch" if is_asynchronous(kernel.provider) else "host"


def _is_named_as_glue(kernel: OrtKernel) -> bool:
    """Whether it has a name that ONNX Runtime makes up for the nodes that it inserts."""
    return (
        re.fullmatch(rf"({kernel.op}|gemm_\w+_reshape|InsertedPrecisionFreeCast_.*)(_token_\d+)*", kernel.name)
        is not None
    )


def _traffic(kernel: OrtKernel) -> int:
    """The bytes that the kernel reads and writes. A view moves nothing, and a gather only what it picks."""
    operator = find_operator_in_any_domain(kernel.op)
    if operator.has(Trait.VIEW) or operator.kind is Kind.SHAPE:
        return 0
    if operator.has(Trait.GATHERS):
        return 2 * kernel.written_bytes
    return kernel.read_bytes + kernel.written_bytes


def _allocations(placed: Sequence[PlacedKernel], has_optimized_graph: bool) -> list[AllocationRecord]:
    """What each kernel writes, alive until the last kernel that reads it before it is written again."""
    next_reads: dict[str, int] = {}
    allocations = []
    for number, each in reversed(list(enumerate(placed))):
        if each.node is None and has_optimized_graph:
            continue
        inputs, outputs = (each.node.inputs, each.node.outputs) if each.node else _tensors_of(each.calls)
        if outputs:
            last = max(next_reads.pop(name, number) for name in outputs)
            allocations.append(AllocationRecord(outputs[0], each.kernel.written_bytes, number, last))
        for name in inputs:
            next_reads.setdefault(name, number)
    return allocations[::-1]


def _tensors_of(calls: Sequence[Call]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What these calls read and write, taken as one."""
    read = tuple(name for call in calls for name in call.reads)
    return read, tuple(name for call in calls for name in call.outputs if name and name not in read)
