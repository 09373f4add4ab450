"""Fourier transforms. A last axis of two holds real and imaginary parts, and one of one a real signal."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import InvalidNodeError, axis_in
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


def _fft_flops(length: int, is_real: bool) -> int:
    """The usual count for one FFT: 5 N log₂ N, and half of that for a real signal."""
    factor = 2.5 if is_real else 5
    return round(factor * length * math.log2(max(length, 2)))


def _dft_flops(node: NodeShapes) -> int:
    signal = node.inputs[0]
    result = node.outputs[0]
    axis = node.attributes.get("axis", 1) if node.version < 20 else node.integer_input(2)
    if axis is None:
        axis = -2
    # Only half of a one-sided spectrum is stored, so the signal's side tells the length.
    is_halved = node.attributes.get("onesided") and not node.attributes.get("inverse")
    length = (node.integer_input(1) or signal[axis]) if is_halved else result[axis]
    transforms = math.prod(result[:-1]) // max(result[axis], 1)
    return transforms * _fft_flops(length, is_real=1 in (signal[-1], result[-1]))


def _stft_flops(node: NodeShapes) -> int:
    """One FFT for each frame, and one multiplication for each sample under a window."""
    batch, frames, bins, _parts = node.outputs[0]
    window = node.inputs[2] if len(node.inputs) > 2 else ()
    length = 2 * (bins - 1) if node.attributes.get("onesided", 1) else bins
    is_real = len(node.inputs[0]) == 2 or node.inputs[0][-1] == 1
    return batch * frames * (_fft_flops(length, is_real) + sum(window))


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


@op("DFT", kind=Kind.OTHER, cost=_dft_flops, since=20, widen=True)
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    along = axis_in(-2 if axis is None else axis.item(), x.ndim)
    size = None if length is None else length.item()
    if inverse:
        transform = np.fft.irfft if onesided else np.fft.ifft
        return _to_parts(transform(_from_parts(x), size, along), x.dtype)
    return _to_parts(_spectrum(_from_parts(x), size, along, onesided), x.dtype)


@op("DFT", kind=Kind.OTHER, cost=_dft_flops, since=17, widen=True)
def dft_17(x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Array:
    return dft(x, length, np.array(axis), inverse=inverse, onesided=onesided)


@op("STFT", kind=Kind.OTHER, cost=_stft_flops, since=17, widen=True)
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
