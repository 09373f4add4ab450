"""Makes the programs of a decoding step from a model's, for the inputs of one step.

Branches whose condition the host knows are inlined. What follows from the cache's length alone, such as a mask, goes
to the host's program. All else goes to the device's, in which no shape depends on that length.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.backends.decoding import DecoderGraph, State
from onnxscope.engine.backends.wgpu.decoding.attention_rules import apply_rules
from onnxscope.engine.backends.wgpu.decoding.cache_rules import CacheRules
from onnxscope.engine.backends.wgpu.decoding.host_program import HostProgram
from onnxscope.engine.backends.wgpu.decoding.last_position import last_logits
from onnxscope.engine.backends.wgpu.decoding.step_builder import Operand, StepBuilder, part_of
from onnxscope.engine.backends.wgpu.decoding.tied_weights import tie_embeddings
from onnxscope.engine.backends.wgpu.decoding.values import (
    Fixed,
    Growing,
    OnHost,
    Past,
    Present,
    StateMustLeave,
    StepValue,
    constant_array,
    known_array,
    resized,
)
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.kernels.kv_cache import DECODER_DOMAIN
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.interpreter import is_random
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind

# The key of the buffer that holds the latest logits.
LOGITS = "the last logits"
# Integers that do not follow the length are the host's work only while they are as few as sizes and flags are.
_MAX_HOST_INTEGERS = 16
# A matmul with more elements in an operand is the model's real work, and never the host's.
_MAX_HOST_MATMUL_ELEMENTS = 1024

Layouts = Mapping[str, tuple[Sizes, DType]]  # of the tensors that stay on the device, by key


@dataclass(frozen=True)
class Step:
    """The programs of a step. The device's returns the chosen token."""

    host: HostProgram
    device: Program
    states: Mapping[str, Tensor]  # what the device's program captures
    layouts: Layouts  # after the step
    first_length: int = 0  # of the caches after a first step


@dataclass(frozen=True)
class Specializer:
    """Makes the steps of one sequence's capacity. Its methods raise StateMustLeave."""

    graph: DecoderGraph
    capabilities: Capabilities
    capacity: int
    folded: Callable[[Program], Program]  # gives a graph with its constant calls computed and its QDQ groups fused

    def first_step(self, inputs: Mapping[str, Array]) -> Step:
        """Runs the program as it is, and copies the states into buffers that have room for the whole sequence."""
        program = self.graph.first_program or self.graph.program
        builder = StepBuilder(self.capabilities, 0, self.capacity)
        scope: dict[str, StepValue] = {name: builder.input(name, inputs[name], False) for name in program.inputs}
        outputs = _Walk(builder, self.folded).outputs(program, scope)
        stores = []
        lengths = set()
        for state in self.graph.states:
            value = builder.to_device(_plain(outputs[state.output], state))
            shape = value.symbol.shape
            if _grows(state):
                assert state.axis is not None
                axis = state.axis % len(shape)
                lengths.add(shape[axis])
                shape = resized(shape, axis, self.capacity)
            stores.append(_store(builder, value, builder.state(state.input, shape, value.symbol.dtype), early=True))
        if len(lengths) > 1 or not all(0 < length <= self.capacity for length in lengths):
            raise StateMustLeave("its caches do not all have one position for each token")
        return self._step(builder, self._logits(builder, outputs), stores, max(lengths, default=0))

    def later_step(self, inputs: Mapping[str, Array], step_inputs: Sequence[str], layouts: Layouts, past: int) -> Step:
        """Reads the states where they lie, and adds one position to each cache."""
        program = self.graph.program
        builder = StepBuilder(self.capabilities, past, self.capacity)
        scope: dict[str, StepValue] = {}
        for name in program.inputs:
            if name not in layouts:
                array = inputs[name]
                scope[name] = builder.input(name, array, name in step_inputs and past > 0 and past + 1 in array.shape)
        resident = {name: builder.state(name, *layouts[name]) for name in layouts if name != LOGITS}
        scope |= resident
        for state in filter(_grows, self.graph.states):
            assert state.axis is not None
            cache = resident[state.input]
            axis = state.axis % cache.symbol.ndim
            scope[state.input] = Past(cache, resized(cache.symbol.shape, axis, past), axis)
        outputs = _Walk(builder, self.folded).outputs(program, scope)
        # The logits come before the stores, because they may be computed from a state that a store replaces.
        logits = self._logits(builder, outputs)
        changing = (state for state in self.graph.states if not state.is_fixed)
        stores = [_updated(builder, state, resident[state.input], outputs[state.output]) for state in changing]
        return self._step(builder, logits, stores, 0)

    def _logits(self, builder: StepBuilder, outputs: Mapping[str, StepValue]) -> Fixed:
        """Stores the last position's logits, so that they can be read if they are asked for."""
        logits = outputs[self.graph.logits]
        if not isinstance(logits, Fixed) or not isinstance(logits.symbol, Tensor) or not logits.symbol.size:
            raise StateMustLeave("its logits are not computed on the device")
        last = last_logits(builder, logits, _named_after(builder, logits, "last logits"))
        return _store(builder, last, builder.state(LOGITS, last.symbol.shape, last.symbol.dtype))

    def _step(self, builder: StepBuilder, logits: Fixed, stores: Sequence[Fixed], length: int) -> Step:
        tie_embeddings(builder)
        choice = part_of(_named_after(builder, logits, "choose token"), "ArgMax", 1, axis=1)
        (token,) = builder.on_device(choice, [logits])
        layouts = {str(each.storage.state): (each.shape, each.dtype) for each in builder.states.values()}
        return Step(*builder.programs(token, stores), builder.states, layouts, length)


class _Walk:
    """Decides where each call of a graph runs."""

    def __init__(self, builder: StepBuilder, folded: Callable[[Program], Program]) -> None:
        self._builder = builder
        self._rules = CacheRules(builder)
        self._folded = folded

    def outputs(self, program: Program, given: Mapping[str, StepValue]) -> dict[str, StepValue]:
        folded = self._folded(program)
        scope = {**given, **{name: self._builder.constant(array, name) for name, array in folded.constants.items()}}
        for call in folded.calls:
            results = (
                self._branch(call, scope) if call.bodies else self._place(call, [scope.get(x) for x in call.inputs])
            )
            scope.update((name, result) for name, result in zip(call.outputs, results, strict=False) if name)
        return {name: scope[name] for name in folded.outputs}

    def _branch(self, call: Call, scope: Mapping[str, StepValue]) -> Sequence[StepValue]:
        condition = scope[call.inputs[0]] if call.op == "If" else None
        array = known_array(condition)
        if array is None or not isinstance(condition, Fixed | OnHost):
            raise StateMustLeave(f"the host must steer {call.describe()} in the middle of a step")
        is_taken = bool(array.item())
        self._builder.assume(condition, "condition", lambda now, _: bool(now.item()) == is_taken)
        body = call.attributes["then_branch" if is_taken else "else_branch"]
        outputs = self.outputs(body, {name: scope[name] for name in body.captures})
        return [outputs[name] for name in body.outputs]

    def _place(self, call: Call, operands: Sequence[StepValue | None]) -> Sequence[StepValue]:
        plain = [each for each in operands if not isinstance(each, Growing)]
        if len(plain) < len(operands):
            return apply_rules(self._rules, call, operands)
        is_growing = call.op == "GroupQueryAttention" and not call.attributes.get("sliding_window_cache")
        if is_growing and any(self._is_state(each) for each in plain[3:5]):
            raise StateMustLeave(f"the cache of {call.describe()} is not declared to grow")
        if self._suits_host(call, plain):
            return self._builder.on_host(call, plain)
        return self._builder.on_device(call, plain)

    def _is_state(self, value: Operand) -> bool:
        return isinstance(value, Fixed) and isinstance(value.symbol, Tensor) and value.symbol.storage.state is not None

    def _suits_host(self, call: Call, operands: Sequence[Operand]) -> bool:
        """Whether the call is arithmetic on sizes, positions or masks. Either place would give the same results."""
        on_host = [each for each in operands if isinstance(each, OnHost)]
        arrays = [known_array(each) for each in operands if each is not None]
        sizes = [array.size for array in arrays if array is not None]
        if not on_host or len(sizes) < len(arrays) or is_random(call) or call.operator.kind is Kind.SEQUENCE:
            return False
        if any(each.follows_length for each in on_host):
            return call.operator.kind is not Kind.MATMUL or max(sizes) <= _MAX_HOST_MATMUL_ELEMENTS
        if call.operator.kind is Kind.SHAPE or max(sizes) > _MAX_HOST_INTEGERS:
            return False
        results = self._builder.evaluate(call, operands)
        return all(_is_few_integers(each) for each in results)


def _is_few_integers(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biu" and value.size <= _MAX_HOST_INTEGERS


def _grows(state: State) -> bool:
    return state.axis is not None and not state.is_fixed


def _plain(value: StepValue, state: State) -> Fixed | OnHost:
    if isinstance(value, Growing):
        raise StateMustLeave(f"the state '{state.output}' grows, though it is not declared to")
    return value


def _updated(builder: StepBuilder, state: State, resident: Fixed, output: StepValue) -> Fixed:
    """The write that leaves a state's output in its buffer."""
    storage = resident.symbol.storage
    if _grows(state):
        if isinstance(output, Present) and output.cache.symbol.storage is storage and _is_as_stored(output, state):
            return output.cache
        raise StateMustLeave(f"'{state.output}' is not '{state.input}' with one more position")
    value = builder.to_device(_plain(output, state))
    if (value.symbol.shape, value.symbol.dtype) != (resident.symbol.shape, resident.symbol.dtype):
        raise StateMustLeave(f"the state '{state.input}' changes its shape")
    if value.symbol.storage is storage:
        return value
    if value.symbol.storage.state is not None:
        raise StateMustLeave(f"the state '{state.input}' takes the place of another")
    return _store(builder, value, resident)


def _is_as_stored(present: Present, state: State) -> bool:
    stored = present.cache.symbol.shape
    assert state.axis is not None
    axis = state.axis % len(stored)
    is_in_order = np.array_equal(present.elements.ravel(), np.arange(present.elements.size))
    same_axes = present.axis == axis and present.elements.shape == resized(stored, axis, 1)
    return is_in_order and same_axes and present.factor == 1


def _store(builder: StepBuilder, value: Fixed, state: Fixed, early: bool = False) -> Fixed:
    """Copies a value into a state. An `early` copy directly follows the value, whose memory is then free sooner."""
    parent = _named_after(builder, value, f"store {state.symbol.storage.state}")
    (stored,) = builder.on_device(part_of(parent, "StoreState", 2, DECODER_DOMAIN), [value, state], must_stay=True)
    if early and constant_array(value) is None:
        places = (index + 1 for index, call in enumerate(builder.calls) if value.name in call.outputs)
        builder.calls.insert(next(places, 0), builder.calls.pop())
    return stored


def _named_after(builder: StepBuilder, value: Fixed, name: str) -> Call:
    """A parent for calls of the decoder's own, which count for the nodes that made the value."""
    origins = next((call.origins for call in reversed(builder.calls) if value.name in call.outputs), ())
    return Call(name, "", "", {}, (), (), {}, origins)
