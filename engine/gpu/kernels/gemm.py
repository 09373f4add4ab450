"""Dispatches the kernels that extend `gemm.wgsl`: matrix products, and convolutions seen as such."""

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
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, round_up
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes

# Longer sums are cut into parts, which keeps them precise and within the drivers' limit on loops.
_LONGEST_SUM = 16384


@dataclass(frozen=True)
class Tiling:
    """A workgroup has row_lanes × quad_lanes threads, and each sums rows × quads vectors of four columns."""

    name: str
    row_lanes: int
    quad_lanes: int
    rows: int
    quads: int
    shared: bool = False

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
    template: str
    a: Tensor
    b: Tensor  # [matrices, k, n], or [matrices, n, k] if `b_transposed`
    b_transposed: bool
    batches: int
    m: int
    k: int
    n: int
    shape: Sizes  # of the result
    column_axis: int
    dtype: DType
    parameters: Mapping[str, Parameter]
    settings: Mapping[str, Any]
    strided: bool = False  # the parameters say where B's elements lie
    a_zero: Tensor | None = None  # one value, taken from each element of A
    # For a template with its own `load_b`, which then takes `b` as it is.
    b_operands: Mapping[str, Tensor | None] = field(default_factory=dict)


def multiply(k: Builder, product: Gemm, epilogue: Epilogue, dtype: DType | None = None) -> Tensor:
    """`dtype` is the result's, where the epilogue turns the sums into another type."""
    dtype = dtype or product.dtype
    if product.k <= _LONGEST_SUM:

        def whole(ending: Epilogue) -> Tensor:
            return _dispatch(k, product, 1, product.dtype if ending == Epilogue() else dtype, ending)

        return with_epilogue(k, epilogue, product.shape, product.column_axis, dtype, whole)
    wide = FLOAT32 if product.dtype.kind == "f" else product.dtype
    parts = _dispatch(k, product, -(-product.k // _LONGEST_SUM), wide, Epilogue())
    return epilogue.apply(k, reduce(k, "ReduceSum", parts, (0,), 0), dtype)


def _dispatch(k: Builder, product: Gemm, parts: int, dtype: DType, epilogue: Epilogue) -> Tensor:
    result = k.new((parts, *product.shape) if parts > 1 else product.shape, dtype)
    sizes = (
        product.template,
        product.dtype.name,
        product.batches,
        product.m,
        product.k,
        product.n,
        *product.settings.values(),
    )
    # Stored autotuning results know a GEMM by the key "product".
    tiling = TILINGS[k.choose("product", sizes, [_default_tiling(k.capabilities, product.m).name, *TILINGS])]
    part_depth = -(-product.k // parts)
    for first_n, n, b, transposed in _column_blocks(k, product):
        m_tiles, n_tiles = -(-product.m // tiling.tile_rows), -(-n // (4 * tiling.tile_quads))
        lanes = tiling.row_lanes * tiling.quad_lanes
        layout = {
            "m": product.m, "n": n, "k": product.k, "first_n": first_n, "m_tiles": m_tiles, "n_tiles": n_tiles,
            "parts": parts, "part_depth": part_depth, "part_stride": math.prod(product.shape),
            "b_matrix_stride": math.prod(b.shape[1:]),
            "b_k_stride": 1 if transposed else b.shape[2],
            "b_n_stride": b.shape[2] if transposed else 1,
        }  # fmt: skip
        k.dispatch(
            product.template,
            {"a": product.a, "a_zero": product.a_zero, "b": b, **product.b_operands, **epilogue.operands},
            {"y": result},
            {**layout, **product.parameters, **epilogue.parameters},
            threads=product.batches * parts * m_tiles * n_tiles * lanes,
            workgroup=lanes,
            workgroup_bytes=8192 * tiling.shared,
            loop_trips=2 * part_depth,
            vectors=("b",) if not (transposed or product.strided) and b.shape[2] % 4 == 0 else (),
            variant=f"{product.template}, {tiling.name}",
            flops=2 * product.batches * product.m * n * product.k,
            by_group=True,
            tiling=tiling,
            sum_type=k.computed_type(product.dtype),
            **product.settings,
            **epilogue.settings(product.shape, product.column_axis),
        )
    return result


def _column_blocks(k: Builder, product: Gemm) -> Iterator[tuple[int, int, Tensor, bool]]:
    """B as (first column, columns, tensor, transposed). A weight is packed for vector loads, and cut to fit."""
    b = product.b
    if b.constant is None or product.b_operands or product.strided or not b.size:
        yield 0, product.n, b, product.b_transposed
        return
    column_bytes = b.shape[0] * product.k * b.dtype.itemsize
    most = max(k.capabilities.binding_bytes // column_bytes // 4 * 4, 4)
    for first in range(0, product.n, most):
        count = min(most, product.n - first)
        shape, key = (b.shape[0], product.k, round_up(count, 4)), (first, product.b_transposed)
        yield first, count, b.packed(shape, key, partial(_pack_columns, first, count, product.b_transposed)), False


def _pack_columns(first: int, count: int, transposed: bool, b: Array) -> Array:
    columns = (b.swapaxes(1, 2) if transposed else b)[:, :, first : first + count]
    return np.pad(columns, [(0, 0), (0, 0), (0, -count % 4)]) if count % 4 else columns
