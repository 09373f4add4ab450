"""Stores tied weights once: an embedding whose table equals a matmul's weight reads that weight instead.

The two are compared by content, because exporters and constant folding often store the transposed table as a copy.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.engine.backends.wgpu.decoding.step_builder import StepBuilder
from onnxscope.engine.gpu.kernels.kv_cache import DECODER_DOMAIN
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Call

# Tables are compared so many rows at a time, which stays within the CPU's cache and ends early.
_COMPARED_ROWS = 256


def tie_embeddings(builder: StepBuilder) -> None:
    """Replaces each such embedding among the builder's calls."""
    for gather in [call for call in builder.calls if call.op in ("Gather", "GatherBlockQuantized")]:
        tie = _tied_to_floats if gather.op == "Gather" else _tied_to_blocks
        found = (tie(builder, gather, matmul) for matmul in reversed(builder.calls))
        if (tied := next(filter(None, found), None)) is not None:
            builder.substitute(gather, tied)


def _tied_to_floats(builder: StepBuilder, gather: Call, matmul: Call) -> Call | None:
    if matmul.op not in ("MatMul", "Gemm", "FullyConnected") or gather.attributes.get("axis", 0) != 0:
        return None
    table = _constant(builder, gather, 0)
    weight = _constant(builder, matmul, 1)
    if table is None or weight is None or table.ndim != 2:
        return None
    is_transposed = int(bool(matmul.attributes.get("transB")))
    if not _are_equal(table, weight if is_transposed else weight.T):
        return None
    return _in_place_of(gather, "TiedEmbedding", matmul.inputs[1:2], transB=is_transposed)


def _tied_to_blocks(builder: StepBuilder, gather: Call, matmul: Call) -> Call | None:
    table = _constant(builder, gather, 0)
    if matmul.op != "MatMulNBits" or any(matmul.inputs[4:5]) or table is None or table.ndim != 2:
        return None
    given = {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1, **gather.attributes}
    if given["gather_axis"] != 0 or given["quantize_axis"] not in (1, -1):
        return None
    rows, row_bytes = table.shape
    layout = {"K": row_bytes * 8 // given["bits"], "N": rows, "bits": given["bits"], "block_size": given["block_size"]}
    if any({"bits": 4, **matmul.attributes}[name] != value for name, value in layout.items()):
        return None
    # The levels, the scales and the zero points, by their places among each call's inputs.
    for own_place, other_place in ((0, 1), (2, 2), (3, 3)):
        if not any(gather.inputs[own_place : own_place + 1]) and not any(matmul.inputs[other_place : other_place + 1]):
            continue
        own = _constant(builder, gather, own_place)
        other = _constant(builder, matmul, other_place)
        if own is None or other is None or own.size != other.size or not _are_equal(own, other.reshape(own.shape)):
            return None
    return _in_place_of(gather, "TiedEmbeddingNBits", matmul.inputs[1:4], **layout)


def _constant(builder: StepBuilder, call: Call, place: int) -> Array | None:
    name = call.inputs[place] if place < len(call.inputs) else ""
    return getattr(builder.symbols.get(name), "constant", None)


def _are_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.ctypes.data == second.ctypes.data and first.strides == second.strides:
        return True
    parts = (slice(start, start + _COMPARED_ROWS) for start in range(0, len(first), _COMPARED_ROWS))
    return all(np.array_equal(first[part], second[part]) for part in parts)


def _in_place_of(gather: Call, op: str, weights: tuple[str, ...], **attributes: Any) -> Call:
    return replace(gather, op=op, domain=DECODER_DOMAIN, inputs=(gather.inputs[1], *weights), attributes=attributes)
