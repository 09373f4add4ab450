"""Device memory for the tensors that a subgraph captures. All the subgraph's plans share one copy of each."""

from collections.abc import Hashable, Mapping
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from onnxscope.engine.gpu.buffers import Buffer, Buffers
from onnxscope.engine.gpu.tensors import Storage
from onnxscope.engine.graph.values import Array


class CaptureBuffers:
    """One buffer for each captured tensor and size, which lives while any plan binds it."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._by_key: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()
        self.created_bytes = 0

    def buffer(self, storage: Storage) -> Buffer:
        key = (storage.capture, storage.nbytes)
        buffer = self._by_key.get(key)
        if buffer is None:
            buffer = self._buffers.storage(storage.nbytes, "activation")
            self._by_key[key] = buffer
            self.created_bytes += buffer.size
        return buffer


class CaptureUploads:
    """Remembers what each capture's buffer holds during one run, so that a loop uploads it once.

    It must not outlive the run, because the caller may change an array between two runs.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._contents: WeakKeyDictionary[Buffer, Array] = WeakKeyDictionary()

    def refresh(self, captures: Mapping[Storage, Buffer], host: Mapping[Storage, Array]) -> list[Storage]:
        """Uploads the captures whose buffers hold something else, and returns them."""
        stale = [storage for storage, buffer in captures.items() if self._contents.get(buffer) is not host[storage]]
        for storage in stale:
            content = np.ascontiguousarray(host[storage], storage.dtype)
            self._buffers.fill(captures[storage], content.reshape(-1).view(np.uint8))
            self._contents[captures[storage]] = host[storage]
        return stale
