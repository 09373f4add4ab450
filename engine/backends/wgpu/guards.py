"""What a plan assumes of the values that the host saw while planning, and how a later run checks that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.gpu.builder import HostFunction, Symbol
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.node_errors import node_error_context
from onnxscope.engine.ops.program import Call


@dataclass(frozen=True)
class _SameContent:
    """The plan was made for this content, as for the shape of a Reshape."""

    storage: Storage
    content: bytes

    def holds(self, host: dict[Storage, Array]) -> bool:
        return host[self.storage].tobytes() == self.content


@dataclass(frozen=True)
class _Derived:
    """The host computes this tensor in each run, as it does the start of a Slice. The plan was made for its shape."""

    result: Tensor
    function: HostFunction
    sources: Sequence[Tensor]
    call: Call
    operands: Sequence[Symbol]

    def holds(self, host: dict[Storage, Array]) -> bool:
        with node_error_context(self.call, self.operands), np.errstate(all="ignore"):
            content = self.function(*_contents(self.sources, host))
        host[self.result.storage] = content
        return content.shape == self.result.shape and content.dtype == self.result.dtype


Guard = _SameContent | _Derived


def passes(guards: Iterable[Guard], host: dict[Storage, Array]) -> bool:
    """Whether the guards hold, in order. The tensors that they derive are entered into `host`."""
    return all(guard.holds(host) for guard in guards)


class OnDevice(Exception):
    """Planning needs values that have not been read back yet."""

    def __init__(self, storages: list[Storage]) -> None:
        self.storages = storages


class HostReads:
    """Serves the lowering of one call with values from the host, and collects a guard for each."""

    def __init__(self, call: Call, operands: Sequence[Symbol], host: dict[Storage, Array]) -> None:
        self.guards: list[Guard] = []
        self._call = call
        self._operands = operands
        self._host = host

    def read(self, tensor: Tensor) -> Array:
        (content,) = _contents([tensor], self._host)
        self.guards.append(_SameContent(tensor.storage, content.tobytes()))
        # A copy, because the plan may keep it while the caller reuses the array.
        return content.copy()

    def derive(self, function: HostFunction, sources: Sequence[Tensor]) -> Tensor:
        content = function(*_contents(sources, self._host))
        result = Tensor.new(content.shape, content.dtype, self._call.name)
        self._host[result.storage] = content
        self.guards.append(_Derived(result, function, sources, self._call, self._operands))
        return result


def _contents(tensors: Sequence[Tensor], host: Mapping[Storage, Array]) -> list[Array]:
    if missing := [tensor.storage for tensor in tensors if tensor.storage not in host]:
        raise OnDevice(list(dict.fromkeys(missing)))
    return [host[tensor.storage].reshape(tensor.shape) for tensor in tensors]
