"""What a cost estimate can know without a run: the values of small tensors, and the shapes of nodes on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from onnxscope.engine.backends.wgpu.planner import symbol_like
from onnxscope.engine.gpu.builder import Symbol
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.context import Operand, composed_call
from onnxscope.engine.ops.interpreter import Interpreter, implementation_of, is_random
from onnxscope.engine.ops.node_errors import node_error_context
from onnxscope.engine.ops.program import Call, Value, map_tensors, tensors_in
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.ops.result_types import result_types
from onnxscope.engine.records.errors import suppress_expected_errors

MAX_ELEMENTS_COMPUTED = 2**16


class UnknownValueError(Exception):
    """Only a run can tell this value."""


class KnownValues:
    """The contents of the inputs, and of the small tensors that follow from them, such as an If's condition."""

    def __init__(self) -> None:
        self._contents: WeakKeyDictionary[Storage, Array] = WeakKeyDictionary()

    def variable(self, value: Value, name: str = "") -> Symbol:
        """A symbol that is no constant to a kernel, but whose content can be read."""
        symbol = symbol_like(value, name)
        for tensor, array in zip(tensors_in(symbol), tensors_in(value), strict=True):
            self._contents[tensor.storage] = array
        return symbol

    def passed_on(self, symbol: Symbol) -> Symbol:
        """The symbol as it arrives in a subgraph, or leaves one. There, a run does not treat it as a constant."""
        return map_tensors(symbol, lambda each: each if each.constant is None else self.variable(each.constant))

    def content(self, tensor: Tensor) -> Array | None:
        if tensor.constant is not None:
            return tensor.constant
        stored = self._contents.get(tensor.storage)
        return None if stored is None else stored.reshape(tensor.shape)

    def read(self, tensor: Tensor) -> Array:
        content = self.content(tensor)
        if content is None:
            raise UnknownValueError
        return content

    def with_contents(self, operands: Sequence[Symbol]) -> list[Any]:
        """The operands, with an array in place of each tensor whose content is known."""

        def array_or_tensor(tensor: Tensor) -> Array | Tensor:
            content = self.content(tensor)
            return tensor if content is None else content

        return [map_tensors(operand, array_or_tensor) for operand in operands]

    def compute_if_small(self, call: Call, operands: Sequence[Symbol], results: Sequence[Symbol]) -> None:
        """Learns the results' contents, if the operands' are known and the work is slight."""
        inputs = list(tensors_in(list(operands)))
        outputs = [each for each in tensors_in(list(results)) if self.content(each) is None]
        if not outputs or is_random(call) or implementation_of(call) != "numpy":
            return
        if any(each.size > MAX_ELEMENTS_COMPUTED for each in (*inputs, *outputs)):
            return
        if any(self.content(each) is None for each in inputs):
            return
        with suppress_expected_errors():
            values = Interpreter().evaluate(call, dict(zip(call.inputs, self.with_contents(operands), strict=True)))
            for result, value in zip(results, values, strict=True):
                if isinstance(result, Tensor) and isinstance(value, np.ndarray) and value.shape == result.shape:
                    self._contents[result.storage] = value

    def results_of(self, call: Call, operands: Sequence[Symbol]) -> list[Symbol] | None:
        """The results of a call that has no GPU kernel to tell their shapes, or None if they stay unknown."""
        entry = OPERATORS.find(call)
        with node_error_context(call, operands):
            if entry is None or not entry.composite or entry.unknown_attribute(call):
                types = result_types(call, self.with_contents(operands))
                return None if types is None else [each and Tensor.new(*each) for each in types]
            try:
                returned = entry.function(*operands, context=_ShapeComposer(call, self), **call.attributes)
            except UnknownValueError:
                return None
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) < len(call.outputs):
            return None
        return [symbol_like(result, "") for result in results[: len(call.outputs)]]


@dataclass(frozen=True)
class _ShapeComposer:
    """The `Composer` that follows a composite operator on shapes alone."""

    call: Call
    values: KnownValues

    @property
    def output_count(self) -> int:
        return len(self.call.outputs)

    def wants_output(self, index: int) -> bool:
        return any(self.call.outputs[index : index + 1])

    def apply(self, op: str, *operands: Operand, **attributes: Any) -> Operand:
        given = {name: value for name, value in attributes.items() if value is not None}
        call = composed_call(op, len(operands), given, self.call)
        symbols = [Tensor.of(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x for x in operands]
        results = self.values.results_of(call, symbols)
        if results is None:
            raise UnknownValueError
        self.values.compute_if_small(call, symbols, results)
        return results[0]
