"""Col2Im, which puts the contents of sliding windows back into an image."""

import math
from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, ints
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import sliding_window
from onnxscope.engine.records.operators import Kind


@op("Col2Im", kind=Kind.LAYOUT, cost=per_element(1), widen=True)
def col2im(
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    """Sums overlapping blocks into an image."""
    image = ints(image_shape)
    block = ints(block_shape)
    window = sliding_window((1, 1, *image), block, dilations=dilations, pads=pads, strides=strides)
    if x.ndim != 3 or x.shape[1] % math.prod(block) or x.shape[2] != math.prod(window.output):
        raise InvalidNodeError(f"it takes {math.prod(window.output)} blocks of {math.prod(block)} values per channel")
    channels = x.shape[1] // math.prod(block)
    blocks = x.reshape(len(x), channels, *block, *window.output)
    padded = window.padded(np.zeros((len(x), channels, *image), x.dtype))
    for tap, (_, part) in zip(np.ndindex(*block), window.taps(), strict=True):
        padded[part] += blocks[:, :, *tap]
    inside = [slice(before, before + size) for before, size in zip(window.pads_begin, image, strict=True)]
    return np.ascontiguousarray(padded[:, :, *inside])
