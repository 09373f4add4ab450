"""OneHot and Hardmax, which compare an index with each position along an axis."""

import math

import numpy as np

from onnxscope.engine.gpu.builder import Builder, kernel
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.shaders import WORD_PAIR
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.common import InvalidNodeError, axis_in

# `index` as an i32, by its WGSL type. One that does not fit stays out of every range.
_NARROWED = {
    "i32": "index",
    "u32": "i32(min(index, 0x7fffffffu))",
    "f32": "i32(clamp(index, -2e9, 2e9))",
    "i64": "i32(clamp(index, i64(-0x7fffffff), i64(0x7fffffff)))",
    "u64": "i32(min(index, u64(0x7fffffff)))",
    WORD_PAIR: "select(0x7fffffff, bitcast<i32>(index.x), bitcast<i32>(index.y) == bitcast<i32>(index.x) >> 31u)",
}


def _marked(k: Builder, indices: Tensor, axis: int, classes: int, off: Tensor, on: Tensor) -> Tensor:
    """Widens the indices' axis of size 1 to `classes`, with `on` at each index. Negative ones count from the end."""
    positions = np.arange(classes, dtype=np.int32).reshape(classes, *[1] * (indices.ndim - 1 - axis))
    index = _NARROWED[k.stored_type(indices.dtype)]
    operands = {"index": indices, "position": Tensor.of(positions), "off_value": off, "on_value": on}
    expression = f"select(off_value, on_value, any(vec2({index}) == position - vec2(0, p.classes)))"
    return map_elements(k, expression, on.dtype, operands, classes=classes)


@kernel("OneHot")
def one_hot(k: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    if values.size != 2:
        raise InvalidNodeError("its values must be two: the one for off, and the one for on")
    axis = axis_in(axis, indices.ndim + 1)
    widened = indices.view(*indices.shape[:axis], 1, *indices.shape[axis:])
    off, on = (k.apply("Gather", values.view(2), np.array(at)) for at in range(2))
    return _marked(k, widened, axis, max(int(k.value(depth).item()), 0), off, on)


@kernel("Hardmax", since=13)
def hardmax(k: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    k.require_float(x)
    axis = axis_in(axis, x.ndim)
    if not x.size:
        return x
    zero, one = (Tensor.of(np.array(value, x.dtype)) for value in (0, 1))
    return _marked(k, k.apply("ArgMax", x, axis=axis), axis, x.shape[axis], zero, one)


@kernel("Hardmax")
def hardmax_1(k: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = axis_in(axis, x.ndim)
    return hardmax(k, x.view(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))).view(*x.shape)
