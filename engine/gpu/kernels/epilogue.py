"""The epilogue of a GEMM or a convolution: bias, residual and activation. It runs in their dispatch where it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.activations import activation_expression
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.fused.epilogue import activation_attributes

# The tensors that a GEMM or a convolution binds for itself.
_MAX_OWN_BINDINGS = 4


@dataclass(frozen=True)
class Epilogue:
    """What turns a kernel's sums into its output. The default leaves them as they are."""

    total: str = "sum"  # WGSL over `sum` and the operands
    activation: str = ""
    operands: Mapping[str, Tensor] = field(default_factory=dict)  # each broadcasts against the output
    parameters: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def fused(
        bias: Tensor | None, residual: Tensor | None, slope: Tensor | None, activation: str, values: Sequence[float]
    ) -> "Epilogue":
        """The epilogue of a fused node. `values` are its activation's parameters."""
        given = {"bias": bias, "residual": residual, "slope": slope}
        operands = {name: tensor for name, tensor in given.items() if tensor is not None}
        total = " + ".join(["sum", *(name for name in operands if name != "slope")])
        parameters = activation_attributes(activation, values) if activation else {}
        return Epilogue(total, activation, operands, parameters)

    def activated(self, value: str) -> str:
        """The WGSL expression for the activation of `value`."""
        return activation_expression(self.activation, value) if self.activation else value

    def settings(self, shape: Sizes, column_axis: int) -> dict[str, Any]:
        """The template variables that `epilogue.wgsl` reads."""
        extras = tuple((name, _access(tensor, shape, column_axis)) for name, tensor in self.operands.items())
        return {"extras": extras, "total": self.total, "activation": self.activated("total")}

    def apply(self, k: Builder, sums: Tensor, dtype: DType) -> Tensor:
        """Runs the epilogue as a dispatch of its own."""
        if self == Epilogue() and sums.dtype == dtype:
            return sums
        operands = {"sum": sums, **self.operands}
        return map_elements(k, self.activated(f"({self.total})"), dtype, operands, **self.parameters)


def _access(tensor: Tensor, shape: Sizes, column_axis: int) -> str | None:
    """How `epilogue.wgsl` reads an operand for an output of this shape. None if it cannot."""
    aligned = (*[1] * (len(shape) - tensor.ndim), *tensor.shape)
    column = tuple(size if axis == column_axis else 1 for axis, size in enumerate(shape))
    return {shape: "dense", (1,) * len(shape): "scalar", column: "column"}.get(aligned)


def with_epilogue(
    k: Builder, epilogue: Epilogue, shape: Sizes, column_axis: int, dtype: DType, run: Callable[[Epilogue], Tensor]
) -> Tensor:
    """Calls `run` with the epilogue built in where that is possible, and else applies the epilogue afterwards."""
    built_in = _built_in(k, epilogue, shape, column_axis)
    if built_in is None:
        return epilogue.apply(k, run(Epilogue()), dtype)
    return run(built_in)


def _built_in(k: Builder, epilogue: Epilogue, shape: Sizes, column_axis: int) -> Epilogue | None:
    """The epilogue with operands that `epilogue.wgsl` can read. None if there are too many, or one broadcasts oddly."""
    if len(epilogue.operands) + _MAX_OWN_BINDINGS > k.capabilities.storage_bindings:
        return None
    operands = dict(epilogue.operands)
    for name, tensor in epilogue.operands.items():
        if np.broadcast_shapes(tensor.shape, shape) != shape:
            return None
        if _access(tensor, shape, column_axis) is None:
            if tensor.constant is None:
                return None
            operands[name] = Tensor.of(np.broadcast_to(tensor.constant, shape), tensor.storage.label)
    return replace(epilogue, operands=operands)
