"""Dispatches the kernels that extend `gemm.wgsl`: matmuls, and convolutions as implicit GEMMs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.kernels.epilogue import Epilogue, with_epilogue
from onnxscope.engine.gpu.kernels.reduce import reduce
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, ceil_div, round_up
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes

# Longer sums are cut into parts, which keeps them precise and within the drivers' limit on loops.
_MAX_SUM_LENGTH = 16384
# The workgroup memory that a shared tiling takes.
_SHARED_TILE_BYTES = 8192


@dataclass(frozen=True)
class Tiling:
    """How a GEMM's result is divided among threads.

    A workgroup has row_lanes × quad_lanes threads, and each sums rows × quads vectors of four columns.
    """

    name: str
    row_lanes: int
    quad_lanes: int
    rows: int
    quads: int
    shared: bool = False  # the tiles of A and B pass through workgroup memory

    @property
    def tile_rows(self) -> int:
        return self.row_lanes * self.rows

    @property
    def tile_quads(self) -> int:
        return self.quad_lanes * self.quads


WORKGROUP_TILES = Tiling("workgroup tiles", 16, 16, 4, 1, shared=True)
# A software adapter's lanes are SIMD lanes. Spread over rows, they share each load of B.
REGISTER_TILES = Tiling("register tiles", 8, 1, 4, 4)
WIDE_REGISTER_TILES = Tiling("wide register tiles", 8, 1, 2, 8)
SMALL_REGISTER_TILES = Tiling("small register tiles", 8, 8, 4, 1)
SINGLE_ROWS = Tiling("single rows", 1, 64, 1, 1)
TILINGS = {t.name: t for t in (WORKGROUP_TILES, REGISTER_TILES, WIDE_REGISTER_TILES, SMALL_REGISTER_TILES, SINGLE_ROWS)}


def _default_tiling(capabilities: Capabilities, rows: int) -> Tiling:
    if rows <= 4:
        return SINGLE_ROWS
    return REGISTER_TILES if capabilities.software else WORKGROUP_TILES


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
    a_zero: Tensor | None = None  # one value, taken from each element of A
    # For a template with its own `load_b`, which then takes `b` as it is.
    b_operands: Mapping[str, Tensor | None] = field(default_factory=dict)


def multiply(k: Builder, gemm: Gemm, epilogue: Epilogue, dtype: DType | None = None) -> Tensor:
    """Runs the GEMM and its epilogue. `dtype` is the result's, where the epilogue turns the sums into another type."""
    dtype = dtype or gemm.dtype
    if gemm.k > _MAX_SUM_LENGTH:
        # Split-K: each part of the sum gets a result of its own, and a reduction adds them.
        wide = FLOAT32 if gemm.dtype.kind == "f" else gemm.dtype
        parts = _dispatch(k, gemm, ceil_div(gemm.k, _MAX_SUM_LENGTH), wide, Epilogue())
        return epilogue.apply(k, reduce(k, "ReduceSum", parts, (0,), 0), dtype)

    def run_whole(built_in: Epilogue) -> Tensor:
        result_type = gemm.dtype if built_in == Epilogue() else dtype
        return _dispatch(k, gemm, 1, result_type, built_in)

    return with_epilogue(k, epilogue, gemm.shape, gemm.column_axis, dtype, run_whole)


def _choose_tiling(k: Builder, gemm: Gemm) -> Tiling:
    sizes = (gemm.template, gemm.dtype.name, gemm.batches, gemm.m, gemm.k, gemm.n, *gemm.settings.values())
    default = _default_tiling(k.capabilities, gemm.m)
    # Stored autotuning results know a GEMM by the key "product".
    return TILINGS[k.choose("product", sizes, [default.name, *TILINGS])]


def _dispatch(k: Builder, gemm: Gemm, parts: int, dtype: DType, epilogue: Epilogue) -> Tensor:
    """Dispatches once for each block of B's columns. With several `parts`, the result has a first axis for them."""
    result = k.new((parts, *gemm.shape) if parts > 1 else gemm.shape, dtype)
    tiling = _choose_tiling(k, gemm)
    lanes = tiling.row_lanes * tiling.quad_lanes
    part_depth = ceil_div(gemm.k, parts)
    m_tiles = ceil_div(gemm.m, tiling.tile_rows)
    for first_n, n, b, transposed in _column_blocks(k, gemm):
        n_tiles = ceil_div(n, 4 * tiling.tile_quads)
        loads_vectors = not transposed and not gemm.strided and b.shape[2] % 4 == 0
        layout = {
            "m": gemm.m, "n": n, "k": gemm.k, "first_n": first_n, "m_tiles": m_tiles, "n_tiles": n_tiles,
            "parts": parts, "part_depth": part_depth, "part_stride": math.prod(gemm.shape),
            "b_matrix_stride": math.prod(b.shape[1:]),
            "b_k_stride": 1 if transposed else b.shape[2],
            "b_n_stride": b.shape[2] if transposed else 1,
        }  # fmt: skip
        k.dispatch(
            gemm.template,
            {"a": gemm.a, "a_zero": gemm.a_zero, "b": b, **gemm.b_operands, **epilogue.operands},
            {"y": result},
            {**layout, **gemm.parameters, **epilogue.parameters},
            threads=gemm.batches * parts * m_tiles * n_tiles * lanes,
            workgroup=lanes,
            workgroup_bytes=_SHARED_TILE_BYTES if tiling.shared else 0,
            loop_iterations=2 * part_depth,
            vectors=("b",) if loads_vectors else (),
            variant=f"{gemm.template}, {tiling.name}",
            flops=2 * gemm.batches * gemm.m * n * gemm.k,
            by_group=True,
            tiling=tiling,
            sum_type=k.computed_type(gemm.dtype),
            **gemm.settings,
            **epilogue.settings(gemm.shape, gemm.column_axis),
        )
    return result


def _column_blocks(k: Builder, gemm: Gemm) -> Iterator[tuple[int, int, Tensor, bool]]:
    """B as (first column, columns, tensor, transposed). A weight is packed for vector loads, and cut to fit."""
    b = gemm.b
    if b.constant is None or gemm.b_operands or gemm.strided or not b.size:
        yield 0, gemm.n, b, gemm.b_transposed
        return
    column_bytes = b.shape[0] * gemm.k * b.dtype.itemsize
    max_columns = max(k.capabilities.binding_bytes // column_bytes // 4 * 4, 4)
    for first in range(0, gemm.n, max_columns):
        count = min(max_columns, gemm.n - first)
        shape = (b.shape[0], gemm.k, round_up(count, 4))
        key = (first, gemm.b_transposed)
        packed = b.packed(shape, key, partial(_pack_columns, first, count, gemm.b_transposed))
        yield first, count, packed, False


def _pack_columns(first: int, count: int, transposed: bool, b: Array) -> Array:
    """`count` of B's columns as [matrices, k, n], padded to whole vectors of four."""
    if transposed:
        b = b.swapaxes(1, 2)
    columns = b[:, :, first : first + count]
    if count % 4 == 0:
        return columns
    return np.pad(columns, [(0, 0), (0, 0), (0, -count % 4)])
