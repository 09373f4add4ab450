"""Runs a program on a wgpu device: plans each segment when it is first met, and replays it afterwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from onnxscope.engine.backends.base import Fallbacks, Session
from onnxscope.engine.backends.trace import Trace, cpu_kernel
from onnxscope.engine.backends.wgpu.captures import CaptureUploads
from onnxscope.engine.backends.wgpu.plan_cache import PlanCache
from onnxscope.engine.backends.wgpu.planner import LoweredCall, Planner, Segment
from onnxscope.engine.backends.wgpu.qdq import runnable
from onnxscope.engine.backends.wgpu.states import Counters, States
from onnxscope.engine.backends.wgpu.tracing import enter_gpu_times, record_batch, record_transfer
from onnxscope.engine.backends.wgpu.usage import descriptor_usage, device_memory
from onnxscope.engine.gpu.batch import Batch, Outcome
from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.builder import Symbol
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.node_errors import describe_values
from onnxscope.engine.ops.program import Program, Value, map_tensors
from onnxscope.engine.records.backends import MemoryStrategy
from onnxscope.engine.records.errors import FallbackError, ModelError
from onnxscope.engine.records.profile import AllocationRecord


@dataclass
class _Run:
    """What the sessions of a graph and of its subgraphs share during one run."""

    number: int
    interpreter: Interpreter
    trace: Trace | None
    captures: CaptureUploads
    plans: PlanCache
    cached_keys: int  # in a decoder's KV cache, whose length the plan does not know
    fallbacks: dict[str, dict[str, None]] = field(default_factory=dict)
    submitted: list[tuple[Outcome, int | None]] = field(default_factory=list)  # each with its first row in the trace


class WgpuSession(Session):
    def __init__(
        self,
        program: Program,
        device: Device,
        fallback: bool = True,
        memory: MemoryStrategy = "plan",
        counters: Counters | None = None,
        states: States | None = None,
    ) -> None:
        self.device = device
        self._fallbacks: Fallbacks = {}
        self._program = runnable(program)
        self._fallback = fallback
        self._memory = memory
        self._counters = counters or Counters()
        self._planner = Planner(self._program, device, memory, states.buffers if states else None)
        self._captures = () if states else program.captures
        self._root = Segment(dict(states.tensors) if states else {}, awaited=(*program.inputs, *self._captures))
        self.plans = PlanCache()  # with those of the subgraphs
        self._run_numbers = count()
        self._bodies: dict[Program, WgpuSession] = {}

    @property
    def fallbacks(self) -> Fallbacks:
        return self._fallbacks

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        watch = trace.watch if trace else Stopwatch()
        watch.restart("host")
        return self._run(arguments, seed, trace, watch, cached_keys=0)

    def run_step(self, arguments: Sequence[Value], cached_keys: int, trace: Trace | None) -> list[Value]:
        """Runs a decoder's step, whose trace the decoder has begun."""
        return self._run(arguments, 0, trace, trace.watch if trace else Stopwatch(), cached_keys)

    def _run(
        self, arguments: Sequence[Value], seed: int, trace: Trace | None, watch: Stopwatch, cached_keys: int
    ) -> list[Value]:
        def run_body(body: Program, inputs: Sequence[Value], captured: Mapping[str, Value]) -> list[Value]:
            if body not in self._bodies:
                self._bodies[body] = WgpuSession(body, self.device, self._fallback, self._memory, self._counters)
            session = self._bodies[body]
            outputs = session._walk([*inputs, *(captured[name] for name in session._captures)], run)
            return [map_tensors(output, _detached) for output in outputs]

        device = self.device
        uploads = CaptureUploads(device.buffers)
        run = _Run(next(self._run_numbers), Interpreter(seed, run_body), trace, uploads, self.plans, cached_keys)
        self._fallbacks = run.fallbacks
        created_before = device.created.copy()
        growths_before = len(device.growths)
        with device.reporting():
            if device.timestamps:
                device.timestamps.restart()
            device.watch = watch
            try:
                outputs = self._walk(arguments, run)
            finally:
                # It closes a cycle, which would keep this session's buffers until the next collection.
                del run.interpreter
            if trace is not None:
                self._close_trace(trace, run)
                trace.created = device.created - created_before
                trace.growths = device.growths[growths_before:]
        return outputs

    def _close_trace(self, trace: Trace, run: _Run) -> None:
        trace.latency_ms = trace.watch.enter("host")
        trace.submits = sum(outcome.submits for outcome, _ in run.submitted)
        passes = self.device.pass_times(trace.latency_ms, per_kernel=trace.detailed)
        if passes is None:
            trace.has_bad_timestamps = True
        else:
            enter_gpu_times(trace, run.submitted, passes)
        if trace.detailed:
            trace.memory = device_memory(trace)
            trace.descriptors = descriptor_usage(trace, self.device)

    def lowered_calls(self) -> Iterator[LoweredCall]:
        """The calls of every plan that is kept, subgraphs included."""
        return (each for segment in self.plans.segments() for each in segment.calls)

    def buffers(self) -> set[Buffer]:
        """The buffers that its plans hold, with the weights. The device may have those of other sessions too."""
        held: set[Buffer] = set()
        for segment in self.plans.segments():
            held.update(segment.buffers)
            if segment.batch is not None:
                held.update(segment.batch.buffers)
        return held

    def _walk(self, values: Sequence[Value], run: _Run) -> list[Value]:
        host: dict[Storage, Array] = {}
        lifetimes: dict[Storage, AllocationRecord] = {}
        path = [self._root]
        is_new_plan = False
        try:
            while not path[-1].finished:
                parent = path[-1]
                segment = parent.child_for(values, host)
                if segment is None:
                    self.device.watch.enter("plan")
                    segment = self._planner.plan(parent, values, host)
                    parent.children.append(segment)
                    is_new_plan = True
                    self.device.watch.enter("host")
                path.append(segment)
                if segment.batch is not None:
                    host.update(self._run_batch(segment, segment.batch, host, run, lifetimes))
                host = {storage: host[storage] for storage in segment.alive if storage in host}
                values = () if segment.cpu_reason is None else self._run_on_cpu(segment, host, run)
        finally:
            run.plans.remember(path, run.number)
        if is_new_plan:
            self._counters.plans += 1
        if run.trace is not None:
            run.trace.allocations += lifetimes.values()
        return [_on_host(self._planner.symbol(name, path[-1].scope), host) for name in self._program.outputs]

    def _run_batch(
        self,
        segment: Segment,
        batch: Batch,
        host: Mapping[Storage, Array],
        run: _Run,
        lifetimes: dict[Storage, AllocationRecord],
    ) -> dict[Storage, Array]:
        """Submits a segment's dispatches, and returns what they read back."""
        trace = run.trace
        if segment.captures:
            self._upload_captures(segment, host, run)
        first_row = None
        if trace is None:
            outcome = batch.run(host, "off", 0)
        elif trace.detailed:
            first_row = len(trace.kernels)
            outcome = batch.run(host, "kernels", first_row)
        else:
            outcome = batch.run(host, "span", 0)
        self._counters.transfer_bytes += sum(storage.nbytes for storage in (*segment.uploads, *segment.readbacks))
        if outcome.faulty_dispatch is not None:
            culprit = [each for each in segment.calls for _ in each.dispatches][outcome.faulty_dispatch]
            raise ModelError(
                f"{culprit.call.describe()} cannot run on {describe_values(culprit.operands)}: "
                "an index is out of range. Check the values of the model's inputs."
            )
        if trace is not None:
            run.submitted.append((replace(outcome, arrays={}), first_row))
            if trace.detailed:
                record_batch(trace, segment, batch, outcome, lifetimes, run.cached_keys)
        return outcome.arrays

    def _upload_captures(self, segment: Segment, host: Mapping[Storage, Array], run: _Run) -> None:
        watch = self.device.watch
        start = watch.enter("upload")
        uploaded = run.captures.refresh(segment.captures, host)
        elapsed = watch.enter("host") - start
        self._counters.transfer_bytes += sum(storage.nbytes for storage in uploaded)
        if run.trace is not None and run.trace.detailed:
            record_transfer(run.trace, "upload", uploaded, elapsed)

    def _run_on_cpu(self, segment: Segment, host: Mapping[Storage, Array], run: _Run) -> list[Value]:
        """Runs the call that ends a segment: control flow, or a fallback."""
        call = self._program.calls[segment.position]
        scope = {name: _on_host(self._planner.symbol(name, segment.scope), host) for name in call.reads}
        watch = self.device.watch
        if call.bodies:
            # The time of control flow is that of the nodes inside, which have rows of their own.
            watch.enter("host")
            return run.interpreter.evaluate(call, scope)
        if not self._fallback:
            raise FallbackError.of(call.describe(), str(segment.cpu_reason))
        run.fallbacks.setdefault(str(segment.cpu_reason), {})[call.name] = None
        kernels = run.trace.kernels if run.trace and run.trace.detailed else None
        start = watch.enter("compute", None if kernels is None else len(kernels))
        results = run.interpreter.evaluate(call, scope)
        elapsed = watch.enter("host") - start
        if kernels is not None:
            operands = [scope.get(name) for name in call.inputs]
            kernels.append(cpu_kernel(call, operands, results, elapsed, segment.cpu_reason, segment.cpu_cause))
        return results


def _on_host(symbol: Symbol, host: Mapping[Storage, Array]) -> Value:
    def content(tensor: Tensor) -> Array:
        if tensor.constant is not None:
            return tensor.constant
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        # The very array where it can be, so that an inner loop can tell that its capture is on the device already.
        array = host[tensor.storage]
        return array if array.shape == tensor.shape else array.reshape(tensor.shape)

    return map_tensors(symbol, content)


def _detached(array: Array) -> Array:
    """Copies a small part of a large readback, all of which a loop's scan output would otherwise keep alive."""
    is_small_part = isinstance(array.base, np.ndarray) and 2 * array.nbytes < array.base.nbytes
    return array.copy() if is_small_part else array
