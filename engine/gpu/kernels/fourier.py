"""DFT and STFT, as a Stockham FFT of mixed radix with one dispatch for each factor of the length."""

import math
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, around
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, axis_in
from onnxscope.engine.records.profile import FallbackCause

# A dispatch sums as many terms for each element as its radix says.
_MAX_COMPOSITE_RADIX = 16
_MAX_PRIME_RADIX = 4096


@dataclass(frozen=True)
class _Layout:
    """Where a tensor holds [outer, inner] signals. Strides count samples, of `parts` floats each."""

    outer_stride: int
    inner_stride: int
    step: int  # from one sample to the next
    samples: int
    parts: int

    def parameters(self, name: str) -> dict[str, int]:
        return {
            f"{name}_outer": self.outer_stride,
            f"{name}_inner": self.inner_stride,
            f"{name}_step": self.step,
            f"{name}_samples": self.samples,
        }


@dataclass(frozen=True)
class _Transform:
    """Fourier transforms of one length. The signals are cut or padded with zeros to it."""

    outer: int
    inner: int
    length: int
    source: _Layout
    target: _Layout
    shape: Sizes  # of the result
    inverse: bool = False
    mirrored: bool = False  # the source is the first half of a real signal's spectrum


@kernel("DFT", since=20)
def dft(
    k: Builder,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = axis_in(-2 if axis is None else k.value(axis).item(), x.ndim)
    if along == x.ndim - 1:
        raise InvalidNodeError("its last axis holds the parts of numbers, and cannot be transformed")
    halves_result = bool(onesided and not inverse)
    mirrored = bool(onesided and inverse)
    parts = _parts_of(x, halves_result)
    outer, samples, inner = around(x.shape[:-1], along, along)
    size = 2 * (samples - 1) if mirrored else samples
    if length is not None:
        size = k.value(length).item()
    bins = size // 2 + 1 if halves_result else size
    source = _Layout(samples * inner, 1, inner, samples, parts)
    target = _Layout(bins * inner, 1, inner, bins, 1 if mirrored else 2)
    shape = (*x.shape[:along], bins, *x.shape[along + 1 : -1], target.parts)
    return _run(k, x, None, _Transform(outer, inner, size, source, target, shape, bool(inverse), mirrored))


@kernel("DFT", since=17)
def dft_17(
    k: Builder, x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(k, x, length, Tensor.of(np.array(axis)), inverse=inverse, onesided=onesided)


@kernel("STFT", since=17)
def stft(
    k: Builder,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # PyTorch exports a real signal without its last axis, and ONNX Runtime accepts that.
    parts = 1 if x.ndim == 2 else _parts_of(x, bool(onesided))
    batch, samples = x.shape[:2]
    size = samples if window is None else window.size
    if length is not None:
        size = k.value(length).item()
    hop = k.value(step).item()
    if hop < 1:
        raise InvalidNodeError("its frame step must be positive")
    if size > samples or (window is not None and window.size != size):
        raise InvalidNodeError("its frames must be as long as its window, and no longer than its signal")
    frames = (samples - size) // hop + 1
    bins = size // 2 + 1 if onesided else size
    source = _Layout(samples, min(hop, samples), 1, size, parts)
    target = _Layout(frames * bins, bins, 1, bins, 2)
    return _run(k, x, window, _Transform(batch, frames, size, source, target, (batch, frames, bins, 2)))


def _parts_of(x: Tensor, must_be_real: bool) -> int:
    if x.shape[-1] not in (1, 2):
        raise InvalidNodeError("its last axis must hold one real part, or a real and an imaginary one")
    if must_be_real and x.shape[-1] == 2:
        raise InvalidNodeError("only a real signal has a one-sided spectrum")
    return x.shape[-1]


def _run(k: Builder, x: Tensor, window: Tensor | None, transform: _Transform) -> Tensor:
    k.require_float(x, window)
    length = transform.length
    if length < 1:
        raise InvalidNodeError("its length must be positive")
    if 8 * length > k.capabilities.binding_bytes:
        raise NotOnGpu(FallbackCause.BINDING_SIZE, "one signal is above the device's binding limit")
    radices = _radices(length)
    twiddles = Tensor.of(_twiddles(length, transform.inverse))
    between = _Layout(transform.inner * length, length, 1, length, 2)
    current = x
    for number, radix in enumerate(radices):
        is_first = number == 0
        is_last = number == len(radices) - 1
        source = transform.source if is_first else between
        target = transform.target if is_last else between
        if is_last:
            result = k.new(transform.shape, x.dtype)
        else:
            result = k.new((transform.outer, transform.inner, length, 2), FLOAT32)
        sizes = {"inner": transform.inner, "length": length, "radix": radix, "done": math.prod(radices[:number])}
        scale = 1 / length if is_last and transform.inverse else 1.0
        k.dispatch(
            "fourier",
            {"x": current, "twiddles": twiddles, "window": window if is_first else None},
            {"y": result},
            {**sizes, **source.parameters("x"), **target.parameters("y"), "scale": scale},
            threads=transform.outer * transform.inner * target.samples,
            loop_iterations=radix,
            variant=f"FFT, radix {radix}",
            x_parts=source.parts,
            y_parts=target.parts,
            mirrored=is_first and transform.mirrored,
            avoids_zeros=window is not None,
        )
        current = result
    return current


def _radices(length: int) -> list[int]:
    """Factors of the length: the largest small ones first, and then any larger primes."""
    radices = []
    rest = length
    candidates = [*range(_MAX_COMPOSITE_RADIX, 1, -1), *range(_MAX_COMPOSITE_RADIX + 1, _MAX_PRIME_RADIX)]
    for radix in candidates:
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if rest > 1:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, f"its length has a prime factor above {_MAX_PRIME_RADIX:,}")
    return radices or [1]


def _twiddles(length: int, inverse: bool) -> Array:
    """The roots of unity, as [length, 2]. Rounding makes exact zeros of those that lie on an axis."""
    angles = (2 if inverse else -2) * np.pi / length * np.arange(length)
    return np.stack([np.cos(angles), np.sin(angles)], -1).round(14).astype(np.float32)
