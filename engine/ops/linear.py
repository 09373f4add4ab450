"""MatMul, Gemm and Einsum."""

import math

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.arithmetic import require_one_type
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


def matmul_flops(node: NodeShapes) -> int:
    """One multiply-add for each output element and each position of the axis that is summed over."""
    a = node.inputs[0]
    summed_axis = -1
    if node.attributes.get("transA") and len(a) > 1:
        summed_axis = 0 if node.attributes.get("transBatchA") else -2
    return 2 * node.output_size * a[summed_axis]


def _einsum_flops(node: NodeShapes) -> int:
    """The FLOPs of contracting the operands in pairs, from the left."""
    left_side, _, result_labels = node.attributes["equation"].replace(" ", "").partition("->")
    sizes: dict[object, int] = {}
    operands: list[set[object]] = []
    for term, shape in zip(left_side.split(","), node.inputs, strict=True):
        # The axes of an ellipsis are labelled by number, from its end, since that is how they broadcast.
        before, _, after = term.partition("...")
        ellipsis_rank = len(shape) - len(before) - len(after)
        labels: list[object] = [*before, *reversed(range(ellipsis_rank)), *after]
        sizes |= {label: max(size, sizes.get(label, 0)) for label, size in zip(labels, shape, strict=True)}
        operands.append(set(labels))

    held = operands[0]
    flops = 0
    for index, operand in enumerate(operands[1:], 1):
        flops += 2 * math.prod(sizes[label] for label in held | operand)
        # A label is carried along if only one of the pair has it, or if it is needed later.
        needed_later = set[object]().union(*operands[index + 1 :], result_labels)
        shared_and_kept = {label for label in held & operand if label in needed_later or isinstance(label, int)}
        held = (held ^ operand) | shared_and_kept
    return flops or math.prod(node.inputs[0])


@op("MatMul", kind=Kind.MATMUL, cost=matmul_flops, widen=True)
def matmul(a: Array, b: Array) -> Array:
    require_one_type(a, b)
    if a.ndim > 2 and b.ndim == 2 and a.size:
        # One large GEMM, where NumPy would make one per batch.
        return np.asarray(a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


@op("Gemm", kind=Kind.MATMUL, cost=matmul_flops, widen=True)
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    if b.ndim != 2:
        raise InvalidNodeError("B must be a matrix")
    if transA and a.ndim > 1:
        a = a.mT
    if transB:
        b = b.T
    result = matmul(a, b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result = result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)
    return np.asarray(result, a.dtype)


@op("Einsum", kind=Kind.MATMUL, cost=_einsum_flops, widen=True)
def einsum(*operands: Array, equation: str) -> Array:
    return np.asarray(np.einsum(equation.replace(" ", ""), *operands, optimize=True), operands[0].dtype)
