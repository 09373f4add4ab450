"""Plans a run in segments. A segment is the GPU work up to the next point where the host must step in.

That is a node on the CPU, or a shape that depends on a value still on the device. What follows may differ with the
shapes and values found there, so the segments of a program form a tree, and a plan is one path from its root.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnxscope.engine.backends.wgpu.captures import CaptureBuffers
from onnxscope.engine.backends.wgpu.guards import Guard, HostReads, OnDevice, passes
from onnxscope.engine.backends.wgpu.memory_plan import MemoryPlan, plan_memory
from onnxscope.engine.backends.wgpu.states import StateBuffers
from onnxscope.engine.gpu.batch import Batch, Region
from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.builder import Dispatch, NotOnGpu, Symbol
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.lowering import lower
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Call, Program, Value, map_tensors, tensors_in
from onnxscope.engine.records.backends import MemoryStrategy
from onnxscope.engine.records.profile import FallbackCause

# Rough sizes of the objects behind a dispatch (its parameters, bind group and description) and behind a tensor.
_BYTES_PER_DISPATCH = 8192
_BYTES_PER_TENSOR = 512


@dataclass(frozen=True)
class LoweredCall:
    """One node, with the tensors and the dispatches that it was lowered to."""

    call: Call
    operands: list[Symbol]
    results: list[Symbol]
    dispatches: list[Dispatch]


@dataclass(eq=False)
class Segment:
    """The GPU work between two points where the host steps in.

    The defaults describe the root, which stands before the first call and does nothing.
    """

    scope: dict[str, Symbol] = field(default_factory=dict)  # the values alive at its end, without the weights
    position: int = 0  # of the next call
    awaited: tuple[str, ...] = ()  # the values that the host hands to the next segment
    arrivals: list[Symbol] = field(default_factory=list)  # those that this one was handed
    signature: object = None  # their shapes and types
    guards: list[Guard] = field(default_factory=list)  # on the values that its planning read
    calls: list[LoweredCall] = field(default_factory=list)
    uploads: list[Storage] = field(default_factory=list)
    captures: dict[Storage, Buffer] = field(default_factory=dict)  # those that its dispatches read
    readbacks: list[Storage] = field(default_factory=list)
    batch: Batch | None = None
    cpu_reason: str | None = None  # why the next call runs on the host, if it does
    cpu_cause: FallbackCause | None = None
    finished: bool = False
    memory: MemoryPlan = field(default_factory=MemoryPlan)
    buffers: tuple[Buffer, ...] = ()
    own_bytes: int = 0  # the memory that it holds beyond its parent's, without the model's weights
    children: list["Segment"] = field(default_factory=list)

    @property
    def alive(self) -> list[Storage]:
        """The activations that later segments may still read."""
        return _variable_storages(list(self.scope.values()))

    def child_for(self, values: Sequence[Value], host: dict[Storage, Array]) -> "Segment | None":
        """The next segment, if one was planned for such values. They are then entered into `host`."""
        signature = _signature(list(values))
        for child in self.children:
            if child.signature != signature:
                continue
            contents = host | _pair_up(child.arrivals, values)
            if passes(child.guards, contents):
                host.update(contents)
                return child
        return None


class Planner:
    """Plans one program's segments on one device, as runs come to need them."""

    def __init__(
        self, program: Program, device: Device, strategy: MemoryStrategy, state_buffers: StateBuffers | None = None
    ) -> None:
        self._program = program
        self._device = device
        self._strategy = strategy
        self._weights = {name: Tensor.of(array, name) for name, array in program.constants.items()}
        self._capture_buffers = CaptureBuffers(device.buffers)
        self._state_buffers = state_buffers

    def symbol(self, name: str, scope: Mapping[str, Symbol]) -> Symbol:
        """The weight or the value of this name, or None for an input that is left out."""
        if name in self._weights:
            return self._weights[name]
        return scope[name] if name else None

    def plan(self, parent: Segment, values: Sequence[Value], host: dict[Storage, Array]) -> Segment:
        """The segment after `parent`, given the values that it awaits. They are entered into `host`."""
        named = list(zip(parent.awaited, values, strict=True))
        segment = Segment(arrivals=[symbol_like(value, name) for name, value in named], position=parent.position)
        segment.signature = _signature(segment.arrivals)
        segment.scope = parent.scope | dict(zip(parent.awaited, segment.arrivals, strict=True))
        for name in set(parent.awaited).intersection(self._program.captures):
            for index, tensor in enumerate(tensors_in(segment.scope[name])):
                tensor.storage.capture = (name, index)
        host.update(_pair_up(segment.arrivals, values))
        if parent.cpu_reason is not None:
            self._advance(segment)
        wanted = self._lower_calls(segment, host)
        segment.readbacks = [storage for storage in wanted if storage not in host]
        created_before = self._capture_buffers.created_bytes
        self._bind(segment, parent, host)
        # A capture's buffer counts for the first segment that needs it.
        new_capture_bytes = self._capture_buffers.created_bytes - created_before
        segment.own_bytes = self._own_bytes(segment, parent) + new_capture_bytes
        return segment

    def _advance(self, segment: Segment) -> None:
        """Moves past one call, and forgets the values that nothing reads after it."""
        for name in self._program.expiring[segment.position]:
            del segment.scope[name]
        segment.position += 1

    def _lower_calls(self, segment: Segment, host: dict[Storage, Array]) -> list[Storage]:
        """Goes as far as the GPU can, and returns what the host needs at that point."""
        while segment.position < len(self._program.calls):
            call = self._program.calls[segment.position]
            operands = [self.symbol(name, segment.scope) for name in call.inputs]
            reads = HostReads(call, operands, host)
            try:
                results, dispatches = lower(call, operands, self._device.capabilities, reads.read, derive=reads.derive)
            except OnDevice as missing:
                # The next segment lowers the call again, so nothing in this one rests on what it has read.
                return missing.storages
            except NotOnGpu as reason:
                segment.guards += reads.guards
                segment.cpu_reason = str(reason)
                segment.cpu_cause = reason.cause
                segment.awaited = call.outputs
                return _variable_storages([self.symbol(name, segment.scope) for name in call.reads])
            segment.guards += reads.guards
            for name, result in zip(call.outputs, results, strict=True):
                segment.scope[name] = result
                for tensor in tensors_in(result):
                    if tensor.storage.label in ("", call.name):
                        tensor.storage.label = name
            if dispatches:
                segment.calls.append(LoweredCall(call, operands, results, dispatches))
            self._advance(segment)
        segment.finished = True
        return _variable_storages([self.symbol(name, segment.scope) for name in self._program.outputs])

    def _bind(self, segment: Segment, parent: Segment, host: Mapping[Storage, Array]) -> None:
        """Gives the segment's activations their memory, and makes its batch."""
        dispatches = [dispatch for each in segment.calls for dispatch in each.dispatches]
        used = dict.fromkeys(storage for dispatch in dispatches for storage in dispatch.storages)
        on_device = dict(parent.memory.places)
        states = [storage for storage in (*used, *segment.readbacks) if storage.state is not None]
        from_host = [each for each in used if each in host and each not in on_device and each.state is None]
        segment.uploads = [storage for storage in from_host if storage.capture is None]
        captured = [storage for storage in from_host if storage.capture is not None]
        segment.captures = {storage: self._capture_buffers.buffer(storage) for storage in captured}
        alive = segment.alive
        plan = plan_memory(dispatches, segment.uploads, alive, parent.memory, self._strategy)
        added = (self._device.buffers.storage(size, "activation") for size in plan.buffer_sizes[len(parent.buffers) :])
        segment.buffers = (*parent.buffers, *added)
        regions = {storage: Region(segment.buffers[place.buffer], place.offset) for storage, place in plan.places}
        regions |= {storage: Region(buffer, 0) for storage, buffer in segment.captures.items()}
        if self._state_buffers is not None:
            regions |= {storage: Region(self._state_buffers.buffer(storage), 0) for storage in states}
        kept = set(alive)
        segment.memory = replace(
            plan, places=tuple((storage, place) for storage, place in plan.places if storage in kept)
        )
        if dispatches or segment.readbacks:
            segment.batch = Batch(self._device, dispatches, regions, segment.uploads, segment.readbacks)

    def _own_bytes(self, segment: Segment, parent: Segment) -> int:
        """Estimates the memory that dropping the segment would free, on the device and on the host."""
        dispatches = [dispatch for each in segment.calls for dispatch in each.dispatches]
        tensors = list(tensors_in([*segment.scope.values(), *segment.arrivals]))
        storages = {storage for dispatch in dispatches for storage in dispatch.storages}
        storages.update(tensor.storage for tensor in tensors)

        # Constants that planning computed, such as masks, lie on both sides. Packed weights keep their labels.
        constants = [each for each in storages if each.constant is not None and each.label not in self._weights]
        total = 2 * sum(storage.nbytes for storage in constants)
        total += sum(buffer.size for buffer in segment.buffers[len(parent.buffers) :])
        total += segment.batch.staging_bytes if segment.batch else 0
        return total + len(dispatches) * _BYTES_PER_DISPATCH + len(tensors) * _BYTES_PER_TENSOR


def symbol_like(value: Value, name: str) -> Symbol:
    """A symbol with the value's shapes and types, but without its content."""
    return map_tensors(value, lambda array: Tensor.new(array.shape, array.dtype, name))


def _variable_storages(symbols: list[Symbol]) -> list[Storage]:
    """The symbols' storages whose content only a run can supply."""
    storages = (tensor.storage for tensor in tensors_in(symbols))
    return list(dict.fromkeys(storage for storage in storages if storage.constant is None and storage.size))


def _signature(values: list[Value]) -> object:
    return map_tensors(values, lambda tensor: (tensor.shape, tensor.dtype))


def _pair_up(symbols: list[Symbol], values: Sequence[Value]) -> dict[Storage, Array]:
    return {tensor.storage: array for tensor, array in zip(tensors_in(symbols), tensors_in(list(values)), strict=True)}
