"""Moves the outliers of a matmul's input into its weight, as SmoothQuant does: x·W = (x / s)·(s × W).

A transformer's activations have a few channels that are far larger than the rest. With one range for the whole tensor,
those would leave the others only a few levels.
"""

from dataclasses import dataclass

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.passes.quantize.calibration import UINT8_STEPS, Channels
from onnxscope.engine.passes.quantize.layers import Layer

# With 1, every outlier would shrink to the size of the median channel.
_STRENGTHS = (0.25, 0.5, 0.75)
# Smoothing costs a Mul in every run, so it must leave no more than this share of the noise.
_MAX_NOISE_SHARE = 0.75


@dataclass(frozen=True)
class Smoothing:
    """What each input channel is divided by, and the share of the rounding noise that is then left."""

    strength: float
    factors: Array
    noise_share: float


def choose_smoothing(layer: Layer, channels: Channels | None, limit: int) -> Smoothing | None:
    """The smoothing with the least estimated noise, if any is worth it. `limit` is the weight's largest level."""
    # A shared weight would have to be stored once for each layer.
    if channels is None or layer.has_shared_weight:
        return None
    peaks = np.maximum(channels.high, -channels.low)
    rows = np.abs(layer.sampled_rows)
    if not peaks.any() or not rows.any() or not np.isfinite(rows).all():
        return None
    # Quiet channels are not amplified, since other inputs may be louder there.
    excess = np.maximum(peaks / np.median(peaks[peaks > 0]), 1)

    def noise(factors: Array) -> float:
        weights = rows * factors
        input_step = (max((channels.high / factors).max(), 0) - min((channels.low / factors).min(), 0)) / UINT8_STEPS
        weight_steps = weights.max(axis=1) / limit
        from_input = input_step**2 * (weights**2).sum()
        return float(from_input + (weight_steps**2).sum() * (channels.mean_square / factors**2).sum())

    plain = noise(np.ones_like(excess))
    options = [Smoothing(each, (excess**each).astype(np.float32), noise(excess**each) / plain) for each in _STRENGTHS]
    best = min(options, key=lambda each: each.noise_share)
    return best if best.noise_share <= _MAX_NOISE_SHARE else None
