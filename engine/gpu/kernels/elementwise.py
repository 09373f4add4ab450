"""Element-wise operators, as expressions for `map.wgsl`."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel, same_type
from onnxscope.engine.gpu.kernels.activations import ACTIVATIONS, activation_expression
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.tensors import BOOL, FLOAT32, Tensor
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.records.profile import FallbackCause

# By the kind of element: float, signed, unsigned, bool. {T} is the WGSL type.
_Forms = dict[str, str]

_UNARY: dict[str, _Forms] = {
    "Abs": {"fiu": "abs(a)"},
    "Neg": {"fi": "-a"},
    "Sign": {"f": "or_nan(sign(a), a)", "i": "{T}(a > 0) - {T}(a < 0)", "u": "{T}(a > 0)"},
    "Ceil": {"f": "ceil(a)"},
    "Floor": {"f": "floor(a)"},
    "Round": {"f": "round(a)"},
    "Sqrt": {"f": "square_root(a)"},
    "Reciprocal": {"f": "divide(1.0, a)"},
    "Exp": {"f": "exponential(a)"},
    "Expm1": {"f": "expm1(a)"},
    "Log": {"f": "logarithm(a)"},
    "Log1p": {"f": "log1p(a)"},
    "Erf": {"f": "erf(a)"},
    "Sin": {"f": "circular_sine(a)"},
    "Cos": {"f": "circular_cosine(a)"},
    "Tan": {"f": "circular_tangent(a)"},
    "Asin": {"f": "arc_sine(a)"},
    "Acos": {"f": "arc_cosine(a)"},
    "Atan": {"f": "arc_tangent(a)"},
    "Sinh": {"f": "hyperbolic_sine(a)"},
    "Cosh": {"f": "hyperbolic_cosine(a)"},
    "Asinh": {"f": "area_sine(a)"},
    "Acosh": {"f": "area_sine(square_root(a - 1.0) * square_root(a + 1.0))"},
    "Atanh": {"f": "0.5 * (log1p(a) - log1p(-a))"},
    "Not": {"b": "!a"},
    "BitwiseNot": {"iu": "~a"},
}
_BINARY: dict[str, _Forms] = {
    "Add": {"fiu": "a + b"},
    # Where both operands are one tensor, a compiler would make 0 of inf − inf.
    "Sub": {"f": "a - opaque(b)", "iu": "a - b"},
    "Mul": {"fiu": "a * b"},
    "Div": {"f": "divide(a, b)", "iu": "select(a / b, {T}(0), b == 0)"},
    "Max": {"f": "maximum(a, b)", "iu": "max(a, b)"},
    "Min": {"f": "minimum(a, b)", "iu": "min(a, b)"},
    "PRelu": {"fiu": "select(a, a * b, a < {T}(0))"},
    "And": {"b": "a && b"},
    "Or": {"b": "a || b"},
    "Xor": {"b": "a != b"},
    "BitwiseAnd": {"iu": "a & b"},
    "BitwiseOr": {"iu": "a | b"},
    "BitwiseXor": {"iu": "a ^ b"},
}
_COMPARISONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}


def _apply(k: Builder, forms: _Forms, *operands: Tensor, result: DType | None = None) -> Tensor:
    """Maps operands of one type through the expression in `forms` that suits their kind of element."""
    dtype = same_type(*operands)
    value = k.computed_type(dtype)
    form = next((form for kinds, form in forms.items() if dtype.kind in kinds), None)
    if form is None:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_TYPE, f"its kernel does not take {dtype}")
    return map_elements(k, form.format(T=value), result or dtype, dict(zip("abc", operands, strict=False)))


def _unary(forms: _Forms) -> Callable[..., Tensor]:
    return lambda k, x: _apply(k, forms, x)


def _pairwise(forms: _Forms) -> Callable[..., Tensor]:
    return lambda k, *operands: reduce(lambda a, b: _apply(k, forms, a, b), operands)


def _comparison(sign: str) -> Callable[..., Tensor]:
    forms = {"f": f"are_ordered(a, b) & (a {sign} b)", "iub": f"a {sign} b"}
    return lambda k, a, b: _apply(k, forms, a, b, result=BOOL)


def _activation(name: str) -> Callable[..., Tensor]:
    def activate(k: Builder, x: Tensor, **attributes: float) -> Tensor:
        if name == "Relu" and x.dtype.kind == "i":
            return _apply(k, {"i": "max(a, 0)"}, x)
        k.require_float(x)
        _, defaults = ACTIVATIONS[name]
        parameters = defaults | attributes
        return map_elements(k, activation_expression(name, "a"), x.dtype, {"a": x}, **parameters)

    return activate


for _name, _forms in _UNARY.items():
    kernel(_name)(_unary(_forms))
for _name, _forms in _BINARY.items():
    kernel(_name)(_pairwise(_forms))
for _name, _sign in _COMPARISONS.items():
    kernel(_name)(_comparison(_sign))
for _name, (_, _defaults) in ACTIVATIONS.items():
    kernel(_name, also=frozenset(_defaults))(_activation(_name))


@kernel("Gelu")
def gelu(k: Builder, x: Tensor, *, approximate: str = "none") -> Tensor:
    return _apply(k, {"f": "gelu_tanh(a)" if approximate == "tanh" else "gelu(a)"}, x)


@kernel("Shrink")
def shrink(k: Builder, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    # The standard's function body would round both attributes to an integer input's type.
    k.require_float(x)
    expression = "select(select(0.0, a - p.bias, a > p.lambd), a + p.bias, a < -p.lambd)"
    return map_elements(k, expression, x.dtype, {"a": x}, bias=bias, lambd=lambd)


@kernel("Sum", "Mean")
def total(k: Builder, *operands: Tensor) -> Tensor:
    """Adds the operands one by one. Partial sums stay in float32, where they cannot overflow as float16 would."""
    dtype = same_type(*operands)
    result = operands[0]
    k.require_float(result)
    for count, term in enumerate(operands[1:], 2):
        last = count == len(operands)
        expression = f"divide(a + b, {count}.0)" if last and k.call.op == "Mean" else "a + b"
        result = map_elements(k, expression, dtype if last else FLOAT32, {"a": result, "b": term})
    return result


@kernel("Mod")
def mod(k: Builder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if a.dtype.kind == "f":
        raise NotOnGpu(FallbackCause.PRECISION, "WGSL's remainder of floats is inexact")
    # Drivers disagree on % for negative operands.
    rest = "select(a - a / b * b, {T}(0), b == 0)"
    floored = f"{rest} + select({{T}}(0), b, {rest} != 0 && ({rest} < 0) != (b < 0))"
    return _apply(k, {"u": "a % b", "i": rest if fmod else floored}, a, b)


@kernel("BitShift")
def bit_shift(k: Builder, a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    bits = a.dtype.itemsize * 8
    sign = "<<" if direction == "LEFT" else ">>"
    # WGSL wraps the count around, where ONNX shifts everything out.
    emptied = "-{T}(a < 0)" if a.dtype.kind == "i" and direction != "LEFT" else "{T}(0)"
    return _apply(k, {"iu": f"select({emptied}, a {sign} u32(b), b >= 0 && b < {bits})"}, a, b)


@kernel("Pow")
def power(k: Builder, x: Tensor, y: Tensor) -> Tensor:
    k.computed_type(y.dtype)
    if k.computed_type(x.dtype) != "f32":
        if y.dtype.kind == "f":
            raise NotOnGpu(FallbackCause.PRECISION, "an integer to a fractional power needs float64 to round rightly")
        return map_elements(k, "whole_power(a, i32(b))", x.dtype, {"a": x, "b": y})
    if y.constant is not None and y.size == 1 and y.ndim <= x.ndim and y.constant.item() in (2, 3):
        return map_elements(k, "a * a" if y.constant.item() == 2 else "a * a * a", x.dtype, {"a": x})
    return map_elements(k, "power(a, f32(b))", x.dtype, {"a": x, "b": y})


@kernel("Clip")
def clip(k: Builder, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    expression = "a"
    operands = {"a": x}
    larger, smaller = ("maximum", "minimum") if k.computed_type(x.dtype) == "f32" else ("max", "min")
    if x.dtype == FLOAT32:
        # A bound that is left out still clips an infinity.
        largest = float(np.finfo(np.float32).max)
        min = -largest if min is None else min
        max = largest if max is None else max
    for name, bound, function in (("low", min, larger), ("high", max, smaller)):
        if bound is not None:
            operands[name] = bound.view() if isinstance(bound, Tensor) else Tensor.of(np.array(bound, x.dtype))
            expression = f"{function}({expression}, {name})"
    return map_elements(k, expression, x.dtype, operands)


@kernel("Where")
def where(k: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return map_elements(k, "select(b, a, c)", same_type(a, b), {"c": condition, "a": a, "b": b})


@kernel("IsNaN")
def is_nan(k: Builder, x: Tensor) -> Tensor:
    return _apply(k, {"f": "is_nan(a)"}, x, result=BOOL)


@kernel("IsInf")
def is_inf(k: Builder, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    negative = "true" if detect_negative else "false"
    positive = "true" if detect_positive else "false"
    return _apply(k, {"f": f"is_inf(a) && select({negative}, {positive}, a > 0.0)"}, x, result=BOOL)


@kernel("Trilu")
def trilu(k: Builder, x: Tensor, diagonal: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]

    def clipped(given: Array | None) -> Array:
        return np.array(0 if given is None else np.clip(given.item(), -rows, columns), np.int32)

    operands = {"a": x, "offset": k.on_host(clipped, diagonal)}
    comparison = ">=" if upper else "<="
    kept = f"i % p.columns - i / p.columns % p.rows {comparison} offset"
    expression = f"select({k.stored_type(x.dtype)}(), a, {kept})"
    return map_elements(k, expression, x.dtype, operands, rows=rows, columns=columns)
