"""What follows a product: bias, residual and activation. It runs in the product's own dispatch where it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.activations import activation_expression
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.fused import activation_attributes


@dataclass(frozen=True)
class Epilogue:
    total: str = "sum"  # WGSL over `sum` and the operands
    activation: str = ""
    operands: Mapping[str, Tensor] = field(default_factory=dict)  # each broadcasts against the output
    parameters: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def fused(
        bias: Tensor | None, residual: Tensor | None, slope: Tensor | None, activation: str, values: Sequence[float]
    ) -> "Epilogue":
        given = {"bias": bias, "residual": residual, "slope": slope}
        operands = {name: tensor for name, tensor in given.items() if tensor is not None}
        total = " + ".join(["sum", *(name for name in operands if name != "slope")])
        return Epilogue(total, activation, operands, activation_attributes(activation, values) if activation else {})

    def activated(self, value: str) -> str:
        return activation_expression(self.activation, value) if self.activation else value

    def settings(self, shape: Sizes, column_axis: int) -> dict[str, Any]:
        """For `epilogue.wgsl`."""
        extras = tuple((name, _access(tensor, shape, column_axis)) for name, tensor in self.operands.items())
        return {"extras": extras, "total": self.total, "activation": self.activated("total")}

    def apply(self, k: Builder, sums: Tensor, dtype: DType) -> Tensor:
        """As a dispatch of its own."""
        if self == Epilogue() and sums.dtype == dtype:
            return sums
        operands = {"sum": sums, **self.operands}
        return map_elements(k, self.activated(f"({self.total})"), dtype, operands, **self.parameters)


def _access(tensor: Tensor, shape: Sizes, column_axis: int) -> str | None:
    aligned = (*[1] * (len(shape) - tensor.ndim), *tensor.shape)
    column = tuple(size if axis == column_axis else 1 for axis, size in enumerate(shape))
    return {shape: "dense", (1,) * len(shape): "scalar", column: "column"}.get(aligned)


def with_epilogue(
    k: Builder, epilogue: Epilogue, shape: Sizes, column_axis: int, dtype: DType, product: Callable[[Epilogue], Tensor]
) -> Tensor:
    """Runs `product` with the epilogue built in, unless an operand broadcasts in a way that `finish` cannot read."""
    operands = dict(epilogue.operands)
    # The product itself binds up to four tensors.
    if len(operands) + 4 > k.capabilities.storage_bindings:
        return epilogue.apply(k, product(Epilogue()), dtype)
    for name, tensor in operands.items():
        if np.broadcast_shapes(tensor.shape, shape) != shape:
            return epilogue.apply(k, product(Epilogue()), dtype)
        if _access(tensor, shape, column_axis) is None:
            if tensor.constant is None:
                return epilogue.apply(k, product(Epilogue()), dtype)
            operands[name] = Tensor.of(np.broadcast_to(tensor.constant, shape), tensor.storage.label)
    return product(Epilogue(epilogue.total, epilogue.activation, operands, epilogue.parameters))
