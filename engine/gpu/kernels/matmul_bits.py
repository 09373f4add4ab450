"""MatMulNBits: a matmul whose weights have a few bits each, and a scale for each block of them."""

import math
from dataclasses import replace

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.gemm import Gemm, in_panels, multiply
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.tensors import Tensor, ceil_div, round_up
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.microsoft.blocks import block_zero_points
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.profile import FallbackCause

# One thread unpacks up to this many weights of a column with one scale.
_MAX_RUN = 32


@kernel("MatMulNBits", domain=MICROSOFT_DOMAIN)
def matmul_n_bits(
    k: Builder,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """The weights stay packed on the device, and are dequantized as they are loaded."""
    k.require_float(a, scales)
    if groups is not None:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its kernel takes no g_idx")
    gemm = block_quantized_gemm(a, b, scales, zero_points, K=K, N=N, block_size=block_size, bits=bits)
    return multiply(k, gemm, Epilogue.fused(bias, None, None, "", ()))


def block_quantized_gemm(
    a: Tensor, b: Tensor, scales: Tensor, zero_points: Tensor | None, *, K: int, N: int, block_size: int, bits: int
) -> Gemm:
    """Describes the matmul as a GEMM that loads whole words of weights where it can, and else bytes."""
    if bits not in (2, 4, 8) or (zero_points and zero_points.constant is None):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its kernel takes 2, 4 or 8 bits and constant zero points")
    blocks = ceil_div(K, block_size)
    b = b.view(1, N, blocks * block_size * bits // 8)
    scales = scales.view(N, blocks)
    plain = matmul_gemm(a, Tensor.new((N, K), a.dtype), a.dtype, b_transposed=True)
    per_word = 32 // bits
    whole_words = K % per_word == 0 and block_size >= per_word and block_size.bit_count() == 1
    if whole_words and b.size and b.constant is not None and scales.constant is not None:
        zeros = None if zero_points is None else _zeros_in_panels(zero_points, N, blocks, bits)
        return replace(
            plain,
            template="matmul_bits",
            b=Tensor.of(np.ascontiguousarray(b.constant).view(np.int32), b.storage.label),
            b_operands={"scales": _scales_in_panels(scales), "zeros": zeros},
            unpacks_words=True,
            parameters={**plain.parameters, "blocks": blocks, "block_shift": block_size.bit_length() - 1},
            settings={**plain.settings, "bits": bits, "words_per_run": math.gcd(K, block_size, _MAX_RUN) // per_word},
        )
    zeros = None if zero_points is None else Tensor.of(block_zero_points(zero_points.constant, N, blocks, bits))
    return replace(
        plain,
        template="matmul_bytes",
        b=b,
        b_operands={"scales": scales, "zeros": zeros},
        parameters={**plain.parameters, "blocks": blocks, "block_size": block_size},
        settings={**plain.settings, "bits": bits},
    )


def _scales_in_panels(scales: Tensor) -> Tensor:
    columns, blocks = scales.shape
    return scales.packed((round_up(columns, 4), blocks), "panels", lambda stored: in_panels(stored.T[None]))


def _zeros_in_panels(zero_points: Tensor, columns: int, blocks: int, bits: int) -> Tensor:
    """The zero points, with a byte each unless they are floats."""

    def pack(stored: Array) -> Array:
        return in_panels(block_zero_points(stored, columns, blocks, bits).astype(stored.dtype).T[None])

    return zero_points.packed((round_up(columns, 4), blocks), ("panels", bits), pack)
