"""The NumPy backend: runs a program on the CPU, and can time each call and follow its memory."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from onnxscope.engine.backends.base import Backend, Session
from onnxscope.engine.backends.peaks import cpu_peaks
from onnxscope.engine.backends.trace import Trace, cpu_kernel, weight_bytes_of
from onnxscope.engine.backends.traced_memory import TracedMemory
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.interpreter import Interpreter, Observer, require_supported
from onnxscope.engine.ops.precompute import precompute
from onnxscope.engine.ops.program import Call, Program, Value, tensors_in
from onnxscope.engine.records.backends import BackendInfo, RunOptions, RuntimeName
from onnxscope.engine.records.profile import AllocationRecord, DevicePeaks, live_bytes
from onnxscope.engine.text.backends import describe_device

# Less than this is Python's own objects, and no array worth showing.
_MIN_TEMPORARY_BYTES = 2**14


@dataclass(frozen=True)
class NumpyBackend(Backend):
    name: ClassVar[RuntimeName] = "numpy"
    has_own_kernels: ClassVar[bool] = True
    is_reference: ClassVar[bool] = True
    option_names: ClassVar[frozenset[str]] = frozenset({"memory"})  # which has no effect here

    @classmethod
    def from_options(cls, options: RunOptions) -> "NumpyBackend":
        return cls()

    @classmethod
    def choices(cls) -> Sequence[BackendInfo]:
        return [BackendInfo(cls().description, RunOptions(backend=cls.name))]

    @property
    def description(self) -> str:
        return describe_device(None)

    def open(self, program: Program) -> "NumpySession":
        self.require_supported(program)
        return NumpySession(program)

    def require_supported(self, program: Program) -> None:
        require_supported(program)

    def peaks(self) -> DevicePeaks:
        return cpu_peaks()


class NumpySession(Session):
    def __init__(self, program: Program) -> None:
        self._program = precompute(program)

    def run(self, arguments: Sequence[Value], seed: int = 0, trace: Trace | None = None) -> list[Value]:
        trace = trace or Trace()
        if trace.detailed:
            return self._run_in_detail(arguments, seed, trace)
        trace.watch.restart("compute")
        outputs = Interpreter(seed).run(self._program, arguments)
        trace.latency_ms = trace.watch.enter("host")
        return outputs

    def measure_memory(self, arguments: Sequence[Value], seed: int, trace: Trace) -> None:
        count = len(trace.kernels)
        peaks = np.zeros(count, np.int64)
        with TracedMemory() as memory:
            _MeasuringMemory(seed, memory, peaks).run(self._program, arguments)
        # The inputs were there before the run, so its peaks do not include them.
        made = tuple(each for each in trace.allocations if each.tensor not in self._program.inputs)
        beyond_tensors = peaks - np.array(live_bytes(made, count), np.int64)
        trace.add_temporaries(np.where(beyond_tensors < _MIN_TEMPORARY_BYTES, 0, beyond_tensors).tolist())

    def _run_in_detail(self, arguments: Sequence[Value], seed: int, trace: Trace) -> list[Value]:
        interpreter = _Tracing(seed, trace, dict(zip(self._program.inputs, arguments, strict=True)))
        trace.watch.restart("host")
        outputs = interpreter.run(self._program, arguments)
        trace.latency_ms = trace.watch.enter("host")
        interpreter.finish(self._program, outputs)
        return outputs


class _MeasuringMemory(Interpreter):
    """An interpreter that writes the peak memory during each kernel into `peaks`, and keeps nothing else."""

    def __init__(self, seed: int, memory: TracedMemory, peaks: Array) -> None:
        super().__init__(seed)
        self._memory = memory
        self._peaks = peaks
        self._kernels_run = 0

    def evaluate(self, call: Call, scope: Mapping[str, Value]) -> list[Value]:
        if not call.bodies:
            self._kernels_run += 1
            self._memory.take_peak()  # This one holds the tensors that expired after the kernel before.
        results = super().evaluate(call, scope)
        # Control flow has no kernel, so what it gathers at its end counts for the latest one.
        if 0 < self._kernels_run <= len(self._peaks):
            latest = self._kernels_run - 1
            self._peaks[latest] = max(self._peaks[latest], self._memory.take_peak())
        return results


class _Tracing(Interpreter):
    """An interpreter that records each call. It follows memory by the arrays that own it, so views cost nothing."""

    def __init__(self, seed: int, trace: Trace, inputs: Mapping[str, Value]) -> None:
        super().__init__(seed)
        self._trace = trace
        # A subgraph may be the first to read an input, under a name of its own.
        self._input_names = {id(_owner(array)): name for name, value in inputs.items() for array in tensors_in(value)}
        self._rows: dict[int, int] = {}  # from an owner's id to its place in the trace's allocations
        self._owners: list[weakref.ref[Array]] = []
        self._weights: dict[int, Array] = {}

    def run(
        self,
        program: Program,
        arguments: Sequence[Value],
        captured: Mapping[str, Value] | None = None,
        observer: Observer | None = None,
    ) -> list[Value]:
        self._weights.update((id(_owner(weight)), weight) for weight in program.constants.values())
        return super().run(program, arguments, captured, observer)

    def evaluate(self, call: Call, scope: Mapping[str, Value]) -> list[Value]:
        watch = self._trace.watch
        start = watch.enter("host") if call.bodies else watch.enter("compute", len(self._trace.kernels))
        results = super().evaluate(call, scope)
        elapsed = watch.enter("host") - start
        if not call.bodies:
            operands = [scope[name] if name else None for name in call.inputs]
            self._trace.kernels.append(cpu_kernel(call, operands, results, elapsed))
            self._touch(call.inputs, operands, born=0)
        if self._trace.kernels:
            self._touch(call.outputs, results, born=len(self._trace.kernels) - 1)
        return results

    def finish(self, program: Program, outputs: Sequence[Value]) -> None:
        if self._trace.kernels:
            self._touch(program.outputs, outputs, born=len(self._trace.kernels) - 1)
        self._trace.count_host_memory(weight_bytes_of(program))

    def _touch(self, names: Sequence[str], values: Sequence[Value], born: int) -> None:
        """Notes that these values are alive during the latest kernel."""
        allocations = self._trace.allocations
        now = len(self._trace.kernels) - 1
        for name, value in zip(names, values, strict=True):
            for owner in map(_owner, tensors_in(value)):
                row = self._rows.get(id(owner))
                if row is not None and self._owners[row]() is owner:
                    allocations[row] = replace(allocations[row], last_kernel=now)
                elif id(owner) not in self._weights:
                    self._rows[id(owner)] = len(allocations)
                    self._owners.append(weakref.ref(owner))
                    tensor = self._input_names.get(id(owner), name)
                    allocations.append(AllocationRecord(tensor, owner.nbytes, born, now))


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
