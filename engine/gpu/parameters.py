"""Uniform storage for kernel parameters. It grows by adding blocks, so existing bind groups stay valid."""

from collections.abc import Iterable

from onnxscope.engine.gpu.buffers import Buffer, Buffers
from onnxscope.engine.gpu.builder import PARAMETER_BYTES
from onnxscope.engine.records.profile import Growth

ParameterSlot = tuple[Buffer, int]

_FIRST_CAPACITY = 64


def parameter_storage_bytes(dispatches: int) -> int:
    """The size that a new store grows to for this many dispatches."""
    if not dispatches:
        return 0
    power_of_two = 1 << (dispatches - 1).bit_length()
    return max(power_of_two, _FIRST_CAPACITY) * PARAMETER_BYTES


class ParameterStore:
    """Hands out one slot of a uniform buffer for each dispatch, and takes released ones back."""

    def __init__(self, buffers: Buffers, growths: list[Growth]) -> None:
        self._buffers = buffers
        self._growths = growths
        self._free: list[ParameterSlot] = []
        self.capacity = 0

    def store(self, parameters: bytes) -> ParameterSlot:
        if not self._free:
            self._grow()
        buffer, offset = self._free.pop()
        self._buffers.write(buffer, parameters, offset)
        return buffer, offset

    def release(self, slots: Iterable[ParameterSlot]) -> None:
        self._free.extend(slots)

    def _grow(self) -> None:
        """Doubles the capacity."""
        added = max(self.capacity, _FIRST_CAPACITY)
        block = self._buffers.uniform(added * PARAMETER_BYTES)
        self._free.extend((block, index * PARAMETER_BYTES) for index in reversed(range(added)))
        self._growths.append(Growth("parameters", self.capacity, self.capacity + added))
        self.capacity += added
