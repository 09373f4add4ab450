"""Reductions along axes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import onnx

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.kernels.reduce_parts import fold_parts, row_parts
from onnxscope.engine.gpu.kernels.rows import dispatch_rows
from onnxscope.engine.gpu.tensors import FLOAT32, INT32, INT64, Tensor, around
from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.common import Sizes, axis_in
from onnxscope.engine.ops.reduction import reduced_axes, reduced_shape
from onnxscope.engine.records.profile import FallbackCause


@dataclass(frozen=True)
class _Reduction:
    """Folds `term`, a WGSL expression of each element x, into `a`, and gives `finish` of that."""

    fold: str  # sum, product, max or min
    term: str = "x"
    finish: str = "a"
    floats_only: bool = False


_REDUCTIONS = {
    "ReduceSum": _Reduction("sum"),
    "ReduceMean": _Reduction("sum", finish="divide(a, f32(max(p.count, 1)))"),
    "ReduceProd": _Reduction("product"),
    "ReduceMax": _Reduction("max"),
    "ReduceMin": _Reduction("min"),
    "ReduceL1": _Reduction("sum", "abs(x)"),
    "ReduceL2": _Reduction("sum", "x * x", "square_root(a)", floats_only=True),
    "ReduceSumSquare": _Reduction("sum", "x * x"),
    "ReduceLogSum": _Reduction("sum", finish="logarithm(a)", floats_only=True),
}


def fold_forms(k: Builder, fold: str, dtype: DType) -> dict[str, str]:
    """The WGSL `type` to fold in, the value to `start` from, and how to `combine` a and b."""
    value = "u32" if dtype.kind == "b" else k.computed_type(dtype)
    if fold == "sum":
        return {"type": value, "start": f"{value}(0)", "combine": "a + b"}
    if fold == "product":
        return {"type": value, "start": f"{value}(1)", "combine": "a * b"}
    if value == "f32" and fold == "max":
        return {"type": value, "start": "-infinity()", "combine": "maximum(a, b)"}
    if value == "f32":
        return {"type": value, "start": "infinity()", "combine": "minimum(a, b)"}
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The lowest signed value has no literal.
    lowest = f"{value}({low + 1}) - 1" if low else f"{value}(0)"
    highest = f"~{value}(0)" if value == "u64" else f"{value}({high})"
    return {"type": value, "start": lowest if fold == "max" else highest, "combine": f"{fold}(a, b)"}


def reduce(k: Builder, name: str, x: Tensor, axes: Sizes, keepdims: int, dtype: DType | None = None) -> Tensor:
    """Runs the reduction of this operator's name, with one dispatch for each run of neighbouring axes."""
    reduction = _REDUCTIONS[name]
    shape = reduced_shape(x.shape, axes, keepdims)
    if reduction.floats_only:
        k.require_float(x)
    if name == "ReduceMean" and x.dtype.kind != "f":
        raise NotOnGpu(FallbackCause.PRECISION, "the sum behind an integer mean could overflow")
    forms = fold_forms(k, reduction.fold, x.dtype)
    count = math.prod(x.shape[axis] for axis in axes)
    merged = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    runs = [list(run) for reduced, run in groupby(merged, lambda axis: axis in axes) if reduced]
    if not runs:
        # The term and the finish still apply, so this reduces an axis of size 1 after the last.
        runs = [[x.ndim]]
    current = x
    for run in reversed(runs):
        last = run is runs[0]
        partial_type = FLOAT32 if forms["type"] == "f32" else x.dtype
        term = reduction.term if current is x else "x"
        layout = around(current.shape, run[0], run[-1])
        kept = reduced_shape(current.shape, tuple(range(run[0], run[-1] + 1)), 1)
        result = k.new(kept, (dtype or x.dtype) if last else partial_type)
        while parts := row_parts(k, layout):
            current = fold_parts(k, current.view(*layout), parts, partial_type, term, forms)
            layout = around(current.shape, 1, 1)
            term = "x"
        dispatch_rows(
            k,
            "reduce",
            {"x": current},
            {"y": result},
            layout,
            {"count": count},
            sweeps=1,
            term=term,
            finish=reduction.finish if last else "a",
            **forms,
        )
        current = result
    return current.view(*shape)


def _reduction(name: str) -> Callable[..., Tensor]:
    def lower(
        k: Builder,
        x: Tensor,
        axes: Tensor | list[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = reduced_axes(x.ndim, k.ints(axes), noop_with_empty_axes)
        if name == "ReduceLogSumExp":
            return _log_sum_exp(k, x, chosen, keepdims)
        return reduce(k, name, x, chosen, keepdims)

    return lower


for _name in (*_REDUCTIONS, "ReduceLogSumExp"):
    kernel(_name)(_reduction(_name))


def _log_sum_exp(k: Builder, x: Tensor, axes: Sizes, keepdims: int) -> Tensor:
    """log Σ exp(x − m) + m, where m is the largest x, so that no power overflows."""
    k.require_float(x)
    largest = reduce(k, "ReduceMax", x, axes, 1)
    shift = "select(m, 0.0, is_inf(m))"
    powers = map_elements(k, f"exponential(a - {shift})", FLOAT32, {"a": x, "m": largest})
    total = reduce(k, "ReduceSum", powers, axes, 1)
    result = map_elements(k, f"logarithm(a) + {shift}", x.dtype, {"a": total, "m": largest})
    return result.view(*reduced_shape(x.shape, axes, keepdims))


@kernel("GlobalAveragePool", "GlobalMaxPool")
def global_pool(k: Builder, x: Tensor) -> Tensor:
    return reduce(k, "ReduceMax" if k.call.op == "GlobalMaxPool" else "ReduceMean", x, tuple(range(2, x.ndim)), 1)


@kernel("ArgMax", "ArgMin")
def position_of_extreme(
    k: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = axis_in(axis, x.ndim)
    if not x.shape[axis]:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its axis is empty")
    shape = reduced_shape(x.shape, (axis,), keepdims)
    layout = around(x.shape, axis, axis)
    if x.dtype.kind == "f" and row_parts(k, layout):
        return _position_in_long_rows(k, x.view(*layout), bool(select_last_index)).view(*shape)
    result = k.new(shape, INT64)
    forms = fold_forms(k, "max" if k.call.op == "ArgMax" else "min", x.dtype)
    position = "last" if select_last_index else "first"
    dispatch_rows(k, "reduce", {"x": x}, {"y": result}, layout, {}, sweeps=2, term="x", position=position, **forms)
    return result


def _position_in_long_rows(k: Builder, x: Tensor, last: bool) -> Tensor:
    """ArgMax or ArgMin of x [outer, length, inner] as two reductions, which can each take many workgroups."""
    _, length, inner = x.shape
    extreme = reduce(k, "ReduceMax" if k.call.op == "ArgMax" else "ReduceMin", x, (1,), 1)
    expression = "select(p.elsewhere, i / p.inner % p.length, x == extreme || is_nan(x))"
    sizes = {"length": length, "inner": inner, "elsewhere": 0 if last else length - 1}
    positions = map_elements(k, expression, INT32, {"x": x, "extreme": extreme}, **sizes)
    found = reduce(k, "ReduceMax" if last else "ReduceMin", positions, (1,), 1)
    result: Tensor = k.apply("Cast", found, to=onnx.TensorProto.INT64)
    return result
