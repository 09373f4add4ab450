"""Fused attention: two GEMMs that read and write through strides, around a softmax that masks."""

import math
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.gpu.builder import Builder, Parameter, kernel, same_type
from onnxscope.engine.gpu.kernels.copy import expand
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.gemm import Gemm, multiply
from onnxscope.engine.gpu.kernels.rows import dispatch_rows
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, broadcast_strides, merge_axes, strides_of
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType
from onnxscope.engine.ops.common import InvalidNodeError, Sizes


@dataclass(frozen=True)
class _Matrices:
    """A batch of matrices: a tensor seen through a transposition, without moving its elements."""

    tensor: Tensor
    shape: Sizes
    strides: list[int]

    @staticmethod
    def of(tensor: Tensor, order: list[int]) -> "_Matrices":
        if sorted(order) != list(range(tensor.ndim)):
            raise InvalidNodeError(f"{order} is not a permutation of its axes")
        strides = broadcast_strides(tensor.shape, tensor.shape)
        return _Matrices(tensor, tuple(tensor.shape[axis] for axis in order), [strides[axis] for axis in order])

    def batch_strides(self, rank: int) -> list[int]:
        """The strides of the batch axes, broadcast to a batch of this rank."""
        return [0] * (rank + 2 - len(self.shape)) + self.strides[:-2]


def _strided_gemm(a: _Matrices, b: _Matrices, order: list[int], dtype: DType) -> Gemm:
    """Describes the GEMM a·b, whose result is stored transposed by `order`."""
    m, depth = a.shape[-2:]
    b_depth, n = b.shape[-2:]
    if depth != b_depth:
        raise InvalidNodeError(f"the inner sizes {depth} and {b_depth} differ")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = tuple((*batch, m, n)[axis] for axis in order)
    y_strides = [strides_of(shape)[order.index(axis)] for axis in range(len(order))]
    sizes, steps = merge_axes(batch, [a.batch_strides(len(batch)), b.batch_strides(len(batch)), y_strides[:-2]])
    parameters: dict[str, Parameter] = {
        "size": sizes, "a_batch": steps[0], "b_batch": steps[1], "y_batch": steps[2], "b_matrix_stride": 1,
        "a_m_stride": a.strides[-2], "a_k_stride": a.strides[-1],
        "b_k_stride": b.strides[-2], "b_n_stride": b.strides[-1],
        "y_m_stride": y_strides[-2], "y_n_stride": y_strides[-1], "columns_per_batch": 0,
    }  # fmt: skip
    return Gemm(
        template="matmul",
        a=a.tensor,
        b=b.tensor.view(1, 1, b.tensor.size),
        b_transposed=False,
        batches=math.prod(batch),
        m=m,
        k=depth,
        n=n,
        shape=shape,
        column_axis=order.index(len(order) - 1),
        dtype=dtype,
        parameters=parameters,
        settings={"batch_rank": len(sizes)},
        strided=True,
    )


@kernel("FusedAttention", domain=ENGINE_DOMAIN)
def fused_attention(
    k: Builder,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    q_perm: list[int],
    k_perm: list[int],
    v_perm: list[int],
    perm: list[int],
    masking: str = "add",
    fill: float = 0.0,
    nan_to_zero: int = 0,
) -> Tensor:
    """softmax(scale · Q·K + mask) · V, where each operand and the result is transposed by its `perm`."""
    k.require_float(queries)
    dtype = same_type(queries, keys, values)
    in_order = sorted(perm)
    scoring = _strided_gemm(_Matrices.of(queries, q_perm), _Matrices.of(keys, k_perm), in_order, FLOAT32)
    scores = multiply(k, scoring, Epilogue("sum * p.factor", parameters={"factor": float(scale)}))
    if mask is not None:
        scores = expand(k, scores, list(mask.shape))
    strides = broadcast_strides(mask.shape if mask else (), scores.shape)
    sizes, (row_strides,) = merge_axes(scores.shape[:-1], [strides[:-1]])
    weights = k.new(scores.shape, FLOAT32)
    dispatch_rows(
        k,
        "softmax",
        {"x": scores, "mask": mask},
        {"y": weights},
        (math.prod(scores.shape[:-1]), scores.shape[-1], 1),
        {"size": sizes, "mask_stride": row_strides, "mask_step": strides[-1], "fill": float(fill)},
        sweeps=3,
        logarithm=False,
        rank=len(sizes),
        masking=masking,
        nan_to_zero=nan_to_zero,
    )
    mixing = _strided_gemm(_Matrices.of(weights, in_order), _Matrices.of(values, v_perm), perm, dtype)
    return multiply(k, mixing, Epilogue())
