"""The axes along which an operator treats each entry by itself, and which can therefore carry the batch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from onnxscope.engine.ops.operators import Trait, operator_of
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.passes.edits.batch.site import Site


@dataclass(frozen=True)
class Lane:
    """One such axis, in each input that has it and in each output."""

    inputs: Mapping[int, int]
    outputs: tuple[int, ...]  # the last stands for any further ones
    broadcasts: bool = False  # whether an input of size 1 along it serves all entries


# Beyond the first, the inputs that hold something for each sample.
_PER_SAMPLE_INPUTS = {
    "Attention": (1, 2, 3, 4, 5, 6),
    "DeformConv": (2, 4),
    "GridSample": (1,),
    "MaxUnpool": (1,),
    "RotaryEmbedding": (1, 2, 3),
}
# The shapes of their results depend on the data, or one result is drawn from all samples.
_WITHOUT_LANES = (
    *("Compress", "ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "RoiAlign", "Unique"),
    *("SequenceErase", "SequenceInsert", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
)


def is_elementwise(site: Site) -> bool:
    operator = operator_of(site.node)
    return operator.has(Trait.ELEMENTWISE) or operator.has(Trait.ELEMENTWISE_IN_FIRST_INPUT)


def is_reduction(site: Site) -> bool:
    return operator_of(site.node).has(Trait.REDUCES_AXES)


def works_along_an_axis(site: Site) -> bool:
    """Whether the attribute `axis` says where the node works."""
    operator = operator_of(site.node)
    return operator.has(Trait.WORKS_ALONG_AXIS) or operator.has(Trait.NORMALIZES_TRAILING_AXES)


def _axis_attribute(site: Site) -> int:
    """The node's `axis`, or else the default in its operator's signature at this opset."""
    entry = OPERATORS.find_by_name(site.op, site.opset)
    assert entry is not None
    return int(site.attribute("axis", entry.parameters["axis"].default))


def data_inputs(site: Site) -> list[int]:
    """The inputs of an operator that works along axes, without its parameters and weights."""
    takes_several = site.op in ("Concat", "GatherElements", "Scatter", "ScatterElements", "SequenceConstruct")
    return site.given if takes_several else [0]


def working_axes(site: Site) -> list[int] | None:
    """The axes of its first input that a node works along. None for an operator that has no such notion."""
    rank = site.rank()
    if is_reduction(site):
        axes = site.parameter("axes", 1) or ([] if site.attribute("noop_with_empty_axes") else range(rank))
    elif operator_of(site.node).has(Trait.ACCUMULATES):
        axes = site.parameter("axis", 1) or []
    elif works_along_an_axis(site):
        is_old_softmax = site.op in ("Hardmax", "LogSoftmax", "Softmax") and site.opset < 13
        axis = _axis_attribute(site) % max(rank, 1)
        takes_the_rest = is_old_softmax or operator_of(site.node).has(Trait.NORMALIZES_TRAILING_AXES)
        axes = range(axis, rank) if takes_the_rest else [axis]
    else:
        return None
    return [axis % rank for axis in axes if rank]


def lanes_of(site: Site) -> list[Lane]:
    if is_elementwise(site):
        return _broadcast_lanes(site, site.given, len(site.result_shape))
    if (axes := working_axes(site)) is not None:
        return _lanes_beside(site, axes)
    if site.op in _WITHOUT_LANES:
        return []
    is_known = site.op in _LANES and (not site.node.domain or site.op == "DynamicQuantizeLSTM")
    return _LANES[site.op](site) if is_known else _leading_lane(site)


def _broadcast_lanes(site: Site, inputs: Iterable[int], rank: int, own_axes: int = 0) -> list[Lane]:
    """The lanes of the result's axes, to which inputs are aligned at the end. `own_axes` at the end are left out."""
    lanes = []
    for axis in range(rank - own_axes):
        axes = {at: axis - rank + site.rank(at) for at in inputs}
        lanes.append(Lane({at: each for at, each in axes.items() if each >= 0}, (axis,), broadcasts=True))
    return lanes


def _lanes_beside(site: Site, working: Iterable[int]) -> list[Lane]:
    """A lane for each axis that the node does not work along. The result may lack the others."""
    kept = [axis for axis in range(site.rank()) if axis not in set(working)]
    keeps_rank = len(site.result_shape) == site.rank()
    inputs = data_inputs(site)
    return [Lane(dict.fromkeys(inputs, axis), (axis if keeps_rank else at,)) for at, axis in enumerate(kept)]


def _leading_lane(site: Site) -> list[Lane]:
    """Convolutions, pools, norms and most others take the batch first. The proof shows if one does not."""
    if not site.shape() or site.result_shape[:1] != site.shape()[:1]:
        return []
    if site.node.domain:
        others = list(site.batched)
    else:
        # A mask or a table of lower rank is one for all samples.
        lowest = {"Attention": {3: 4}, "RotaryEmbedding": {1: 3, 2: 3}}.get(site.op, {})
        others = [at for at in _PER_SAMPLE_INPUTS.get(site.op, ()) if site.rank(at) >= lowest.get(at, 1)]
    return [Lane(dict.fromkeys((0, *others), 0), (0,))]


def _matmul(site: Site) -> list[Lane]:
    """[…, m, k] × […, k, n] → […, m, n], where a vector has no m or no n."""
    rank = len(site.result_shape)
    has_rows = site.rank(0) > 1
    has_columns = site.rank(1) > 1
    if has_rows and has_columns:
        lanes = _broadcast_lanes(site, (0, 1), rank, own_axes=2)
    else:
        matrix = 0 if has_rows else 1
        lanes = [Lane({matrix: axis}, (axis,)) for axis in range(rank - 1)]
    if has_rows:
        lanes.append(Lane({0: site.rank(0) - 2}, (rank - 2 if has_columns else rank - 1,)))
    if has_columns:
        lanes.append(Lane({1: site.rank(1) - 1}, (rank - 1,)))
    return lanes


def _gemm(site: Site) -> list[Lane]:
    rows, columns = _broadcast_lanes(site, [at for at in site.given if at == 2], 2)
    return [
        Lane({0: site.attribute("transA", 0), **rows.inputs}, (0,), broadcasts=True),
        Lane({1: 1 - site.attribute("transB", 0), **columns.inputs}, (1,), broadcasts=True),
    ]


def einsum_terms(site: Site) -> tuple[list[str], str]:
    """The letters of each operand and of the result. Digits stand for the axes of an ellipsis."""
    left, arrow, result = site.attribute("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        result = "".join(["...", *once] if "..." in left else once)

    def expand_ellipsis(term: str, rank: int) -> str:
        return term.replace("...", "".join(str(at) for at in reversed(range(rank - len(term) + 3))))

    operands = [expand_ellipsis(term, site.rank(at)) for at, term in enumerate(terms)]
    return operands, expand_ellipsis(result, len(site.result_shape))


def _einsum(site: Site) -> list[Lane]:
    terms, result = einsum_terms(site)
    return [
        Lane({at: term.index(letter) for at, term in enumerate(terms) if letter in term}, (axis,))
        for axis, letter in enumerate(result)
        if all(term.count(letter) <= 1 for term in terms)
    ]


def _transpose(site: Site) -> list[Lane]:
    order = site.attribute("perm", range(site.rank())[::-1])
    return [Lane({0: source}, (axis,)) for axis, source in enumerate(order)]


def _gather(site: Site) -> list[Lane]:
    """data[pre, n, post] at indices → [pre, indices, post]."""
    picked = site.attribute("axis", 0) % site.rank()
    return [
        *(Lane({0: axis}, (axis,)) for axis in range(picked)),
        *(Lane({1: axis}, (picked + axis,)) for axis in range(site.rank(1))),
        *(Lane({0: axis}, (axis + site.rank(1) - 1,)) for axis in range(picked + 1, site.rank())),
    ]


def _gather_nd(site: Site) -> list[Lane]:
    shared = site.attribute("batch_dims", 0)
    first_kept = shared + site.shape(1)[-1]
    return [
        *(Lane({0: axis, 1: axis}, (axis,)) for axis in range(shared)),
        *(Lane({1: axis}, (axis,)) for axis in range(shared, site.rank(1) - 1)),
        *(Lane({0: axis}, (axis - first_kept + site.rank(1) - 1,)) for axis in range(first_kept, site.rank())),
    ]


def _scatter_nd(site: Site) -> list[Lane]:
    kept = range(site.shape(1)[-1], site.rank())
    return [Lane({0: axis, 2: axis - site.rank() + site.rank(2)}, (axis,)) for axis in kept]


def sliced_axes(site: Site) -> list[int]:
    axes = site.parameter("axes", 3) or range(len(site.parameter("starts", 1) or ()))
    return [axis % site.rank() for axis in axes]


def _slice(site: Site) -> list[Lane]:
    """An axis that is taken whole is a lane too, once its end has been opened."""
    axes = sliced_axes(site)
    steps = site.parameter("steps", 4) or [1] * len(axes)
    name = site.node.inputs[0].name if site.node.inputs[0] else None

    def is_whole(axis: int, step: int) -> bool:
        size = site.shape()[axis]
        always = size == 1 or (
            site.tracker.sample_run.is_fixed(name or "", axis) and all(map(site.is_constant, (1, 2)))
        )
        return always and step == 1 and site.result_shape[axis] == size

    return _lanes_beside(site, [axis for axis, step in zip(axes, steps, strict=True) if not is_whole(axis, step)])


def _pad(site: Site) -> list[Lane]:
    pads = site.parameter("pads", 1) or []
    axes = site.parameter("axes", 3) or range(site.rank())
    padded = [axis % site.rank() for at, axis in enumerate(axes) if pads[at] or pads[at + len(axes)]]
    lanes = _lanes_beside(site, padded)
    # Pads that are computed may be zero only at these sizes.
    return lanes if site.is_constant(1) else lanes[:1]


def _unchanged_sizes(site: Site) -> list[Lane]:
    """For Expand and Tile: the axes that keep their size."""
    lanes = _broadcast_lanes(site, [0], len(site.result_shape))
    return [lane for lane in lanes if lane.inputs]


def _resize(site: Site) -> list[Lane]:
    return [Lane({0: 0}, (0,))] if site.rank() > 1 else []


def _recurrent(site: Site) -> list[Lane]:
    """X is [steps, batch, …], the states [directions, batch, …] and Y [steps, directions, batch, …]."""
    is_batch_first = site.attribute("layout", 0)
    axis = 0 if is_batch_first else 1
    inputs = {0: axis, 4: 0, 5: axis, 6: axis}
    return [Lane({at: inputs[at] for at in site.given if at in inputs}, (0, 0) if is_batch_first else (2, 1))]


def _quantization(site: Site) -> list[Lane]:
    """A scale for each entry of an axis is a weight, so the batch cannot lie there."""
    has_scales = any(size > 1 for size in site.shape(1))
    return _lanes_beside(site, [site.attribute("axis", 1) % site.rank()] if has_scales else [])


def _one_hot(site: Site) -> list[Lane]:
    new = site.attribute("axis", -1) % len(site.result_shape)
    return [Lane({0: axis}, (axis if axis < new else axis + 1,)) for axis in range(site.rank())]


def _unsqueeze(site: Site) -> list[Lane]:
    rank = len(site.result_shape)
    new = {axis % rank for axis in site.parameter("axes", 1) or ()}
    return [Lane({0: at}, (axis,)) for at, axis in enumerate(each for each in range(rank) if each not in new)]


def _concat_from_sequence(site: Site) -> list[Lane]:
    return _one_hot(site) if site.attribute("new_axis") else _lanes_beside(site, [site.attribute("axis") % site.rank()])


def _reverse_sequence(site: Site) -> list[Lane]:
    axis = site.attribute("batch_axis", 1)
    return [Lane({0: axis, 1: 0}, (axis,))]


_LANES: dict[str, Callable[[Site], list[Lane]]] = {
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    **dict.fromkeys(("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("Expand", "Tile"), _unchanged_sizes),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantization),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("DynamicQuantizeLinear", "SequenceConstruct"), lambda site: _lanes_beside(site, [])),
    "ConcatFromSequence": _concat_from_sequence,
    "Einsum": _einsum,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "OneHot": _one_hot,
    "Pad": _pad,
    "ReverseSequence": _reverse_sequence,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Transpose": _transpose,
    "Trilu": lambda site: _lanes_beside(site, range(site.rank())[-2:]),
    "Unsqueeze": _unsqueeze,
}
