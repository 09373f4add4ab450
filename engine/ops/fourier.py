"""Fourier transforms. A last axis of two holds real and imaginary parts, and one of one a real signal."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import InvalidNodeError, axis_in
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


def _from_parts(x: Array) -> Array:
    """The real or complex numbers whose parts lie along the last axis."""
    if x.shape[-1] not in (1, 2):
        raise InvalidNodeError("its last axis must hold one real part, or a real and an imaginary one")
    if x.shape[-1] == 1:
        return x[..., 0]
    return np.asarray(x[..., 0] + 1j * x[..., 1])


def _to_parts(z: Array, dtype: DType) -> Array:
    """The real and any imaginary parts, along a new last axis."""
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype, copy=False)


def _spectrum(signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and np.iscomplexobj(signal):
        raise InvalidNodeError("only a real signal has a one-sided spectrum")
    transform = np.fft.rfft if onesided else np.fft.fft
    return np.asarray(transform(signal, length, axis))


@op("DFT", kind=Kind.OTHER, cost=per_element(1), since=20, widen=True)
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    along = axis_in(-2 if axis is None else axis.item(), x.ndim)
    size = None if length is None else length.item()
    if inverse:
        transform = np.fft.irfft if onesided else np.fft.ifft
        return _to_parts(transform(_from_parts(x), size, along), x.dtype)
    return _to_parts(_spectrum(_from_parts(x), size, along, onesided), x.dtype)


@op("DFT", kind=Kind.OTHER, cost=per_element(1), since=17, widen=True)
def dft_17(x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Array:
    return dft(x, length, np.array(axis), inverse=inverse, onesided=onesided)


@op("STFT", kind=Kind.OTHER, cost=per_element(1), since=17, widen=True)
def stft(
    x: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int = 1
) -> Array:
    # PyTorch exports a real signal without its last axis, and ONNX Runtime accepts that.
    signal = x if x.ndim == 2 else _from_parts(x)
    if length is not None:
        size = length.item()
    elif window is not None:
        size = len(window)
    else:
        size = signal.shape[1]
    if step.item() < 1:
        raise InvalidNodeError("its frame step must be positive")
    frames = sliding_window_view(signal, size, 1)[:, :: step.item()]
    # Rounded products can cancel to exactly zero, where models that take the phase would divide 0 by 0.
    weighted = frames if window is None else frames * window.astype(np.float64)
    return _to_parts(_spectrum(weighted, None, 2, onesided), x.dtype)
