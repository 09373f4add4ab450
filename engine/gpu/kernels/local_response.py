"""LRN, which normalizes each element by its neighbours in the channels beside it."""

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.tensors import Tensor, around
from onnxscope.engine.ops.common import InvalidNodeError


@kernel("LRN")
def local_response_normalization(
    k: Builder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    k.require_float(x)
    if size < 1:
        raise InvalidNodeError("its size must be positive")
    if x.ndim < 2:
        raise InvalidNodeError("its input needs a channel axis")
    _, channels, pixels = around(x.shape, 1, 1)
    result = k.new(x.shape, x.dtype)
    window = {"channels": channels, "pixels": pixels, "before": (size - 1) // 2, "after": size // 2}
    k.dispatch(
        "local_response",
        {"x": x},
        {"y": result},
        {**window, "factor": alpha / size, "beta": float(beta), "bias": float(bias)},
        threads=x.size,
        loop_iterations=min(size, channels),
        variant="local response",
    )
    return result
