"""Weights of a few bits each, with a scale per block."""

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, axis_in, ceil_div
from onnxscope.engine.ops.indexing import gather
from onnxscope.engine.ops.linear import matmul_flops
from onnxscope.engine.ops.operators import Trait, per_output_element
from onnxscope.engine.ops.quantization import dequantize_linear
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, op
from onnxscope.engine.records.operators import Kind


def unpack_bits(packed: Array, bits: int) -> Array:
    """Splits each byte of the last axis into values of `bits` bits, lowest first."""
    if bits not in (2, 4, 8):
        raise NotImplementedError(f"{bits}-bit weights are not supported")
    values = np.stack([(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)], axis=-1)
    return values.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def block_zero_points(zero_points: Array | None, columns: int, blocks: int, bits: int) -> Array:
    """The zero points as floats of [column, block]. Where there are none, the middle of the range serves."""
    if zero_points is None:
        return np.full((columns, blocks), 1 << (bits - 1), np.float32)
    stored = zero_points.reshape(columns, -1)
    if stored.dtype == np.uint8:
        stored = unpack_bits(stored, bits)
    return stored[:, :blocks].astype(np.float32)


@op(
    "MatMulNBits",
    kind=Kind.MATMUL,
    cost=matmul_flops,
    traits=Trait.QUANTIZED,
    domain=MICROSOFT_DOMAIN,
    widen=True,
    only_default={"weight_prepacked": 0},
)
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    result = a @ n_bit_weights(b, scales, zero_points, groups, K=K, N=N, block_size=block_size, bits=bits).T
    return np.asarray(result if bias is None else result + bias)


def n_bit_weights(
    b: Array,
    scales: Array,
    zero_points: Array | None,
    groups: Array | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Array:
    """The weights of a MatMulNBits as floats of [N, K]."""
    blocks = ceil_div(K, block_size)
    levels = unpack_bits(b.reshape(N, -1), bits)
    zeros = block_zero_points(zero_points, N, blocks, bits)
    scales = scales.reshape(N, blocks)
    if groups is None and levels.shape[1] == blocks * block_size:
        in_blocks = levels.reshape(N, blocks, block_size) - zeros[..., None]
        in_blocks *= scales[..., None]
        return np.asarray(in_blocks.reshape(N, -1)[:, :K])
    block_of = np.arange(K) // block_size if groups is None else groups[:K]
    return np.asarray((levels[:, :K] - zeros[:, block_of]) * scales[:, block_of])


@op(
    "GatherBlockQuantized",
    kind=Kind.INDEXING,
    cost=per_output_element(2),
    traits=Trait.GATHERS,
    domain=MICROSOFT_DOMAIN,
)
def gather_block_quantized(
    table: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    def dequantized(levels: Array, scale: Array, zero: Array | None, axis: int) -> Array:
        if table.dtype == np.uint8:  # Packed along the last axis.
            levels = unpack_bits(levels, bits)
            zero = np.full(scale.shape, 1 << (bits - 1)) if zero is None else unpack_bits(zero, bits)
        return dequantize_linear(levels, scale, zero, axis=axis, block_size=block_size)

    along = axis_in(gather_axis, table.ndim)
    across = axis_in(quantize_axis, table.ndim)
    if along == across:
        return gather(dequantized(table, scales, zero_points, across), indices, axis=along)
    # Gathering first leaves only the rows in use to dequantize.
    levels = gather(table, indices, axis=along)
    scale = gather(scales, indices, axis=along)
    zero = None if zero_points is None else gather(zero_points, indices, axis=along)
    return dequantized(levels, scale, zero, across if across < along else across - table.ndim)


# What each 4-bit code stands for, by MatMulBnb4's `quant_type`: bitsandbytes' FP4, and NF4, a normal's quantiles.
_FP4_SIZES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
)  # fmt: skip
_BNB4_CODES = {0: np.concatenate([_FP4_SIZES, -_FP4_SIZES]).astype(np.float32), 1: np.array(_NF4, np.float32)}


def bnb4_codes(quant_type: int, weights: int, block_size: int, stored_bytes: int, scales: int) -> Array:
    """The value of each of MatMulBnb4's 16 codes. Refuses operands that are too short for its weights."""
    if quant_type not in _BNB4_CODES:
        raise NotImplementedError(f"quant_type {quant_type} is not supported")
    if block_size < 1 or 2 * stored_bytes < weights or scales * block_size < weights:
        raise InvalidNodeError("its weights or their scales are too short for K, N and block_size")
    return _BNB4_CODES[quant_type]


@op("MatMulBnb4", kind=Kind.MATMUL, cost=matmul_flops, domain=MICROSOFT_DOMAIN, widen=True, only_default={"transB": 1})
def matmul_bnb4(
    a: Array,
    b: Array,
    scales: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # only the gradient reads it
) -> Array:
    """The weights are one run of N × K codes, the high half of each byte first. Blocks may span two columns."""
    codes = bnb4_codes(quant_type, N * K, block_size, b.size, scales.size)
    by_byte = np.stack([np.repeat(codes, 16), np.tile(codes, 16)], axis=1)
    weights = by_byte[b.reshape(-1)].reshape(-1)[: N * K] * np.repeat(scales, block_size)[: N * K]
    return np.asarray(a @ weights.reshape(N, K).T)
