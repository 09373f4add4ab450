"""Shorthand for composite operators."""

import numpy as np
import onnx

from onnxscope.engine.graph.values import DType
from onnxscope.engine.ops.common import HALF_TYPES
from onnxscope.engine.ops.context import Composer, Operand


def reshape(g: Composer, x: Operand, *shape: int) -> Operand:
    return g.apply("Reshape", x, np.array(shape, np.int64), allowzero=1)


def part(g: Composer, x: Operand, axis: int, start: int, stop: int, step: int = 1) -> Operand:
    """x[start:stop:step] along one axis."""
    parameters = [np.array([value], np.int64) for value in (start, stop, axis, step)]
    return g.apply("Slice", x, *parameters)


def as_type(g: Composer, x: Operand, dtype: DType) -> Operand:
    return x if x.dtype == dtype else g.apply("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))


def as_wide(g: Composer, x: Operand) -> Operand:
    """x in float32 if it holds 16-bit floats, or else as it is."""
    return as_type(g, x, np.dtype(np.float32)) if x.dtype in HALF_TYPES else x


def scaled(g: Composer, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else g.apply("Mul", x, np.array(factor, x.dtype))


def plus(g: Composer, x: Operand, term: Operand | None) -> Operand:
    """x + term in x's type, or x where there is no term."""
    return x if term is None else g.apply("Add", x, as_type(g, term, x.dtype))


def split_heads(g: Composer, x: Operand, heads: int) -> Operand:
    """Rearranges [batch, length, heads × size] to [batch, heads, length, size]."""
    batch, length, hidden = x.shape
    return g.apply("Transpose", reshape(g, x, batch, length, heads, hidden // heads), perm=[0, 2, 1, 3])


def join_heads(g: Composer, x: Operand) -> Operand:
    """Rearranges [batch, heads, length, size] to [batch, length, heads × size]."""
    batch, heads, length, size = x.shape
    return reshape(g, g.apply("Transpose", x, perm=[0, 2, 1, 3]), batch, length, heads * size)


def value_of(g: Composer, count: Operand) -> int:
    """The number in an int32 tensor of one element. A composite sees no values, but it does see a Range's length."""
    return int(g.apply("Range", np.array(0, np.int32), reshape(g, count), np.array(1, np.int32)).shape[0])
