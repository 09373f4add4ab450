"""Running sums and products."""

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.reduce import fold_forms
from onnxscope.engine.gpu.tensors import Tensor, around
from onnxscope.engine.ops.common import axis_in


@kernel("CumSum", "CumProd")
def cumulative(k: Builder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = axis_in(k.ints(axis)[0], x.ndim)
    outer, length, inner = around(x.shape, along, along)
    result = k.new(x.shape, x.dtype)
    forms = fold_forms(k, "sum" if k.call.op == "CumSum" else "product", x.dtype)
    k.dispatch(
        "cumulative",
        {"x": x},
        {"y": result},
        {"length": length, "inner": inner, "exclusive": exclusive, "reverse": reverse},
        threads=outer * inner,
        workgroup=64,
        loop_iterations=length,
        start=forms["start"],
        combine=forms["combine"],
    )
    return result
