"""MatMul, Gemm and the fully connected node."""

import math
from collections.abc import Sequence

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel, same_type
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.gemm import Gemm, multiply
from onnxscope.engine.gpu.tensors import Tensor, broadcast_strides, merge_axes, strides_of
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType
from onnxscope.engine.ops.common import InvalidNodeError, Sizes
from onnxscope.engine.records.profile import FallbackCause


def matmul_gemm(a: Tensor, b: Tensor, dtype: DType, a_transposed: bool = False, b_transposed: bool = False) -> Gemm:
    """Describes a·b as a GEMM, with NumPy's rules for vectors and for broadcasting batches."""
    if not a.ndim or not b.ndim:
        raise InvalidNodeError("it cannot multiply scalars")
    a_shape = a.shape if a.ndim > 1 else (1, *a.shape)
    b_shape = b.shape if b.ndim > 1 else (*b.shape, 1)
    m, depth = _matrix_sizes(a_shape, a_transposed)
    b_depth, n = _matrix_sizes(b_shape, b_transposed)
    if depth != b_depth:
        raise InvalidNodeError(f"the inner sizes {depth} and {b_depth} differ")
    batch = np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    shape = batch
    if a.ndim > 1:
        shape += (m,)
    if b.ndim > 1:
        shape += (n,)
    sizes, strides = merge_axes(batch, [broadcast_strides(each[:-2], batch) for each in (a_shape, b_shape)])
    matrices = math.prod(b_shape[:-2])
    batches = math.prod(batch)
    if matrices == 1 and not a_transposed:
        # With one B for all, the batch is just more rows of A.
        m *= batches
        batches = 1
        sizes = []
        strides = [[], []]
    return Gemm(
        template="matmul",
        a=a,
        b=b.view(matrices, *b_shape[-2:]),
        b_transposed=b_transposed,
        batches=batches,
        m=m,
        k=depth,
        n=n,
        shape=shape,
        column_axis=len(shape) - 1,
        dtype=dtype,
        parameters={
            "size": sizes, "a_batch": [each * m * depth for each in strides[0]], "b_batch": strides[1],
            "y_batch": [each * m * n for each in strides_of(tuple(sizes))],
            "a_m_stride": 1 if a_transposed else depth, "a_k_stride": m if a_transposed else 1,
            "y_m_stride": n, "y_n_stride": 1, "columns_per_batch": 0,
        },
        settings={"batch_rank": len(sizes)},
        a_aligned=depth % 4 == 0 and not a_transposed,
    )  # fmt: skip


def _matrix_sizes(shape: Sizes, transposed: bool) -> tuple[int, int]:
    rows, columns = shape[-2:]
    return (columns, rows) if transposed else (rows, columns)


@kernel("MatMul")
def matmul(k: Builder, a: Tensor, b: Tensor) -> Tensor:
    if k.computed_type(a.dtype) not in ("f32", "i32", "u32"):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_TYPE, f"its kernel does not take {a.dtype}")
    return multiply(k, matmul_gemm(a, b, same_type(a, b)), Epilogue())


@kernel("Gemm")
def gemm(
    k: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    k.require_float(a)
    if b.ndim != 2:
        raise InvalidNodeError("B must be a matrix")
    described = matmul_gemm(a, b, same_type(a, b, c), bool(transA) and a.ndim > 1, bool(transB))
    factors = {"alpha": float(alpha), "beta": float(beta)}
    if c is None or beta == 0:
        return multiply(k, described, Epilogue("sum * p.alpha", parameters=factors))
    broadcast_strides(c.shape, described.shape)  # Raises unless C broadcasts to the result.
    return multiply(k, described, Epilogue("sum * p.alpha + bias * p.beta", operands={"bias": c}, parameters=factors))


@kernel("FullyConnected", domain=ENGINE_DOMAIN)
def fully_connected(
    k: Builder,
    a: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    slope: Tensor | None = None,
    *,
    transB: int = 0,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Tensor:
    k.require_float(a)
    described = matmul_gemm(a, w, same_type(a, w, bias, residual, slope), b_transposed=bool(transB))
    return multiply(k, described, Epilogue.fused(bias, residual, slope, activation, activation_params))
