"""Activation functions as WGSL expressions, for element-wise kernels and for the epilogues of fused ones."""

# In terms of the value {x} and of the attributes, with their defaults.
ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Relu": ("or_nan(max({x}, 0.0), {x})", {}),
    "LeakyRelu": ("select({x}, {x} * {alpha}, {x} < 0.0)", {"alpha": 0.01}),
    "ThresholdedRelu": ("select(0.0, {x}, ({x} > {alpha}) & !is_nan({x}))", {"alpha": 1.0}),
    "Elu": ("select({x}, {alpha} * expm1({x}), {x} < 0.0)", {"alpha": 1.0}),
    "Selu": ("{gamma} * select({x}, {alpha} * expm1({x}), {x} < 0.0)", {"alpha": 1.6732632, "gamma": 1.050701}),
    "Celu": ("select({x}, {alpha} * expm1({x} / {alpha}), {x} < 0.0)", {"alpha": 1.0}),
    "Sigmoid": ("sigmoid({x})", {}),
    "HardSigmoid": ("clip({alpha} * {x} + {beta}, 0.0, 1.0)", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("{x} * clip({x} / 6.0 + 0.5, 0.0, 1.0)", {}),
    "Swish": ("{x} * sigmoid({alpha} * {x})", {"alpha": 1.0}),
    "Tanh": ("hyperbolic_tangent({x})", {}),
    "Softplus": ("softplus({x})", {}),
    "Softsign": ("divide({x}, 1.0 + abs({x}))", {}),
    "Mish": ("{x} * hyperbolic_tangent(softplus({x}))", {}),
}

# The forms that only fused nodes and recurrent layers name.
_OTHER_FORMS = {
    "Clip": "clip({x}, {min}, {max})",
    "PRelu": "select({x}, {x} * slope, {x} < 0.0)",
    "SiLU": "{x} * sigmoid({x})",
    "Gelu": "{scale} * gelu({x})",
    "GeluTanh": "{scale} * gelu_tanh({x})",
    "Affine": "{alpha} * {x} + {beta}",
    "ScaledTanh": "{alpha} * hyperbolic_tangent({beta} * {x})",
}
_ALL_FORMS = _OTHER_FORMS | {name: form for name, (form, _) in ACTIVATIONS.items()}
_BY_LOWER_NAME = {name.lower(): form for name, form in _ALL_FORMS.items()}


def activation_expression(name: str, x: str, prefix: str = "") -> str:
    """The activation of `x`, reading its attributes from the parameters `p.PREFIXalpha` and so on."""
    attributes = {each: f"p.{prefix}{each}" for each in ("alpha", "beta", "gamma", "min", "max", "scale")}
    return _BY_LOWER_NAME[name.lower()].format(x=x, **attributes)
