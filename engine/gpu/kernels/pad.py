"""Pad in all four modes."""

import numpy as np

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.copy import slice_of
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.layout import pad_widths


@kernel("Pad", since=2)
def pad(
    k: Builder,
    x: Tensor,
    pads: Tensor | list[int],
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    widths = pad_widths(x.ndim, k.ints(pads), k.ints(axes))
    lacks_source = mode != "constant" and not x.size and np.any(widths)
    if mode not in ("constant", "edge", "reflect", "wrap") or lacks_source:
        raise InvalidNodeError(f"it cannot pad this in the mode '{mode}'")
    if mode != "constant":
        # Negative pads crop first, so that what is mirrored or repeated is the cropped edge.
        ends = [size + min(after, 0) for size, (_, after) in zip(x.shape, widths, strict=True)]
        x = slice_of(k, x, [max(-before, 0) for before, _ in widths], ends)
        widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if not np.any(widths):
        return x
    if not isinstance(value, Tensor) or not value.size:
        value = Tensor.of(np.array(value if isinstance(value, float) else 0, x.dtype))
    result = k.new([max(size + sum(more), 0) for size, more in zip(x.shape, widths, strict=True)], x.dtype)
    parameters = {"size": result.shape, "x_size": x.shape, "before": [before for before, _ in widths]}
    k.dispatch("pad", {"x": x, "fill": value}, {"y": result}, parameters, threads=result.size, rank=x.ndim, mode=mode)
    return result
