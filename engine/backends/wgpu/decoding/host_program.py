"""The host's part of a decoding step: it computes sizes and masks, and checks that the device's part still holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.backends.wgpu.guards import Guard, passes
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Call

# The name of the cache's length before the step.
PAST_LENGTH = "the cache's length"


@dataclass(frozen=True)
class Assumption:
    """Something that must be true of one of the host's values."""

    name: str
    holds: Callable[[Array, int], bool]  # takes the value, and the number of keys with this step's


@dataclass(frozen=True)
class Argument:
    """A value that the host hands to the device."""

    source: str
    tensor: Tensor
    is_per_key: bool  # its last axis is as long as the cache, and is padded to the capacity

    def fitted(self, array: Array, keys: int) -> Array | None:
        """The array as the device takes it, or None if it has another shape than was planned for."""
        shape = self.tensor.shape
        expected = (*shape[:-1], keys) if self.is_per_key else shape
        if array.shape != expected or array.dtype != self.tensor.dtype:
            return None
        if not self.is_per_key:
            return array
        padded = np.zeros(shape, array.dtype)
        padded[..., :keys] = array
        return padded


@dataclass(frozen=True)
class HostProgram:
    """Computes the arguments of a step's program from the step's inputs."""

    input_types: Mapping[str, tuple[Sizes, DType]]  # of the inputs that do not grow
    constants: Mapping[str, Array]
    calls: Sequence[Call]
    assumptions: Sequence[Assumption]
    arguments: Sequence[Argument]
    guards: Sequence[Guard]  # on the arguments' values that decided a shape

    def run(self, inputs: Mapping[str, Array], past_length: int) -> list[Array] | None:
        """The arguments, or None if the step needs another program."""
        if any((inputs[name].shape, inputs[name].dtype) != kind for name, kind in self.input_types.items()):
            return None
        scope = {**inputs, **self.constants, PAST_LENGTH: np.array(past_length, np.int64)}
        keys = past_length + 1
        interpreter = Interpreter()
        pending = self._by_name()
        # An assumption is checked as early as can be, since later calls may belong to a branch that is not taken now.
        for call in (None, *self.calls):
            if call is not None:
                scope.update(zip(call.outputs, interpreter.evaluate(call, scope), strict=True))
            for name in pending.keys() & (scope if call is None else call.outputs):
                if not all(each.holds(scope[name], keys) for each in pending[name]):
                    return None
        contents: dict[Storage, Array] = {}
        for argument in self.arguments:
            fitted = argument.fitted(scope[argument.source], keys)
            if fitted is None:
                return None
            contents[argument.tensor.storage] = fitted
        arrays = list(contents.values())
        return arrays if passes(self.guards, contents) else None

    def _by_name(self) -> dict[str, list[Assumption]]:
        by_name: dict[str, list[Assumption]] = {}
        for assumption in self.assumptions:
            by_name.setdefault(assumption.name, []).append(assumption)
        return by_name
