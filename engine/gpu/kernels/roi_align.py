"""RoiAlign, with a thread for each bin of each channel."""

from typing import Any

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.records.profile import FallbackCause

# Adaptive samples lie about a pixel apart, so along an axis at most this many more than its size meet the image.
_SPARE_SAMPLES = 8


@kernel("RoiAlign", since=16)
def roi_align(
    k: Builder,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    k.require_float(x, rois)
    if x.ndim != 4 or rois.shape != (batch_indices.size, 4) or batch_indices.dtype.kind != "i":
        raise InvalidNodeError("it needs images of [batch, channels, height, width], and boxes of 4 with an index each")
    if not x.size:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its images are empty")
    result = k.new((batch_indices.size, x.shape[1], output_height, output_width), x.dtype)
    rows, columns = (sampling_ratio if sampling_ratio > 0 else size + _SPARE_SAMPLES for size in x.shape[2:])
    k.dispatch(
        "roi_align",
        {"x": x, "rois": rois, "images": batch_indices},
        {"y": result},
        {
            "size": result.shape,
            "x_size": x.shape,
            "max_samples": (rows, columns),
            "ratio": sampling_ratio,
            "scale": float(spatial_scale),
        },
        threads=result.size,
        loop_iterations=rows * (columns + 1),
        checks_indices=True,
        touches_all=False,
        variant="roi align",
        half_pixel=coordinate_transformation_mode == "half_pixel",
        takes_largest=mode == "max",
    )
    return result


@kernel(
    "RoiAlign", since=10, also=frozenset({"mode", "output_height", "output_width", "sampling_ratio", "spatial_scale"})
)
def roi_align_10(k: Builder, *operands: Tensor, **options: Any) -> Tensor:
    return roi_align(k, *operands, coordinate_transformation_mode="output_half_pixel", **options)
