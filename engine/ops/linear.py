"""Matrix products."""

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.arithmetic import require_one_type
from onnxscope.engine.ops.registry import op


@op("MatMul", widen=True)
def matmul(a: Array, b: Array) -> Array:
    require_one_type(a, b)
    if a.ndim > 2 and b.ndim == 2 and a.size:
        # One large product, where NumPy would make one per batch.
        return np.asarray(a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


@op("Gemm", widen=True)
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    if b.ndim != 2:
        raise ValueError("B must be a matrix")
    result = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result = result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)
    return np.asarray(result, a.dtype)


@op("Einsum", widen=True)
def einsum(*operands: Array, equation: str) -> Array:
    return np.asarray(np.einsum(equation.replace(" ", ""), *operands, optimize=True), operands[0].dtype)
