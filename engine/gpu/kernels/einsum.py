"""Einsum, as copies, sums and matmuls."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.copy import restrided
from onnxscope.engine.gpu.kernels.matmul import matmul
from onnxscope.engine.gpu.kernels.reduce import reduce
from onnxscope.engine.gpu.tensors import Tensor, strides_of
from onnxscope.engine.ops.common import InvalidNodeError

_Labels = list[str]


def _labels(term: str, ellipsis_rank: int) -> _Labels:
    """A label for each axis of a term. Those under an ellipsis are numbered from the right, so that they broadcast."""
    before, dots, after = term.partition("...")
    if not dots:
        return list(term)
    return [*before, *(f".{axis}" for axis in reversed(range(ellipsis_rank))), *after]


def _arranged(k: Builder, x: Tensor, labels: _Labels, wanted: Sequence[str], sizes: Mapping[str, int]) -> Tensor:
    """x with the wanted axes in order: repeated labels give diagonals, and other axes are summed."""
    summed = [label for label in dict.fromkeys(labels) if label not in wanted]
    steps: Counter[str] = Counter()
    for label, size, stride in zip(labels, x.shape, strides_of(x.shape), strict=True):
        steps[label] += stride if size > 1 else 0
    order = [*wanted, *summed]
    moved = restrided(k, x, [sizes[label] for label in order], [steps[label] for label in order])
    if not summed:
        return moved
    return reduce(k, "ReduceSum", moved, tuple(range(len(wanted), len(order))), 0)


def _contract(
    k: Builder,
    left: tuple[Tensor, _Labels],
    right: tuple[Tensor, _Labels],
    kept: Collection[str],
    sizes: Mapping[str, int],
) -> tuple[Tensor, _Labels]:
    """Multiplies two labelled operands in one batched matmul, summing over the labels that are not `kept`."""
    a_labels = list(dict.fromkeys(left[1]))
    b_labels = list(dict.fromkeys(right[1]))
    batch = [label for label in a_labels if label in b_labels and label in kept]
    depth = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels and label in kept]
    columns = [label for label in b_labels if label not in a_labels and label in kept]

    def as_matrices(operand: tuple[Tensor, _Labels], *groups: _Labels) -> Tensor:
        moved = _arranged(k, *operand, [label for group in groups for label in group], sizes)
        return moved.view(*(math.prod(sizes[label] for label in group) for group in groups))

    labels = [*batch, *rows, *columns]
    result = matmul(k, as_matrices(left, batch, rows, depth), as_matrices(right, batch, depth, columns))
    return result.view(*(sizes[label] for label in labels)), labels


@kernel("Einsum")
def einsum(k: Builder, *operands: Tensor, equation: str) -> Tensor:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = []
    for term, x in zip(given.split(","), operands, strict=True):
        named_axes = len(term.replace("...", ""))
        terms.append(_labels(term, x.ndim - named_axes))
    sizes: dict[str, int] = {}
    for labels, x in zip(terms, operands, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise InvalidNodeError(f"the label '{label}' has the sizes {size} and {sizes[label]}")
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in sizes if given.count(label) == 1 and label.isalpha()))
    ellipsis_axes = [label for label in sizes if label.startswith(".")]
    output = _labels(wanted, len(ellipsis_axes))
    current = operands[0], terms[0]
    for index in range(1, len(operands)):
        kept = {*output, *(label for labels in terms[index + 1 :] for label in labels)}
        current = _contract(k, current, (operands[index], terms[index]), kept, sizes)
    return _arranged(k, *current, output, sizes)
