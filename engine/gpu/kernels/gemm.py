"""Dispatches the kernels that extend `gemm.wgsl`: matmuls, and convolutions as implicit GEMMs."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.gemm_tilings import (
    TILINGS,
    Tiling,
    hardware_tilings,
    part_counts,
    part_length,
    software_tilings,
)
from onnxscope.engine.gpu.kernels.rows import folds_in_subgroups
from onnxscope.engine.gpu.tensors import FLOAT32, Packing, Storage, Tensor, ceil_div, round_up
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes


@dataclass(frozen=True)
class WeightForm:
    """Rewrites the columns of a constant B before they are uploaded."""

    key: Hashable  # tells it from every other form of the same weight
    depth: int  # of the rewritten columns
    dtype: DType
    # Takes some columns as [matrices, k, n], and the number of the first one.
    apply: Callable[[Array, int], Array]


@dataclass(frozen=True)
class Gemm:
    """A batch of matrix multiplications C[m, n] = Σ A[m, k] · B[k, n], and where their operands lie."""

    template: str  # extends gemm.wgsl
    a: Tensor
    b: Tensor  # [matrices, k, n], or [matrices, n, k] if `b_transposed`
    b_transposed: bool
    batches: int
    m: int
    k: int
    n: int
    shape: Sizes  # of the result
    column_axis: int  # the result's axis along which n runs
    dtype: DType
    parameters: Mapping[str, Parameter]
    settings: Mapping[str, Any]
    strided: bool = False  # the parameters say where B's elements lie
    a_aligned: bool = False  # each row of A is made of whole vectors of four, along k
    a_zero: Tensor | None = None  # one value, taken from each element of A
    b_form: WeightForm | None = None
    b_operands: Mapping[str, Tensor | None] = field(default_factory=dict)  # for a template with its own `load_b`
    # Whether each element of B is a word with several steps along k, and `b_operands` are in panels.
    unpacks_words: bool = False
    terms: int = 1  # the multiply-adds in each step along k

    @property
    def packs_b(self) -> bool:
        """Whether B is a weight that is rearranged for the kernel."""
        read_in_place = self.strided or (bool(self.b_operands) and not self.unpacks_words)
        return self.b.constant is not None and self.b.size > 0 and not read_in_place


def multiply(k: Builder, gemm: Gemm, epilogue: Epilogue, dtype: DType | None = None) -> Tensor:
    """Runs the GEMM and its epilogue. `dtype` is the result's, where the epilogue turns the sums into another type."""
    dtype = dtype or gemm.dtype
    tiling, parts = _choose_tiling(k, gemm)

    def run(built_in: Epilogue) -> Tensor:
        result_type = gemm.dtype if built_in == Epilogue() else dtype
        if parts == 1:
            return _dispatch(k, gemm, tiling, 1, result_type, built_in)
        # Split-K: each part of the sum gets a result of its own, and a second dispatch adds them.
        wide = FLOAT32 if gemm.dtype.kind == "f" else gemm.dtype
        return _add_parts(k, gemm, _dispatch(k, gemm, tiling, parts, wide, Epilogue()), result_type, built_in)

    return with_epilogue(k, epilogue, gemm.shape, gemm.column_axis, dtype, run)


def _choose_tiling(k: Builder, gemm: Gemm) -> tuple[Tiling, int]:
    """The tiling, and the parts that each sum is cut into."""
    sizes = (gemm.template, gemm.dtype.name, gemm.batches, gemm.m, gemm.k, gemm.n, *gemm.settings.values())
    if k.capabilities.software:
        usable = software_tilings(gemm.m, gemm.unpacks_words)
    else:
        along_k = gemm.packs_b or gemm.b_transposed or gemm.parameters.get("b_k_stride") == 1
        usable = hardware_tilings(gemm.batches, gemm.m, gemm.k, gemm.n, along_k)
    # Stored autotuning results know a GEMM by the key "product".
    tiling = TILINGS[k.choose("product", sizes, [each.name for each in usable])]
    counts = part_counts(tiling, gemm.batches * tiling.tiles(gemm.m, gemm.n), gemm.k)
    return tiling, int(k.choose("split-K", (tiling.name, *sizes), [str(count) for count in counts]))


def _dispatch(k: Builder, gemm: Gemm, tiling: Tiling, parts: int, dtype: DType, epilogue: Epilogue) -> Tensor:
    """Dispatches once for each block of B's columns. With several `parts`, the result has a first axis for them."""
    result = k.new((parts, *gemm.shape) if parts > 1 else gemm.shape, dtype)
    part_depth = part_length(gemm.k, parts)
    m_tiles = ceil_div(gemm.m, tiling.tile_rows)
    # The other kernels take one step along k at a time.
    a_in_vectors = gemm.a_aligned and (tiling.shared or (gemm.unpacks_words and tiling.row_lanes == 1))
    subgroups = tiling.k_lanes == tiling.lanes and folds_in_subgroups(k, (gemm.template, gemm.k, gemm.n))
    variant = f"{gemm.template}, {tiling.name}"
    if gemm.terms > 1:
        variant += ", packed int8"
    if subgroups:
        variant += ", subgroups"
    if parts > 1:
        variant += f", split-K in {parts}"
    for block in column_blocks(k, gemm):
        n_tiles = ceil_div(block.n, 4 * tiling.tile_quads)
        layout = {
            "m": gemm.m, "n": block.n, "k": gemm.k, "first_n": block.first, "m_tiles": m_tiles, "n_tiles": n_tiles,
            "parts": parts, "part_depth": part_depth, "part_stride": math.prod(gemm.shape),
            "b_matrix_stride": math.prod(block.b.shape[1:]), "b_k_stride": block.k_stride, "b_n_stride": block.n_stride,
        }  # fmt: skip
        vectors = ["a"] if a_in_vectors else []
        if block.in_vectors:
            vectors += ["b", *gemm.b_operands]
        k.dispatch(
            gemm.template,
            {"a": gemm.a, "a_zero": gemm.a_zero, "b": block.b, **gemm.b_operands, **epilogue.operands},
            {"y": result},
            {**layout, **gemm.parameters, **epilogue.parameters},
            threads=gemm.batches * parts * m_tiles * n_tiles * tiling.lanes,
            workgroup=tiling.lanes,
            workgroup_bytes=tiling.workgroup_bytes,
            loop_iterations=2 * part_depth,
            vectors=vectors,
            variant=variant,
            flops=2 * gemm.batches * gemm.m * block.n * gemm.k * gemm.terms,
            by_group=True,
            tiling=tiling,
            subgroups=subgroups,
            packed_dot=gemm.terms > 1,
            sum_type=k.computed_type(gemm.dtype),
            **gemm.settings,
            **epilogue.settings(gemm.shape, gemm.column_axis),
        )
    return result


def _add_parts(k: Builder, gemm: Gemm, parts: Tensor, dtype: DType, epilogue: Epilogue) -> Tensor:
    """Adds up the parts of split sums, and runs the epilogue on the totals."""
    result = k.new(gemm.shape, dtype)
    # The product of two vectors has no axis for columns.
    columns = gemm.shape[gemm.column_axis :] or (1,)
    k.dispatch(
        "gemm_parts",
        {"parts": parts, **epilogue.operands},
        {"y": result},
        {"parts": parts.shape[0], "columns": columns[0], "inner": math.prod(columns[1:]), **epilogue.parameters},
        threads=result.size,
        loop_iterations=parts.shape[0],
        variant="split-K sum",
        sum_type=k.computed_type(gemm.dtype),
        **epilogue.settings(gemm.shape, gemm.column_axis),
    )
    return result


@dataclass(frozen=True)
class Columns:
    """The columns of B that one dispatch takes, and where their elements lie."""

    b: Tensor
    first: int
    n: int
    k_stride: int
    n_stride: int
    in_vectors: bool  # four neighbouring columns are loaded at once


def column_blocks(k: Builder, gemm: Gemm) -> Iterator[Columns]:
    """B's columns in blocks. A weight is packed for vector loads, and cut to fit the device's bindings."""
    b = gemm.b
    if not gemm.packs_b:
        if gemm.b_transposed:
            yield Columns(b, 0, gemm.n, 1, b.shape[2], in_vectors=False)
        else:
            yield Columns(b, 0, gemm.n, b.shape[2], 1, in_vectors=not gemm.strided and b.shape[2] % 4 == 0)
        return
    form = gemm.b_form or WeightForm(None, b.shape[2 if gemm.b_transposed else 1], b.dtype, lambda columns, _: columns)
    column_bytes = b.shape[0] * form.depth * form.dtype.itemsize
    max_columns = max(k.capabilities.binding_bytes // column_bytes // 4 * 4, 4)
    for first in range(0, gemm.n, max_columns):
        count = min(max_columns, gemm.n - first)
        shape = (b.shape[0], form.depth, round_up(count, 4))
        key = (first, gemm.b_transposed, form.key, shape)
        packing = Packing(key, partial(_pack_columns, first, count, gemm.b_transposed, form))
        packed = Tensor(shape, Storage(form.dtype, math.prod(shape), b.storage.label, b.constant, packing))
        yield Columns(packed, first, count, 4, form.depth, in_vectors=True)


def _pack_columns(first: int, count: int, transposed: bool, form: WeightForm, b: Array) -> Array:
    """`count` of B's columns, in panels."""
    if transposed:
        b = b.swapaxes(1, 2)
    return in_panels(form.apply(b[:, :, first : first + count], first))


def in_panels(columns: Array) -> Array:
    """[matrices, k, n] as [matrices, n / 4, k, 4], in which the vectors of four columns are contiguous along k.

    Every tiling reads that without gaps, so one copy of a weight serves any number of rows.
    """
    if missing := -columns.shape[2] % 4:
        columns = np.pad(columns, [(0, 0), (0, 0), (0, missing)])
    matrices, depth, n = columns.shape
    if columns.strides[2] != columns.itemsize:
        return columns.reshape(matrices, depth, n // 4, 4).swapaxes(1, 2)
    # NumPy moves whole vectors much faster than their elements.
    vectors = columns.view(f"V{4 * columns.itemsize}").swapaxes(1, 2)
    return np.ascontiguousarray(vectors).view(columns.dtype).reshape(matrices, n // 4, depth, 4)
