"""Spreads a reduction of few long rows over many workgroups, by first folding each row into several parts."""

from collections.abc import Mapping

from onnxscope.engine.gpu.builder import Builder
from onnxscope.engine.gpu.tensors import Tensor, ceil_div
from onnxscope.engine.graph.values import DType

# With this many threads, every compute unit of a large card has a workgroup of 256.
_ENOUGH_THREADS = 2**16
_MIN_ELEMENTS_PER_PART = 16
# A shorter row is read sooner by one workgroup, or by one thread, than by two dispatches.
_MIN_CONTIGUOUS_ROW = 8192
_MIN_STRIDED_ROW = 256
# One workgroup would come near the limit that some drivers set on loops.
_MAX_WHOLE_ROW = 2**22


def row_parts(k: Builder, layout: tuple[int, int, int]) -> int:
    """The parts to fold each row of (outer, length, inner) into first, or 0 to fold it whole."""
    outer, length, inner = layout
    rows = outer * inner
    if not rows or length < (_MIN_CONTIGUOUS_ROW if inner == 1 else _MIN_STRIDED_ROW):
        return 0
    parts = min(ceil_div(_ENOUGH_THREADS, rows), length // _MIN_ELEMENTS_PER_PART)
    if length > _MAX_WHOLE_ROW:
        return max(parts, ceil_div(length, _MIN_CONTIGUOUS_ROW))
    # A contiguous row has a workgroup anyway.
    if parts <= (256 if inner == 1 else 1):
        return 0
    usable = ["whole", "in parts"] if k.capabilities.software else ["in parts", "whole"]
    return parts if k.choose("long rows", layout, usable) == "in parts" else 0


def fold_parts(k: Builder, x: Tensor, parts: int, dtype: DType, term: str, *folds: Mapping[str, str]) -> Tensor:
    """Folds `term` over x [outer, length, inner], and gives [outer, parts, inner].

    Each of `folds` is what `fold_forms` gives. The results of several follow each other along the first axis.
    """
    outer, length, inner = x.shape
    result = k.new((len(folds) * outer, parts, inner), dtype)
    k.dispatch(
        "reduce_parts",
        {"x": x},
        {"y": result},
        {"length": length, "inner": inner, "parts": parts},
        threads=outer * parts * inner,
        loop_iterations=ceil_div(length, parts),
        variant="reduce, in parts",
        type=folds[0]["type"],
        term=term,
        folds=tuple((fold["start"], fold["combine"]) for fold in folds),
    )
    return result
