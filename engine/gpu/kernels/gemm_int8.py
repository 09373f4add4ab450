"""Describes 8-bit matmuls and convolutions as GEMMs on words of four values, which `dot4I8Packed` multiplies.

Where a driver lacks that instruction, naga emulates it, so these run on every adapter.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.kernels.conv import MIN_TILED_GROUP, by_tap, implicit_gemm
from onnxscope.engine.gpu.kernels.copy import transpose
from onnxscope.engine.gpu.kernels.gemm import Gemm, WeightForm
from onnxscope.engine.gpu.kernels.layer import Layer
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.tensors import INT32, Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.convolution import check_channels
from onnxscope.engine.ops.windows import sliding_window

_PER_WORD = 4
# Words win on software adapters too, since they take a quarter of the loads.
_VARIANTS = ("packed", "widened")


def packed_matmul(k: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Gemm | None:
    """(a − a_zero) · (b − b_zero) on words. None if the operands do not suit that, or another variant is chosen."""
    if b.ndim != 2 or a.shape[-1:] != b.shape[:1] or not _can_pack(a, b, a_zero, b_zero, *b.shape):
        return None
    if k.choose("int8", (a.shape, b.shape), _VARIANTS) != "packed":
        return None
    plain = matmul_gemm(a, b, INT32)
    return _in_words(
        replace(plain, parameters={**plain.parameters, "a_m_stride": plain.k // _PER_WORD}), a_zero, b_zero
    )


def packed_conv(
    k: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None, *, group: int = 1, **geometry: Any
) -> Gemm | None:
    """An integer convolution on words of four channels, or None. It first moves x's channels to the last axis."""
    window = sliding_window(x.shape, w.shape[2:], **geometry)
    channels = check_channels(x.shape, w.shape, None, group)
    layer = Layer(x, window, group, w.shape[1], channels // group)
    if layer.width < MIN_TILED_GROUP or not _can_pack(x, w, x_zero, w_zero, layer.depth, channels):
        return None
    if k.choose("int8", (x.shape, w.shape, window.strides, window.dilations), _VARIANTS) != "packed":
        return None
    plain = implicit_gemm(layer, w.view(group, layer.width, layer.depth * layer.taps), INT32, w_transposed=True)
    words = replace(layer, depth=layer.depth // _PER_WORD, channels_last=True).parameters
    x_layout = {name: words[name] for name in ("depth", "x_sample_stride", "x_channel_stride", "x_pixel_stride")}
    moved = transpose(k, x, perm=[0, *range(2, x.ndim), 1])
    return _in_words(
        replace(by_tap(plain, layer), a=moved, parameters={**plain.parameters, **x_layout}), x_zero, w_zero
    )


def _can_pack(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, run: int, columns: int) -> bool:
    """Whether A has whole words in each contiguous `run` and one zero point, and B is a weight."""
    if any(each.dtype not in (np.int8, np.uint8) for each in (a, b)) or run % _PER_WORD:
        return False
    if a_zero is not None and (a_zero.size != 1 or a_zero.dtype != a.dtype):
        return False
    if b_zero is not None and (b_zero.constant is None or b_zero.shape not in ((), (1,), (columns,))):
        return False
    return b.constant is not None and b.size > 0


def _in_words(gemm: Gemm, a_zero: Tensor | None, b_zero: Tensor | None) -> Gemm:
    """The GEMM with k counted in words, and B as `gemm_int8.wgsl` reads it. A's strides must be in words already."""
    matrices = gemm.b.shape[0]
    depth = gemm.k // _PER_WORD
    offset = 128 if gemm.b.dtype == np.uint8 else 0
    given = np.asarray(0 if b_zero is None else b_zero.constant, np.int32)
    zeros = np.broadcast_to(given - offset, matrices * gemm.n).reshape(matrices, 1, gemm.n)
    earlier = gemm.b_form

    def pack(columns: Array, first: int) -> Array:
        if earlier is not None:
            columns = earlier.apply(columns, first)
        count = columns.shape[2]
        signed = (columns.view(np.uint8) ^ np.uint8(offset)).view(np.int8)
        grouped = np.ascontiguousarray(signed.reshape(matrices, depth, _PER_WORD, count).swapaxes(2, 3))
        own_zeros = zeros[:, :, first : first + count]
        sums = signed.sum(axis=1, keepdims=True, dtype=np.int32) - gemm.k * own_zeros
        return np.concatenate([grouped.view(np.int32)[..., 0], sums, own_zeros], axis=1, dtype=np.int32)

    key = ("words", given.tobytes(), earlier and earlier.key)
    return replace(
        gemm,
        k=depth,
        terms=_PER_WORD,
        a_aligned=False,
        a_zero=a_zero,
        b_form=WeightForm(key, depth + 2, INT32, pack),
        settings={**gemm.settings, "b_has_zeros": bool(zeros.any())},
    )
