"""TopK, as a merge sort that drops whatever falls behind the first K of its run."""

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.tensors import INT32, INT64, Tensor, around, ceil_div
from onnxscope.engine.ops.common import InvalidNodeError, axis_in

# The runs that one dispatch merges into each new one.
_FAN_IN = 16


@kernel("TopK", also=frozenset({"k"}))
def top_k(
    builder: Builder,
    x: Tensor,
    wanted: Tensor | None = None,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
    **attributes: int,
) -> tuple[Tensor, Tensor]:
    """Before opset 10, K is an attribute."""
    builder.computed_type(x.dtype)
    axis = axis_in(axis, x.ndim)
    count = attributes["k"] if wanted is None else int(builder.value(wanted).item())
    outer, length, inner = around(x.shape, axis, axis)
    if not 0 <= count <= length:
        raise InvalidNodeError(f"cannot take {count} of {length} elements")
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    values = builder.new(shape, x.dtype)
    indices = builder.new(shape, INT64)

    # Each run stands for `span` elements of a row, and holds the positions of their best. It starts with one each.
    order = None
    span = 1
    while True:
        runs = ceil_div(length, span)
        kept = min(span, count)
        merged_kept = min(span * _FAN_IN, count)
        is_last = runs <= _FAN_IN
        merged = None if is_last else builder.new((outer, inner, ceil_div(runs, _FAN_IN), merged_kept), INT32)
        builder.dispatch(
            "top_k",
            {"x": x, "order": order},
            {"values": values, "indices": indices} if is_last else {"merged": merged},
            {"length": length, "inner": inner, "span": span, "runs": runs, "kept": kept, "merged_kept": merged_kept},
            threads=outer * inner * runs * kept,
            loop_iterations=_FAN_IN * (kept.bit_length() + 2),
            touches_all=False,
            variant="top-k, merge",
            fan_in=_FAN_IN,
            largest=bool(largest),
        )
        if is_last:
            return values, indices
        order = merged
        span *= _FAN_IN
