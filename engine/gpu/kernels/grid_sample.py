"""GridSample in every mode, with a thread for each element of the result."""

import math

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.records.profile import FallbackCause

# The pixels that each mode reads along one axis.
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


@kernel("GridSample")
def grid_sample(
    k: Builder, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    k.require_float(x, grid)
    # Before opset 20 the modes were bilinear and bicubic.
    mode = mode.removeprefix("bi")
    if mode not in _TAPS or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidNodeError(f"it cannot sample in the mode '{mode}' with the padding '{padding_mode}'")
    rank = x.ndim - 2
    if rank < 1 or grid.ndim < 2 or grid.shape[0] != x.shape[0] or grid.shape[-1] != rank:
        raise InvalidNodeError("its grid needs one coordinate for each axis of each image")
    if not math.prod(x.shape[2:]):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its images are empty")
    result = k.new((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    k.dispatch(
        "grid_sample",
        {"x": x, "grid": grid},
        {"y": result},
        {"channels": x.shape[1], "points": math.prod(grid.shape[1:-1]), "x_size": x.shape[2:]},
        threads=result.size,
        loop_iterations=(_TAPS[mode] + 1) ** rank,
        touches_all=result.size * _TAPS[mode] ** rank >= x.size,
        variant=f"grid sample, {mode}",
        rank=rank,
        taps=_TAPS[mode],
        padding=padding_mode,
        align_corners=bool(align_corners),
    )
    return result
