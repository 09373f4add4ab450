"""Normalization layers."""

import math

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel, same_type
from onnxscope.engine.gpu.kernels.copy import expand
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.kernels.reduce import reduce
from onnxscope.engine.gpu.kernels.rows import dispatch_rows
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType, numpy_dtype
from onnxscope.engine.ops.common import InvalidNodeError, axis_in
from onnxscope.engine.ops.microsoft.fused import skip_simplified_layer_normalization
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.profile import FallbackCause


@kernel("BatchNormalization", since=7)
def batch_normalization(
    k: Builder,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or k.output_count > 1:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its kernel does not train")
    k.require_float(x, *statistics)
    shaped = [each.view(each.size, *[1] * (x.ndim - 2)) if spatial else each for each in statistics]
    operands = {"x": x, **dict(zip(("scale", "bias", "mean", "variance"), shaped, strict=True))}
    expression = "(x - mean) * (scale / sqrt(variance + p.epsilon)) + bias"
    return map_elements(k, expression, x.dtype, operands, epsilon=epsilon)


def _over_trailing_axes(
    k: Builder, operands: tuple[Tensor, Tensor, Tensor | None], axis: int, epsilon: float, stash: DType, center: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Normalizes over the axes from `axis` on: layer normalization with `center`, and else RMS normalization.

    Returns the result, the mean and the inverse deviation. The last two have the type `stash`, and are None unless the
    node has outputs for them.
    """
    x, scale, bias = operands
    k.require_float(*operands)
    axis = axis_in(axis, x.ndim)
    rows = math.prod(x.shape[:axis])
    length = math.prod(x.shape[axis:])
    per_row = any(each is not None and math.prod(each.shape[: axis - x.ndim]) > 1 for each in (scale, bias))
    target = x.shape if per_row else x.shape[axis:]
    scale = expand(k, scale, list(target))
    if bias is not None:
        bias = expand(k, bias, list(target))
    result = k.new(x.shape, x.dtype if center else scale.dtype)
    names = ("mean", "inverse") if center else ("inverse",)
    kept = (*x.shape[:axis], *[1] * (x.ndim - axis))
    statistics = {name: k.new(kept, stash) for at, name in enumerate(names, 1) if k.wants_output(at)}
    dispatch_rows(
        k,
        "normalize",
        {"x": x, "scale": scale, "bias": bias},
        {"y": result, **statistics},
        (rows, length, 1),
        {"epsilon": epsilon, "repeat": 1, "period": x.size},
        sweeps=3,
        center=center,
        per_channel=per_row,
    )
    return result, statistics.get("mean"), statistics.get("inverse")


@kernel("LayerNormalization")
def layer_normalization(
    k: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor | None, ...]:
    return _over_trailing_axes(k, (x, scale, bias), axis, epsilon, numpy_dtype(stash_type), center=True)


@kernel("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    k: Builder, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor | None, ...]:
    result, _, inverse = _over_trailing_axes(k, (x, scale, None), axis, epsilon, numpy_dtype(stash_type), center=False)
    return result, inverse


@kernel("SkipSimplifiedLayerNormalization", domain=MICROSOFT_DOMAIN)
def skip_rms_normalization(
    k: Builder, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    """The usual form takes one dispatch, since a decoding step has two of these nodes in each layer."""
    is_usual = bias is None and x.ndim > 0 and skip.shape == x.shape and scale.shape == x.shape[-1:]
    if not is_usual or k.wants_output(1) or k.wants_output(2):
        return skip_simplified_layer_normalization(x, skip, scale, bias, epsilon=epsilon, context=k)
    k.require_float(x)
    result = k.new(x.shape, same_type(x, skip, scale))
    total = k.new(x.shape, x.dtype) if k.wants_output(3) else None
    dispatch_rows(
        k,
        "normalize",
        {"x": x, "skip": skip, "scale": scale},
        {"y": result, "total": total},
        (math.prod(x.shape[:-1]), scale.size, 1),
        {"epsilon": epsilon},
        sweeps=2,
        center=False,
        per_channel=False,
    )
    return result, None, None, total


@kernel("GroupNormalization", "InstanceNormalization")
def group_normalization(
    k: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int = 0,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    k.require_float(x, scale, bias)
    if x.ndim < 2:
        raise InvalidNodeError("its input has no channel axis")
    groups = num_groups or x.shape[1]
    sample = math.prod(x.shape[1:])
    # Opset 18 has a scale and a bias per group, opset 21 per channel.
    if num_groups and k.call.version >= 21 and not scale.shape == bias.shape == x.shape[1:2]:
        raise InvalidNodeError("from opset 21 on, it needs a scale and a bias for each channel")
    if x.shape[1] % groups or scale.size not in (groups, x.shape[1]) or bias.size != scale.size:
        raise InvalidNodeError(f"the scale, the bias and {groups} groups do not suit {x.shape[1]} channels")
    result = k.new(x.shape, x.dtype)
    dispatch_rows(
        k,
        "normalize",
        {"x": x, "scale": scale, "bias": bias},
        {"y": result},
        (x.shape[0] * groups, sample // groups, 1),
        {"epsilon": epsilon, "repeat": sample // scale.size, "period": scale.size},
        sweeps=3,
        center=True,
        per_channel=True,
    )
    return result


@kernel("LpNormalization")
def lp_normalization(k: Builder, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    k.require_float(x)
    if p not in (1, 2):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, f"its kernel lacks the L{p} norm")
    norm = reduce(k, {1: "ReduceL1", 2: "ReduceL2"}[p], x, (axis_in(axis, x.ndim),), 1, FLOAT32)
    return map_elements(k, "select(x / norm, 0.0, norm == 0.0)", x.dtype, {"x": x, "norm": norm})


@kernel("Norm", domain=ENGINE_DOMAIN)
def norm(
    k: Builder, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, center: int
) -> Tensor:
    return _over_trailing_axes(k, (x, scale, bias), axis, epsilon, FLOAT32, bool(center))[0]
