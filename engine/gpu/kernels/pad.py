"""Pad in all four modes."""

import numpy as np

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.copy import slice_of
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import Ints, InvalidNodeError
from onnxscope.engine.ops.layout import pad_widths

# A shift by this much leaves any tensor that fits a binding, and cannot overflow a 32-bit position.
_FAR = 2**30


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
    """The plan depends on the result's shape, and not on how the padding is shared between the two sides."""
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise InvalidNodeError(f"it cannot pad this in the mode '{mode}'")

    def widths_of(given_pads: Ints, given_axes: Ints | None) -> Array:
        return np.array(pad_widths(x.ndim, given_pads, given_axes), np.int64).reshape(x.ndim, 2)

    widths = k.on_host(widths_of, pads, axes)
    if mode != "constant":
        x, widths = _cropped(k, x, widths)
    if not x.ndim or (widths.constant is not None and not widths.constant.any()):
        return x
    added = k.value(k.on_host(lambda each: each.sum(axis=1), widths))
    if mode != "constant" and added[np.array(x.shape) == 0].any():
        raise InvalidNodeError(f"it cannot pad this in the mode '{mode}'")
    if not isinstance(value, Tensor) or not value.size:
        value = Tensor.of(np.array(value if isinstance(value, float) else 0, x.dtype))
    result = k.new(np.maximum(x.shape + added, 0).tolist(), x.dtype)
    before = k.on_host(lambda each: each[:, 0].clip(-_FAR, _FAR).astype(np.int32), widths)
    inputs = {"x": x, "fill": value}
    parameters = {"size": result.shape, "x_size": x.shape}
    if before.constant is None:
        inputs["before"] = before
    else:
        parameters["before"] = before.constant.tolist()
    k.dispatch("pad", inputs, {"y": result}, parameters, threads=result.size, rank=x.ndim, mode=mode)
    return result


def _cropped(k: Builder, x: Tensor, widths: Tensor) -> tuple[Tensor, Tensor]:
    """Applies the negative widths, so that what is mirrored or repeated is the cropped edge. Returns the others too."""
    cuts = k.value(k.on_host(lambda each: np.maximum(-each, 0), widths)).tolist()
    starts = [before for before, _ in cuts]
    ends = [max(size - after, 0) for size, (_, after) in zip(x.shape, cuts, strict=True)]
    return slice_of(k, x, starts, ends), k.on_host(lambda each: np.maximum(each, 0), widths)
