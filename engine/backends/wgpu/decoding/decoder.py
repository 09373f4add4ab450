"""The wgpu backend's decoder. It has one plan for the prompt, and one for all the steps after it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from onnxscope.engine.backends.base import Fallbacks
from onnxscope.engine.backends.decoding import Decoder, DecoderGraph, DecoderUsage, HostDecoder, Prediction
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.decoding.specializer import LOGITS, Layouts, Specializer, Step
from onnxscope.engine.backends.wgpu.decoding.values import StateMustLeave, resized
from onnxscope.engine.backends.wgpu.qdq import runnable
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.backends.wgpu.states import Counters, StateBuffers, States
from onnxscope.engine.backends.wgpu.usage import bytes_by_kind
from onnxscope.engine.gpu.device import Device, OutOfMemoryError
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import round_up
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import MemoryStrategy
from onnxscope.engine.records.errors import DeviceError, InternalError, UsageError

# Caches have room for a multiple of this many positions, so that rows of scores are whole vectors.
_CAPACITY_STEP = 16


@dataclass(frozen=True)
class _Planned:
    """A step, with the session that runs it and the layouts of the states that it was made for."""

    step: Step
    session: WgpuSession
    found_layouts: Layouts | None


class WgpuDecoder(Decoder):
    """Keeps the state in buffers of its own. Where a graph does not allow that, it goes on through the host."""

    def __init__(self, graph: DecoderGraph, device: Device, fallback: bool, memory: MemoryStrategy) -> None:
        self._graph = graph
        self._growing_axes = {state.input: state.axis for state in graph.states if not state.is_fixed}
        self._device = device
        self._fallback = fallback
        self._memory = memory
        # One folding for all steps, so that their plans share the weights.
        self._folded = cache(runnable)
        self._counters = Counters()
        self._buffers = StateBuffers(device, self._counters)
        self._first: _Planned | None = None
        self._later: _Planned | None = None
        self._through_host: HostDecoder | None = None
        self._host_sessions: list[WgpuSession] = []  # which that decoder runs
        self._notes: dict[str, None] = {}
        self._fallbacks: Fallbacks = {}
        self._peak_bytes = 0
        self._max_length = 0
        self._capacity = 0
        self._kept: Mapping[str, Array] = {}
        self._layouts: Layouts | None = None  # None before a sequence's first step
        self._length = 0

    def start(self, inputs: Mapping[str, Array], max_length: int) -> None:
        capacity = round_up(max_length, _CAPACITY_STEP)
        if capacity != self._capacity:
            self._first = None
        self._max_length = max_length
        self._capacity = capacity
        self._kept = dict(inputs)
        self._layouts = None
        self._length = 0
        if self._through_host is not None:
            self._through_host.start(inputs, max_length)

    def step(self, inputs: Mapping[str, Array], trace: Trace | None = None, wants_logits: bool = False) -> Prediction:
        with _explaining_lack_of_memory(self._max_length):
            if self._through_host is None:
                try:
                    return self._step_on_device(inputs, trace, wants_logits)
                except StateMustLeave as reason:
                    self._through_host = self._leave_device(reason)
            prediction = self._through_host.step(inputs, trace, wants_logits)
        self._finish_step(self._through_host.fallbacks)
        return prediction

    @property
    def usage(self) -> DecoderUsage:
        if self._through_host is None:
            states = self._graph.states if self._layouts else ()
            used = sum(math.prod(self._used_shape(each.input)) * self._itemsize(each.input) for each in states)
            reserved = sum(self._buffers.size(each.input) for each in states)
        else:
            used = self._through_host.usage.cache_bytes
            reserved = used
        return DecoderUsage(
            cache_bytes=used,
            reserved_cache_bytes=reserved,
            plans_created=self._counters.plans,
            transfer_bytes=self._counters.transfer_bytes,
            device_bytes=self._device_bytes(),
            peak_bytes=self._peak_bytes,
        )

    @property
    def fallbacks(self) -> Fallbacks:
        return self._fallbacks

    @property
    def notes(self) -> Sequence[str]:
        return tuple(self._notes)

    def _step_on_device(self, inputs: Mapping[str, Array], trace: Trace | None, wants_logits: bool) -> Prediction:
        watch = trace.watch if trace else Stopwatch()
        watch.restart("host")
        is_first = self._layouts is None
        if self._length >= self._capacity:
            raise UsageError(f"The sequence is longer than the {self._capacity:,} positions that it was started for.")
        feeds = {**self._kept, **inputs}
        planned = self._first if is_first else self._later
        arguments = None if planned is None else planned.step.host.run(feeds, self._length)
        if planned is None or arguments is None:
            watch.enter("plan")
            planned = self._plan(feeds, list(inputs))
            arguments = planned.step.host.run(feeds, self._length)
            assert arguments is not None
            watch.enter("host")
        (token,) = planned.session.run_step(arguments, self._length + 1, trace)
        if is_first:
            self._first = planned
            self._length = planned.step.first_length or self._prompt_length(inputs)
            self._layouts = {**planned.step.layouts, **self._keep_large_inputs()}
            if self._later is not None and self._later.found_layouts != self._layouts:
                self._later = None  # It is bound to buffers that have been replaced.
        else:
            self._later = planned
            if self._length:  # A model without states has no length.
                self._length += 1
        self._finish_step(planned.session.fallbacks)
        logits = self._buffers.read(LOGITS, *planned.step.layouts[LOGITS])[0] if wants_logits else None
        return Prediction(int(token.item()), logits)

    def _plan(self, feeds: Mapping[str, Array], step_inputs: Sequence[str]) -> _Planned:
        specializer = Specializer(self._graph, self._device.capabilities, self._capacity, self._folded)
        if self._layouts is None:
            step = specializer.first_step(feeds)
        else:
            step = specializer.later_step(feeds, step_inputs, self._layouts, self._length)
            if self._later is not None:
                self._notes["A branch or a shape changed during decoding, so the model was planned again."] = None
        states = States(step.states, self._buffers)
        session = WgpuSession(step.device, self._device, self._fallback, self._memory, self._counters, states)
        return _Planned(step, session, self._layouts)

    def _prompt_length(self, inputs: Mapping[str, Array]) -> int:
        """The length where no cache tells it, because all states are windows or recurrent. The mask still grows."""
        lengths = [array.shape[-1] for array in inputs.values() if array.ndim > 1]
        return max(lengths, default=0) if self._graph.states else 0

    def _keep_large_inputs(self) -> Layouts:
        """Uploads the floats that later steps read but do not change, such as an encoder's output."""
        states = {state.input for state in self._graph.states}
        layouts = {}
        for name in self._graph.program.inputs:
            array = self._kept.get(name)
            if array is not None and name not in states and array.dtype.kind == "f":
                self._buffers.write(name, array)
                layouts[name] = array.shape, array.dtype
        return layouts

    def _leave_device(self, reason: StateMustLeave) -> HostDecoder:
        """A decoder that goes on from where this one is."""

        def open_session(program: Program) -> WgpuSession:
            session = WgpuSession(self._folded(program), self._device, self._fallback, self._memory, self._counters)
            self._host_sessions.append(session)
            return session

        note = f"The state passes through the host, and each length has a plan of its own, because {reason}."
        self._notes[note] = None
        decoder = HostDecoder(self._graph, open_session)
        if self._layouts is None:
            decoder.start(self._kept, self._capacity)
        else:
            states = {}
            for name in (state.input for state in self._graph.states):
                stored = self._buffers.read(name, *self._layouts[name])
                states[name] = stored[tuple(map(slice, self._used_shape(name)))].copy()
            decoder.resume({**self._kept, **states})
        self._first = None
        self._later = None
        self._buffers.clear()
        return decoder

    def _used_shape(self, name: str) -> tuple[int, ...]:
        """A state's shape at the present length."""
        assert self._layouts is not None
        shape, _ = self._layouts[name]
        axis = self._growing_axes.get(name)
        return shape if axis is None else resized(shape, axis % len(shape), self._length)

    def _itemsize(self, name: str) -> int:
        assert self._layouts is not None
        return self._layouts[name][1].itemsize

    def _device_bytes(self) -> int:
        """The size of its own buffers. An encoder, or a model that it is compared with, may share the device."""
        sessions = [planned.session for planned in (self._first, self._later) if planned is not None]
        held = self._buffers.buffers()
        dispatches = 0
        for session in (*sessions, *self._host_sessions):
            held |= session.buffers()
            dispatches += sum(len(each.dispatches) for each in session.lowered_calls())
        return bytes_by_kind(held, dispatches).total()

    def _finish_step(self, fallbacks: Fallbacks) -> None:
        self._fallbacks = fallbacks
        self._peak_bytes = max(self._peak_bytes, self._device_bytes())


@contextmanager
def _explaining_lack_of_memory(length: int) -> Iterator[None]:
    """Says what a user can change. No API tells how much memory a card has, so only trying shows it."""
    try:
        yield
    except InternalError:
        raise
    except DeviceError as error:
        if not error.is_over_limit and not isinstance(error, OutOfMemoryError):
            raise
        refusal = DeviceError(
            f"The model and a context of {length:,} tokens do not fit in the device's memory. "
            f"Shorten the prompt, or ask for fewer tokens. {error}"
        )
        refusal.is_over_limit = error.is_over_limit
        raise refusal from error
