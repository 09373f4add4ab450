"""Sums, extremes and running totals along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Ints, Sizes, axis_in, ints, is_float
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import Trait, per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_LONGEST_FLOAT32_SUM = 4096


def reduced_axes(rank: int, axes: Ints | None, noop_with_empty_axes: int) -> Sizes:
    """The axes that a reduction runs over, counted from the front and sorted."""
    if axes is not None and np.size(axes):
        return tuple(sorted({axis_in(axis, rank) for axis in ints(axes)}))
    return () if noop_with_empty_axes else tuple(range(rank))


def reduced_shape(shape: Sizes, axes: Sizes, keepdims: int) -> Sizes:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value of a type."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _sum(x: Array, axes: Sizes) -> Any:
    # NumPy sums pairwise along the last axis only; elsewhere a long float32 sum would drift.
    is_long = math.prod(x.shape[axis] for axis in axes) > _LONGEST_FLOAT32_SUM and is_float(x.dtype)
    return x.sum(axes, np.float64 if is_long else None, keepdims=True)


def _mean(x: Array, axes: Sizes) -> Any:
    # The standard leaves the mean of nothing open, and ONNX Runtime gives 0.
    return _sum(x, axes) / max(math.prod(x.shape[axis] for axis in axes), 1)


def _euclidean_norm(x: Array, axes: Sizes) -> Any:
    # The squares of integers overflow long before their root does.
    x = x if is_float(x.dtype) else x.astype(np.float64)
    return np.sqrt(_sum(x * x, axes))


def _log_sum_exp(x: Array, axes: Sizes) -> Any:
    x = x if is_float(x.dtype) else x.astype(np.float64)
    largest = x.max(axes, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(largest), largest, 0)
    return np.log(_sum(np.asarray(np.exp(x - shift)), axes)) + shift


_REDUCERS: dict[str, Callable[[Array, Sizes], Any]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes: x.prod(axes),
    "ReduceMax": lambda x, axes: x.max(axes, initial=value_range(x.dtype)[0]),
    "ReduceMin": lambda x, axes: x.min(axes, initial=value_range(x.dtype)[1]),
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": _euclidean_norm,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(reducer: Callable[[Array, Sizes], Any]) -> Callable[..., Array]:
    """The function of a Reduce operator."""

    def reduce(x: Array, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        chosen = reduced_axes(x.ndim, axes, noop_with_empty_axes)
        return np.asarray(reducer(x, chosen)).astype(x.dtype).reshape(reduced_shape(x.shape, chosen, keepdims))

    return reduce


def _arg_reduction(find: Callable[..., Any]) -> Callable[..., Array]:
    """The function of ArgMax or ArgMin."""

    def position(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if not select_last_index:
            return np.asarray(find(x, axis, keepdims=bool(keepdims)), np.int64)
        from_the_end = find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - from_the_end, np.int64)

    return position


def _cumulative(combine: np.ufunc) -> Callable[..., Array]:
    """The function of CumSum or CumProd."""

    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        along = axis_in(int(axis.item()), x.ndim)
        direction = -1 if reverse else 1
        totals = combine.accumulate(np.moveaxis(x, along, 0)[::direction], dtype=x.dtype)
        if exclusive:
            totals = np.concatenate([np.full_like(totals[:1], combine.identity), totals[:-1]])
        return np.moveaxis(totals[::direction], 0, along)

    return running


_reduction_op = partial(op, kind=Kind.REDUCTION, cost=per_element(1), widen=True)

for _name, _reducer in _REDUCERS.items():
    _reduction_op(_name, traits=Trait.REDUCES_AXES)(_reduction(_reducer))
_reduction_op("ArgMax", traits=Trait.WORKS_ALONG_AXIS)(_arg_reduction(np.argmax))
_reduction_op("ArgMin", traits=Trait.WORKS_ALONG_AXIS)(_arg_reduction(np.argmin))
_reduction_op("CumSum", traits=Trait.ACCUMULATES | Trait.UNSAFE_IN_FLOAT16)(_cumulative(np.add))
_reduction_op("CumProd", traits=Trait.ACCUMULATES | Trait.UNSAFE_IN_FLOAT16)(_cumulative(np.multiply))


def _reads_nan(node: KnownNode) -> bool:
    x = node.constants[0]
    return x is not None and is_float(x.dtype) and bool(np.isnan(x).any())


declare_dispute(
    "ArgMax",
    "ArgMin",
    "Hardmax",
    "ReduceMax",
    "ReduceMin",
    case="an input with NaN",
    standard="leaves it open",
    onnx_runtime="skips NaN at some positions, where NumPy always picks it",
    follows=Authority.NUMPY,
    applies=_reads_nan,
)
declare_dispute(
    "ReduceMean",
    case="the mean of no elements",
    standard="leaves it open",
    onnx_runtime="gives 0",
    follows=Authority.ONNX_RUNTIME,
)
declare_dispute(
    "ReduceSum",
    case="a sum of integers that overflows",
    standard="leaves it open",
    onnx_runtime="saturates, where NumPy wraps around",
    follows=Authority.NUMPY,
)
