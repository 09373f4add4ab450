"""Device memory for the tensors that stay there from one run to the next, such as a KV cache."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.gpu.batch import Batch, Region
from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes


@dataclass
class Counters:
    """What some sessions have done since they were opened."""

    plans: int = 0
    transfer_bytes: int = 0  # of inputs and results, in both directions


class StateBuffers:
    """One buffer for each state. A state of another size gets a new one, so its old plans must not run again."""

    def __init__(self, device: Device, counters: Counters) -> None:
        self._device = device
        self._counters = counters
        self._by_key: dict[str, Buffer] = {}

    def buffer(self, storage: Storage) -> Buffer:
        key = storage.state
        assert key is not None
        if key not in self._by_key or self._by_key[key].size != storage.nbytes:
            self._by_key[key] = self._device.buffers.storage(storage.nbytes, "activation")
        return self._by_key[key]

    def buffers(self) -> set[Buffer]:
        return set(self._by_key.values())

    def size(self, key: str) -> int:
        return self._by_key[key].size if key in self._by_key else 0

    def write(self, key: str, array: Array) -> None:
        with self._device.reporting():
            buffer = self.buffer(state_tensor(key, array.shape, array.dtype).storage)
            self._device.buffers.fill(buffer, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        self._counters.transfer_bytes += array.nbytes

    def read(self, key: str, shape: Sizes, dtype: DType) -> Array:
        storage = state_tensor(key, shape, dtype).storage
        # The latest run's trace is closed, and must not get these phases.
        self._device.watch = Stopwatch()
        with self._device.reporting():
            batch = Batch(self._device, [], {storage: Region(self.buffer(storage), 0)}, [], [storage])
            array = batch.run({}, "off").arrays[storage]
        self._counters.transfer_bytes += storage.nbytes
        return array.reshape(shape)

    def clear(self) -> None:
        self._by_key.clear()


@dataclass(frozen=True)
class States:
    """The states that a program captures, by name, and where they lie."""

    tensors: Mapping[str, Tensor]
    buffers: StateBuffers


def state_tensor(key: str, shape: Sizes, dtype: DType) -> Tensor:
    """A tensor that lies in the buffer of this key."""
    tensor = Tensor.new(shape, dtype, key)
    tensor.storage.state = key
    return tensor
