"""Element-wise mathematics, comparison and logic."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, in_blocks, is_float
from onnxscope.engine.ops.disputes import Authority, KnownNode, declare_dispute
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.registry import elementwise_op
from onnxscope.engine.records.operators import Kind

_UNARY: dict[str, np.ufunc] = {
    "Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Ceil": np.ceil, "Floor": np.floor, "Round": np.rint,
    "Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
    "Not": np.logical_not, "BitwiseNot": np.invert, "IsNaN": np.isnan,
}  # fmt: skip
_BINARY: dict[str, np.ufunc] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply,
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
}  # fmt: skip
_VARIADIC: dict[str, np.ufunc] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def require_one_type(*operands: Array) -> None:
    """Refuses operands of different types, which NumPy would silently promote."""
    if len({x.dtype for x in operands}) > 1:
        raise InvalidNodeError("its inputs must have one type")


def _unary(function: np.ufunc) -> Callable[[Array], Any]:
    """The ufunc with a plain signature, which is an operator's schema."""
    return lambda x: function(x)


def _variadic(function: np.ufunc) -> Callable[..., Array]:
    """The binary ufunc, folded over any number of operands of one type."""

    def apply(*operands: Array) -> Array:
        require_one_type(*operands)
        return reduce(function, operands)

    return apply


for _name, _function in _UNARY.items():
    elementwise_op(_name, widen=True)(_unary(_function))
for _name, _function in (_BINARY | _VARIADIC).items():
    elementwise_op(_name, widen=True)(_variadic(_function))


@elementwise_op("Mean", widen=True)
def mean(*operands: Array) -> Array:
    return np.asarray(reduce(np.add, operands) / len(operands))


@elementwise_op("Div", widen=True)
def div(a: Array, b: Array) -> Array:
    require_one_type(a, b)
    # Integer division rounds towards zero, where NumPy's rounds down.
    return np.asarray(a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b)


@elementwise_op("Mod", widen=True)
def mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return np.asarray(np.fmod(a, b) if fmod else np.mod(a, b))


def _divides_by_integer_zero(node: KnownNode) -> bool:
    divisor = node.constants[-1]
    return divisor is not None and not is_float(divisor.dtype) and not divisor.all()


declare_dispute(
    "Div",
    "Mod",
    case="an integer divided by zero",
    standard="leaves it open",
    onnx_runtime="fails, where NumPy gives 0",
    follows=Authority.NUMPY,
    applies=_divides_by_integer_zero,
)


@elementwise_op("Pow", widen=True)
def power(x: Array, y: Array) -> Array:
    if is_float(x.dtype):
        if y.size == 1 and y.ndim <= x.ndim and y.item() in (2, 3):
            return np.asarray(x * x if y.item() == 2 else x * x * x)
        return np.asarray(np.power(x, y), x.dtype)
    # NumPy refuses an integer to a negative power, and floats would round a large result.
    is_exact = not is_float(y.dtype) and bool(np.all(y >= 0))
    exponent = y.astype(x.dtype if is_exact else np.float64)
    return np.asarray(np.power(x, exponent)).astype(x.dtype)


@elementwise_op("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    return np.asarray(np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y))


@elementwise_op("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.asarray(np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative)))


@elementwise_op("Where", traits=Trait.ELEMENTWISE | Trait.COPIES_VALUES)
def where(condition: Array, x: Array, y: Array) -> Array:
    require_one_type(x, y)
    return np.where(condition, x, y)


@elementwise_op("Clip", kind=Kind.ACTIVATION, widen=True)
def clip(x: Array, min: Array | float | None = None, max: Array | float | None = None) -> Array:
    for bound in (min, max):
        if bound is not None and np.size(bound) != 1:
            raise InvalidNodeError("its bounds must be scalars")
    # A bound that is left out is the type's largest finite number, so it still clips an infinity.
    limits: Any = np.finfo(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    low = np.asarray(limits.min if min is None else min, x.dtype).reshape(())
    high = np.asarray(limits.max if max is None else max, x.dtype).reshape(())
    # Where the bounds cross, max wins.
    return np.asarray(np.clip(x, low, high))


# erf(x) is tanh(x·P(x²)) within float32's precision. P is a minimax fit up to 4, highest power first.
_ERF_POLYNOMIAL = (
    1.4185214e-07, -5.66847323e-06, 8.76373058e-05, -0.000619784579, -0.000191830924, 0.102769056, 1.12837927
)  # fmt: skip
# P keeps rising beyond 4, and by here the result is exactly ±1. Any less would leave Gelu a share of a huge x.
_ERF_REACH = 5.0


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """The polynomial's value, by Horner's rule."""
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result *= x
        result += coefficient
    return result


@elementwise_op("Erf", kind=Kind.ACTIVATION, widen=True)
def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x)).astype(x.dtype)
    return in_blocks(_erf, x)


def _erf(x: Array) -> Array:
    near = np.clip(x, -_ERF_REACH, _ERF_REACH)
    result = _polynomial(_ERF_POLYNOMIAL, near * near)
    result *= near
    return np.asarray(np.tanh(result, out=result))
