"""DeformConv: one dispatch samples the input under each tap, and a pointwise convolution mixes the samples."""

import math
from typing import Any

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.window import window_parameters
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.convolution import check_channels
from onnxscope.engine.ops.deform_conv import check_deformation
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES, sliding_window


@kernel("DeformConv", also=WINDOW_ATTRIBUTES - {"auto_pad"})
def deform_conv(
    k: Builder,
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Any:
    k.require_float(x, offset, mask)
    window = sliding_window(x.shape, w.shape[2:], **geometry)
    filters = check_channels(x.shape, w.shape, None if bias is None else bias.shape, group)
    check_deformation(x.shape, window, offset_group, offset.shape, None if mask is None else mask.shape)
    batch, channels = x.shape[:2]
    taps = math.prod(window.kernel)
    samples = k.new((batch, channels * taps, *window.output), x.dtype)
    parameters = window_parameters(window, channels, channels * taps, channels_last=False)
    k.dispatch(
        "deform_conv",
        {"x": x, "offset": offset, "mask": mask},
        {"y": samples},
        {**parameters, "taps": taps, "offset_groups": offset_group, "group_channels": channels // offset_group},
        threads=samples.size,
        variant="deformable sampling",
        rank=window.rank,
    )
    return k.apply("Conv", samples, w.view(filters, w.shape[1] * taps, *[1] * window.rank), bias, group=group)
