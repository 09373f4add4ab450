"""TensorScatter, in one pass over the cache. The plan does not depend on where the new tokens go."""

from onnxscope.engine.gpu.builder import Builder, kernel, same_type
from onnxscope.engine.gpu.tensors import Tensor, around
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.tensor_scatter import checked_axis


@kernel("TensorScatter", since=24)
def tensor_scatter(
    k: Builder, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = checked_axis(cache.shape, update.shape, axis, mode)
    batch = cache.shape[0]
    if starts is not None and (starts.size != batch or starts.dtype.kind != "i"):
        raise InvalidNodeError("it needs one integer index for each sequence")
    if not update.size:
        return cache
    outer, capacity, inner = around(cache.shape, axis, axis)
    result = k.new(cache.shape, same_type(cache, update))
    k.dispatch(
        "tensor_scatter",
        {"cache": cache, "update": update, "starts": starts},
        {"y": result},
        {"size": (batch, outer // batch, capacity, inner), "length": update.shape[axis]},
        threads=result.size,
        checks_indices=starts is not None,
        variant="scatter into a cache",
        is_circular=mode == "circular",
    )
    return result
