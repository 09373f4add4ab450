"""Rounds weights to integers: with a scale for each output channel, or for each block of a row."""

from dataclasses import dataclass

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.passes.quantize.layers import Layer, require_finite

# x86 CPUs without VNNI add two products of uint8 and int8 in 16 bits, with saturation. 2 × 255 × 64 still fits.
REDUCED_LIMIT = 64
FULL_LIMIT = 127

# The shares of a block's range that are tried for 4 bits. Clipping its extremes makes the steps between the rest finer.
_RANGE_SHARES = (1.05, 1.0, 0.95, 0.9, 0.85, 0.78)
# Rows are rounded in pieces of about this many values, which stay in the CPU's cache.
_PIECE = 2**16
_MIN_SCALE = 1e-20


@dataclass(frozen=True)
class ChannelWeights:
    """int8 levels with the output channels first, and a scale for each of those."""

    levels: Array
    scales: Array

    def shift(self, layer: Layer, mean: Array, rounded_mean: Array) -> Array:
        """How far quantizing moves each output channel's mean, which bias correction takes off the bias.

        shift = Ŵ·E[x̂] − W·E[x]
        """
        shape = (*self.levels.shape[:2], -1)
        rounded = self.levels.reshape(shape).sum(axis=2, dtype=np.float64) * self.scales[:, None]
        exact = layer.rows.reshape(shape).sum(axis=2, dtype=np.float64)
        change = rounded * layer.for_each_weight(rounded_mean) - exact * layer.for_each_weight(mean)
        return np.asarray(change.sum(axis=1))


def round_channels(rows: Array, limit: int, min_scales: Array | float = 0.0) -> ChannelWeights:
    """Symmetric levels from −limit to limit."""
    largest = np.abs(rows).reshape(len(rows), -1).max(axis=1)
    require_finite(largest)
    scales = np.maximum(largest / limit, min_scales).astype(np.float32)
    scales[scales < np.finfo(np.float32).tiny] = 1
    levels = np.rint(rows / scales.reshape(-1, *[1] * (rows.ndim - 1)))
    return ChannelWeights(levels.astype(np.int8), scales)


@dataclass(frozen=True)
class BlockWeights:
    """A matrix as MatMulNBits and GatherBlockQuantized store it."""

    packed: Array  # [rows, blocks, bytes]
    scales: Array  # [rows, blocks]
    zero_points: Array | None  # packed. Without them, the middle level stands for 0


def round_blocks(rows: Array, bits: int, block_size: int, importance: Array | None, symmetric: bool) -> BlockWeights:
    """Rounds each block of a row with the scale that gives the least squared error, weighted by `importance`.

    `importance` is the mean square of the input that each column is multiplied with.
    """
    width = rows.shape[1]
    padding = -width % block_size
    weights = np.ones(width) if importance is None else importance
    # A channel that was silent in the samples may not be so on other inputs.
    weights = weights / max(float(weights.mean()), 1e-30) + 0.05
    weights = np.pad(weights.astype(np.float32), (0, padding)).reshape(-1, block_size).T[:, :, None]

    pieces = []
    step = max(_PIECE // width, 1)
    for start in range(0, len(rows), step):
        piece = np.pad(rows[start : start + step], ((0, 0), (0, padding)))
        # With a block's values on the first axis, each reduction over them is a quick sum of whole arrays.
        blocks = np.ascontiguousarray(piece.reshape(len(piece), -1, block_size).T)
        pieces.append([part.T for part in _round_piece(blocks, bits, weights, symmetric)])
    levels, scales, zero_points = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    return BlockWeights(_packed(levels, bits), scales, None if symmetric else _packed(zero_points, bits))


def _round_piece(blocks: Array, bits: int, weights: Array, symmetric: bool) -> tuple[Array, Array, Array]:
    """The levels, scales and zero points of blocks that lie along the first axis."""
    top = 2**bits - 1
    low = np.minimum(blocks.min(axis=0), 0)
    high = np.maximum(blocks.max(axis=0), 0)
    require_finite(high - low)
    if symmetric:
        # There is one more level below the middle than above it. A signed scale gives it to the largest magnitude.
        zero_points = np.full_like(low, 2 ** (bits - 1))
        scales = np.where(high > -low, -high, -low) / zero_points
    else:
        scales = (high - low) / top
        zero_points = np.rint(-low / np.maximum(scales, _MIN_SCALE))

    def levels_at(scales: Array) -> Array:
        levels = np.rint(blocks / np.where(np.abs(scales) < _MIN_SCALE, 1, scales))
        np.maximum(levels, -zero_points, out=levels)
        return np.asarray(np.minimum(levels, top - zero_points, out=levels))

    if bits < 8:
        start = scales
        best = np.zeros_like(scales)
        for share in _RANGE_SHARES:
            # For levels q, the best scale is Σw·x·q / Σw·q², and it takes (Σw·x·q)² / Σw·q² off the error.
            levels = levels_at(start * np.float32(share))
            weighted = levels * weights
            product = np.einsum("ijk,ijk->jk", weighted, blocks)
            fitted = product / np.maximum(np.einsum("ijk,ijk->jk", weighted, levels), 1e-30)
            scales = np.where(fitted * product > best, fitted, scales)
            best = np.maximum(best, fitted * product)
    levels = levels_at(scales) + zero_points
    return levels.astype(np.uint8), scales.astype(np.float32), zero_points.astype(np.uint8)


def _packed(levels: Array, bits: int) -> Array:
    """Puts two 4-bit levels of the last axis into each byte, the first in the low half."""
    if bits == 8:
        return levels
    if levels.shape[-1] % 2:
        levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, 1)])
    return np.asarray(levels[..., 0::2] | (levels[..., 1::2] << 4))
