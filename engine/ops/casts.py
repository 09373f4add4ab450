"""Conversions between element types."""

import ml_dtypes
import numpy as np
import onnx

from onnxscope.engine.graph.values import Array, DType, numpy_dtype
from onnxscope.engine.ops.common import InvalidNodeError, is_float
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("Cast", kind=Kind.CAST, cost=no_flops, traits=Trait.DATA_MOVEMENT | Trait.ELEMENTWISE)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, numpy_dtype(to), saturate, round_mode)


@op("CastLike", kind=Kind.CAST, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, like.dtype, saturate, round_mode)


@op("BitCast", kind=Kind.CAST, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def bit_cast(x: Array, *, to: int) -> Array:
    if numpy_dtype(to).itemsize != x.itemsize:
        raise InvalidNodeError(f"{numpy_dtype(to)} has another width")
    return x.view(numpy_dtype(to))


def convert(x: Array, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    """x in another type, by the rules of ONNX's Cast."""
    if x.dtype == dtype:
        return x
    if dtype.kind == "O":
        return np.array([_as_text(item) for item in x.flat], object).reshape(x.shape)
    if x.dtype.kind == "O":
        x = np.array([_parse(item, dtype) for item in x.flat]).reshape(x.shape)
    if _is_from_ml_dtypes(x.dtype):
        # ml_dtypes converts only between its own types and NumPy's.
        x = x.astype(np.float32 if is_float(x.dtype) else np.int8)
    if dtype == ml_dtypes.float8_e8m0fnu:
        return onnx.numpy_helper.to_float8e8m0(x, bool(saturate), round_mode).astype(dtype)
    if saturate and dtype.name.startswith("float8"):
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x.astype(np.float64), -largest, largest)
    return np.asarray(x).astype(dtype)


def _is_from_ml_dtypes(dtype: DType) -> bool:
    """Whether the type is one of ml_dtypes', such as bfloat16 or int4, and not NumPy's own."""
    return dtype.type.__module__.startswith("ml_dtypes")


def _parse(text: str, dtype: DType) -> float:
    # A float would round a large integer.
    is_whole = text.strip().lstrip("+-").isdigit()
    return int(text) if is_whole and dtype.kind in "iu" else float(text)


def _as_text(number: np.generic) -> str:
    text = str(int(number) if isinstance(number, np.bool_) else number)
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)
