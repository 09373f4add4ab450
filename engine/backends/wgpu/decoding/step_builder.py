"""Gathers the calls of one decoding step: those of the device, and those of the host."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.engine.backends.wgpu.decoding.host_program import PAST_LENGTH, Argument, Assumption, HostProgram
from onnxscope.engine.backends.wgpu.decoding.values import Fixed, OnHost, StateMustLeave, constant_array
from onnxscope.engine.backends.wgpu.guards import Guard, HostReads, OnDevice
from onnxscope.engine.backends.wgpu.known_values import KnownValues
from onnxscope.engine.backends.wgpu.states import state_tensor
from onnxscope.engine.gpu.builder import NotOnGpu, Symbol
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.lowering import lower
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Call, Program

# Constants up to this size are told apart by content, so that each layer's copy of a size computation is shared.
_MAX_COMPARED_ELEMENTS = 64

Operand = Fixed | OnHost | None


class StepBuilder:
    """Takes calls in running order, and finds their results' shapes by lowering them."""

    def __init__(self, capabilities: Capabilities, past_length: int, capacity: int) -> None:
        self.past_length = OnHost(PAST_LENGTH, np.array(past_length, np.int64), follows_length=True)
        self.keys = past_length + 1
        self.capacity = capacity
        self.calls: list[Call] = []
        self.symbols: dict[str, Symbol] = {}
        self.states: dict[str, Tensor] = {}
        self._capabilities = capabilities
        self._names = {"", PAST_LENGTH}
        self._constants: dict[str, Array] = {}
        self._small_constants: dict[Hashable, Fixed] = {}
        self._input_types: dict[str, tuple[Sizes, DType]] = {}
        self._host_calls: list[Call] = []
        self._host_results: dict[Hashable, list[OnHost]] = {}
        self._assumptions: dict[Hashable, Assumption] = {}
        self._arguments: dict[tuple[str, bool], tuple[Fixed, Argument]] = {}
        self._contents: dict[Storage, Array] = {}
        self._guards: list[Guard] = []

    def input(self, name: str, array: Array, grows: bool) -> OnHost:
        """One of the step's inputs. They must be declared before all else."""
        self._names.add(name)
        if not grows:
            self._input_types[name] = array.shape, array.dtype
        return OnHost(name, array, grows)

    def constant(self, array: Array, name: str = "constant") -> Fixed:
        is_small = array.size <= _MAX_COMPARED_ELEMENTS and array.dtype.kind != "O"
        key = _comparable(array) if is_small else None
        if key in self._small_constants:
            return self._small_constants[key]
        value = self._fixed(name, Tensor.of(array, name))
        self._constants[value.name] = array
        if is_small:
            self._small_constants[key] = value
        return value

    def state(self, key: str, shape: Sizes, dtype: DType) -> Fixed:
        """A tensor that stays on the device from step to step."""
        tensor = state_tensor(key, shape, dtype)
        value = self._fixed(key, tensor)
        self.states[value.name] = tensor
        return value

    def assume(self, value: Fixed | OnHost, key: Hashable, holds: Callable[[Array, int], bool]) -> None:
        """Has each step check a constant or a host's value. Equal keys must stand for equal checks."""
        self._assumptions.setdefault((value.name, key), Assumption(value.name, holds))

    def to_device(self, value: Fixed | OnHost, is_per_key: bool = False) -> Fixed:
        """The value as the device's calls read it."""
        if isinstance(value, Fixed):
            return value
        key = value.name, is_per_key
        if key not in self._arguments:
            shape = (*value.array.shape[:-1], self.capacity) if is_per_key else value.array.shape
            tensor = Tensor.new(shape, value.array.dtype, value.name)
            argument = Argument(value.name, tensor, is_per_key)
            fitted = argument.fitted(value.array, self.keys)
            assert fitted is not None
            self._contents[tensor.storage] = fitted
            name = self._unique(value.name) if is_per_key else value.name
            self.symbols[name] = tensor
            self._arguments[key] = Fixed(name, tensor), argument
        return self._arguments[key][0]

    def evaluate(self, call: Call, operands: Sequence[Operand]) -> list[Any]:
        """Computes a call of constants and of the host's values, for this step only."""
        arrays = [each.array if isinstance(each, OnHost) else constant_array(each) for each in operands]
        return Interpreter().evaluate(call, dict(zip(call.inputs, arrays, strict=True)))

    def on_host(self, call: Call, operands: Sequence[Operand]) -> list[OnHost]:
        """Has the host compute a call in each step, unless it computes the same already."""
        names = tuple(each.name if each else "" for each in operands)
        attributes = tuple((name, _comparable(value)) for name, value in sorted(call.attributes.items()))
        key = call.op, call.domain, call.version, names, attributes, len(call.outputs)
        if key not in self._host_results:
            outputs = tuple(self._unique(name or call.name) for name in call.outputs)
            follows = any(isinstance(each, OnHost) and each.follows_length for each in operands)
            results = zip(outputs, self.evaluate(call, operands), strict=True)
            self._host_results[key] = [OnHost(name, array, follows) for name, array in results]
            self._host_calls.append(replace(call, inputs=names, outputs=outputs))
        return self._host_results[key]

    def on_device(self, call: Call, operands: Sequence[Operand], must_stay: bool = False) -> list[Fixed]:
        """Adds a call to the device's program, or folds it. With `must_stay`, it may not fall back to the CPU."""
        placed = [each and self.to_device(each) for each in operands]
        symbols = [each and each.symbol for each in placed]
        results = self._results(call, symbols, must_stay)
        if all(isinstance(result, Tensor) and result.constant is not None for result in results):
            return [self.constant(result.constant, name) for name, result in zip(call.outputs, results, strict=True)]
        values = [self._fixed(name or call.name, result) for name, result in zip(call.outputs, results, strict=True)]
        outputs = tuple(value.name if name else "" for name, value in zip(call.outputs, values, strict=True))
        self.calls.append(replace(call, inputs=tuple(each.name if each else "" for each in placed), outputs=outputs))
        return values

    def substitute(self, call: Call, other: Call) -> None:
        """Puts another call with the same results in a call's place, unless it would fall back to the CPU."""
        with suppress(StateMustLeave):
            self._results(other, [self.symbols.get(name) for name in other.inputs], must_stay=True)
            self.calls = [other if each is call else each for each in self.calls]

    def programs(self, result: Fixed, effects: Sequence[Fixed]) -> tuple[HostProgram, Program]:
        """The two programs, with only what the result and the writes to the states need."""
        inputs = tuple(value.name for value, _ in self._arguments.values())
        whole = Program(inputs, (), tuple(self.calls), self._constants)
        calls = whole.computing([each.name for each in (result, *effects)]).calls
        device = Program(inputs, (result.name,), calls, self._used_constants(calls, [result.name]))

        arguments = [argument for _, argument in self._arguments.values()]
        assumptions = list(self._assumptions.values())
        needed = [*(each.source for each in arguments), *(each.name for each in assumptions)]
        host_calls = Program((), (), tuple(self._host_calls), {}).computing(needed).calls
        constants = self._used_constants(host_calls, needed)
        return HostProgram(self._input_types, constants, host_calls, assumptions, arguments, self._guards), device

    def _results(self, call: Call, symbols: list[Symbol], must_stay: bool) -> list[Symbol]:
        reads = HostReads(call, symbols, self._contents)
        try:
            results, _ = lower(call, symbols, self._capabilities, reads.read, derive=reads.derive)
        except OnDevice:
            raise StateMustLeave(f"a shape in {call.describe()} depends on computed values") from None
        except NotOnGpu as reason:
            inferred = None if must_stay or call.bodies else KnownValues().results_of(call, symbols)
            if inferred is None:
                raise StateMustLeave(f"{call.describe()} runs on the host: {reason}") from None
            results = inferred
        self._guards += reads.guards
        return results

    def _used_constants(self, calls: Sequence[Call], others: Sequence[str]) -> Mapping[str, Array]:
        used = {*others, *(name for call in calls for name in call.inputs)}
        return {name: array for name, array in self._constants.items() if name in used}

    def _fixed(self, name: str, symbol: Symbol) -> Fixed:
        value = Fixed(self._unique(name), symbol)
        self.symbols[value.name] = symbol
        return value

    def _unique(self, name: str) -> str:
        """Branches that are inlined may use each other's names."""
        if name in self._names:
            name = f"{name}#{len(self._names)}"
        self._names.add(name)
        return name


def part_of(parent: Call, op: str, inputs: int, domain: str = "", **attributes: Any) -> Call:
    """A call that does part of the work of `parent`, under its name."""
    names = tuple(f"input {index}" for index in range(inputs))
    return Call(parent.name, op, domain, {"": 21}, names, (f"{parent.name}:{op}",), attributes, parent.origins)


def _comparable(value: Any) -> Hashable:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)
