"""Conversions between element types."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx

from onnxscope.engine.graph.values import Array, DType, numpy_dtype
from onnxscope.engine.ops.common import InvalidNodeError, is_float
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("Cast", kind=Kind.CAST, cost=no_flops, traits=Trait.DATA_MOVEMENT | Trait.ELEMENTWISE)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, numpy_dtype(to), saturate, round_mode)


@op(
    "CastLike",
    kind=Kind.CAST,
    cost=no_flops,
    traits=Trait.DATA_MOVEMENT | Trait.ELEMENTWISE_IN_FIRST_INPUT | Trait.IGNORES_LAST_INPUT_VALUES,
)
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
    try:
        return int(text) if is_whole and dtype.kind in "iu" else float(text)
    except ValueError as error:
        raise InvalidNodeError(f"{text!r} is not a number") from error


def _as_text(number: Any) -> str:
    text = f"{float(number):.8g}" if is_float(number.dtype) else str(int(number))
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _parses_exponent_as_integer(node: KnownNode) -> bool:
    texts = node.constants[0]
    if texts is None or texts.dtype.kind != "O" or "to" not in node.attributes:
        return False
    return numpy_dtype(node.attributes["to"]).kind in "iu" and any("e" in text.lower() for text in texts.flat)


declare_dispute(
    "Cast",
    case="a float to a string",
    standard="leaves the digits open",
    onnx_runtime="writes up to 8 significant digits, so 1.0 becomes `1`",
    follows=Authority.ONNX_RUNTIME,
)
declare_dispute(
    "Cast",
    case="a string with an exponent, such as `1e3`, to an integer",
    standard="reads the whole number",
    onnx_runtime="stops at the `e`",
    follows=Authority.STANDARD,
    applies=_parses_exponent_as_integer,
)
declare_dispute(
    "Cast",
    case="a float that is out of an integer type's range",
    standard="leaves it open",
    onnx_runtime="gives what the processor does, as NumPy does; a GPU may saturate instead",
    follows=Authority.NUMPY,
)
