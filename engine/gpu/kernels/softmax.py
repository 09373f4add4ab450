"""Softmax and LogSoftmax."""

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.rows import dispatch_rows
from onnxscope.engine.gpu.tensors import Tensor, around
from onnxscope.engine.ops.common import axis_in


def _softmax(k: Builder, x: Tensor, first: int, last: int) -> Tensor:
    """Takes the softmax over the axes from `first` to `last` together."""
    k.require_float(x)
    result = k.new(x.shape, x.dtype)
    layout = around(x.shape, axis_in(first, x.ndim), axis_in(last, x.ndim))
    dispatch_rows(k, "softmax", {"x": x}, {"y": result}, layout, {}, sweeps=3, logarithm=k.call.op == "LogSoftmax")
    return result


@kernel("Softmax", "LogSoftmax", since=13)
def softmax(k: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    return _softmax(k, x, axis, axis)


@kernel("Softmax", "LogSoftmax")
def softmax_1(k: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    return _softmax(k, x, axis, -1)
