"""Gather and scatter operators."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, Parameter, kernel, same_type
from onnxscope.engine.gpu.kernels.copy import copy_box
from onnxscope.engine.gpu.tensors import Tensor, around, strides_of
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, axis_in
from onnxscope.engine.records.profile import FallbackCause


def _gather(
    k: Builder, x: Tensor, indices: Tensor, result: Tensor, parameters: Mapping[str, Parameter], **settings: Any
) -> Tensor:
    _require_integers(indices)
    inputs = {"x": x, "indices": indices}
    k.dispatch(
        "indexed",
        inputs,
        {"y": result},
        parameters,
        threads=result.size,
        checks_indices=True,
        touches_all=False,
        variant="gather",
        **settings,
    )
    return result


def _require_integers(indices: Tensor) -> None:
    if indices.dtype.kind != "i":
        raise InvalidNodeError("its indices must be signed integers")


@kernel("Gather")
def gather(k: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_in(axis, x.ndim)
    outer, rows, inner = around(x.shape, axis, axis)
    result = k.new((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    parts = {0: x.view(outer, rows, inner)}
    if x.constant is not None and x.storage.nbytes > k.capabilities.binding_bytes:
        parts = _split_table(k, parts[0])
    for first, part in parts.items():
        layout = {"all_rows": rows, "first_row": first, "rows": part.shape[1]}
        _gather(k, part, indices, result, {"size": (outer, indices.size, inner), **layout}, form="axis")
    return result


def _split_table(k: Builder, table: Tensor) -> dict[int, Tensor]:
    """Cuts a constant of [outer, rows, inner] into parts that each fit one binding, by their first row."""
    outer, rows, inner = table.shape
    max_rows = max(k.capabilities.binding_bytes // (outer * inner * table.dtype.itemsize), 1)
    parts = {}
    for first in range(0, rows, max_rows):
        shape = (outer, min(max_rows, rows - first), inner)
        parts[first] = table.packed(shape, first, partial(_rows, first, first + max_rows))
    return parts


def _rows(first: int, stop: int, table: Array) -> Array:
    return table[:, first:stop]


def _element_parameters(x: Tensor, indices: Tensor, axis: int) -> dict[str, Parameter]:
    """The parameters for indices that each replace one coordinate, as GatherElements' do."""
    sizes = zip(indices.shape, x.shape, strict=True)
    if any(used > size for at, (used, size) in enumerate(sizes) if at != axis):
        raise InvalidNodeError("the indices are larger than the data")
    strides = strides_of(x.shape)
    others = [0 if at == axis else stride for at, stride in enumerate(strides)]
    return {"size": indices.shape, "stride": others, "axis_size": x.shape[axis], "axis_stride": strides[axis]}


@kernel("GatherElements")
def gather_elements(k: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    parameters = _element_parameters(x, indices, axis_in(axis, x.ndim))
    return _gather(k, x, indices, k.new(indices.shape, x.dtype), parameters, form="elements", rank=x.ndim)


def _tuple_parameters(x: Tensor, indices: Tensor, batch_dims: int) -> dict[str, Parameter]:
    """The parameters for indices whose last axis holds coordinates, as GatherND's does."""
    end = batch_dims + indices.shape[-1]
    if end > x.ndim or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise InvalidNodeError("the indices do not suit the data")
    sizes = math.prod(x.shape[:batch_dims]), math.prod(indices.shape[batch_dims:-1]), math.prod(x.shape[end:])
    return {"size": sizes, "x_size": x.shape[batch_dims:end]}


@kernel("GatherND")
def gather_nd(k: Builder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    parameters = _tuple_parameters(x, indices, batch_dims)
    depth = indices.shape[-1]
    result = k.new((*indices.shape[:-1], *x.shape[batch_dims + depth :]), x.dtype)
    return _gather(k, x, indices, result, parameters, form="tuples", rank=depth)


def _scatter(
    k: Builder,
    operands: tuple[Tensor, Tensor, Tensor],
    reduction: str,
    parameters: Mapping[str, Parameter],
    serial: int,
    **settings: Any,
) -> Tensor:
    """Copies x, and scatters the updates into the copy. Each thread applies `serial` of them in order."""
    x, indices, updates = operands
    _require_integers(indices)
    forms = {"none": "b", "add": "a + b", "mul": "a * b", "max": "max(a, b)", "min": "min(a, b)"}
    if reduction != "none" and k.computed_type(x.dtype) == "f32":
        forms |= {"max": "maximum(a, b)", "min": "minimum(a, b)"}
    if x.dtype.kind == "b":
        forms |= {"add": "a || b", "max": "a || b", "mul": "a && b", "min": "a && b"}
    if reduction not in forms:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, f"its kernel lacks the reduction '{reduction}'")
    result = k.new(x.shape, same_type(x, updates))
    copy_box(k, (x.size,), x, 0, [1], result, 0, [1])
    k.dispatch(
        "indexed",
        {"indices": indices, "updates": updates},
        {"y": result},
        {**parameters, "serial": serial},
        threads=updates.size // max(serial, 1),
        loop_iterations=serial,
        checks_indices=True,
        variant="scatter",
        combine=forms[reduction],
        **settings,
    )
    return result


@kernel("Scatter", "ScatterElements")
def scatter_elements(
    k: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = axis_in(axis, x.ndim)
    _, serial, inner = around(indices.shape, axis, axis)
    parameters = {**_element_parameters(x, indices, axis), "inner": inner}
    operands = x, indices, updates.view(*indices.shape)
    return _scatter(k, operands, reduction, parameters, serial, form="elements", rank=x.ndim)


@kernel("ScatterND")
def scatter_nd(k: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = indices.shape[-1]
    count = math.prod(indices.shape[:-1])
    inner = math.prod(x.shape[depth:])
    parameters = {**_tuple_parameters(x, indices, 0), "inner": inner}
    # Without a reduction the standard forbids repeated indices, so all updates can go at once.
    serial = 1 if reduction == "none" else count
    return _scatter(
        k, (x, indices, updates.view(count, inner)), reduction, parameters, serial, form="tuples", rank=depth
    )
