"""GatherBlockQuantized. The table stays packed on the device, and only the chosen rows are dequantized."""

import math

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, Parameter, kernel
from onnxscope.engine.gpu.tensors import Tensor, around, ceil_div
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.profile import FallbackCause

# Indices of single levels must fit 32 bits.
_MAX_LEVELS = 2**30


@kernel("GatherBlockQuantized", domain=MICROSOFT_DOMAIN)
def gather_block_quantized(
    k: Builder,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    k.require_float(scales)
    if indices.dtype.kind != "i":
        raise InvalidNodeError("its indices must be signed integers")
    along = axis_in(gather_axis, table.ndim)
    across = axis_in(quantize_axis, table.ndim)
    is_packed = table.dtype == np.uint8
    if is_packed and (bits not in (2, 4, 8) or across != table.ndim - 1):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its kernel takes 2, 4 or 8 bits along the last axis")
    if not is_packed and (table.dtype.name not in ("int4", "uint4") or bits != 4):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_TYPE, f"its kernel does not take {bits} bits in {table.dtype}")
    per_element = 8 // bits if is_packed else 1
    shape = (*table.shape[:-1], table.shape[-1] * per_element)
    blocks = ceil_div(shape[across], block_size)
    _check_blocks(scales, zero_points, (*shape[:across], blocks, *shape[across + 1 :]), per_element)

    result = k.new((*shape[:along], *indices.shape, *shape[along + 1 :]), scales.dtype)
    outer, rows, inner = around(shape, along, along)
    _, quantized, after = around(shape, across, across)
    parameters: dict[str, Parameter] = {
        "size": (outer, indices.size, inner),
        "all_rows": rows,
        "quantized": quantized,
        "after": after,
        "block_size": block_size,
        "blocks": blocks,
        "zero_blocks": ceil_div(blocks, per_element) * per_element,
    }
    group = rows
    if along == 0 and across != 0 and inner:
        group = min(k.capabilities.binding_bytes * 8 // bits, _MAX_LEVELS) // inner
    elif math.prod(shape) > _MAX_LEVELS:
        raise NotOnGpu(FallbackCause.DEVICE_LIMIT, "its sizes do not fit 32-bit indices")
    group = max(group, 1)
    stored = {"table": table, "scales": scales, "zeros": zero_points}
    for first in range(0, max(rows, 1), group):
        count = min(group, rows - first)
        parts = {name: x if count == rows else _rows(x, first, count) for name, x in stored.items() if x is not None}
        read_bytes = result.size * bits // 8 + result.size // block_size * scales.dtype.itemsize
        k.dispatch(
            "gather_quantized",
            {"indices": indices} | {name: _in_bytes(x) for name, x in parts.items()},
            {"y": result},
            parameters | {"first_row": first, "rows": count},
            threads=result.size,
            checks_indices=True,
            variant="gather, dequantizing",
            flops=0 if first else 2 * result.size,
            moved_bytes=0 if first else read_bytes + result.size * result.dtype.itemsize,
            bits=bits,
            is_signed=table.dtype.name == "int4",
            default_zero=float(1 << (bits - 1)) if is_packed else 0.0,
        )
    return result


def _check_blocks(scales: Tensor, zero_points: Tensor | None, shape: Sizes, per_element: int) -> None:
    if scales.shape != shape:
        raise InvalidNodeError(f"its scales must have the shape {list(shape)}")
    packed = (*shape[:-1], ceil_div(shape[-1], per_element))
    if zero_points is not None and zero_points.shape != packed:
        raise InvalidNodeError(f"its zero points must have the shape {list(packed)}")


def _rows(x: Tensor, first: int, count: int) -> Tensor:
    if x.constant is None:
        raise NotOnGpu(FallbackCause.BINDING_SIZE, "its table is above the binding limit, and is not constant")
    return Tensor.of(x.constant[first : first + count], x.storage.label)


def _in_bytes(x: Tensor) -> Tensor:
    """A constant of 4-bit integers with two in each byte, where the host has one. Other tensors stay as they are."""
    if x.dtype.name not in ("int4", "uint4") or x.constant is None:
        return x
    return Tensor.of(x.constant.view(np.uint8), x.storage.label).packed((ceil_div(x.size, 2),), "pairs", _pairs)


def _pairs(levels: Array) -> Array:
    flat = levels.reshape(-1)
    pairs = flat[0::2] & 15
    pairs[: flat.size // 2] |= flat[1::2] << 4
    return np.asarray(pairs)
