"""Turns an audio file into the waveform that an input takes."""

import logging
import math
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.file_kinds import kind_by_content
from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.value_types import DeclaredValue, TensorType
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.layouts import wanted_shape
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Dim, Shape
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.text.wording import format_tensor

_SPEECH_RATE = 16_000
# A fixed size up to this is a batch or channels, and no length of audio.
_MAX_CHANNELS = 8

_log = logging.getLogger("onnxscope")


def takes_audio(wanted: DeclaredValue) -> bool:
    """Whether a waveform fits the input's type and shape."""
    return _holds_samples(wanted) and _time_axis(wanted.shape or ()) is not None


def read_audio(path: Path, wanted: DeclaredValue, options: InputOptions, model_rate: int | None) -> tuple[Array, str]:
    """The samples as the input's tensor, and how that was made. `model_rate` is the rate that the model states."""
    shape = wanted_shape(wanted, options) or ()
    time_axis = _time_axis(shape)
    if time_axis is None or not _holds_samples(wanted):
        raise UsageError(
            f"{path} is audio, and the input '{wanted.name}' takes {format_tensor(wanted.type, wanted.shape)}, "
            "which is no waveform of floats or int16. Save features, such as a spectrogram, with numpy.save."
        )
    samples, rate = decode_audio(path)
    frames, channels = samples.shape
    origin = [str(path), f"{rate:,} Hz", f"{frames / rate:.3g} s"]
    _check_rate(path, rate, model_rate)

    sizes = [dim if isinstance(dim, int) else 1 for dim in shape]
    channel_axis = _channel_axis(shape, time_axis, channels)
    if channel_axis is None and channels > 1:
        samples = samples.mean(axis=1, keepdims=True)
        origin.append(f"{channels} channels mixed to mono")
    length = sizes[time_axis] if isinstance(shape[time_axis], int) else frames
    sizes[time_axis] = length
    if channel_axis is not None:
        sizes[channel_axis] = channels
    MEMORY.check(math.prod(sizes) * 8, f"{path} as the input '{wanted.name}' takes", UsageError)
    if length != frames:
        change = "cut" if length < frames else "padded with silence"
        _log.warning("'%s' takes %d samples, and %s has %d, so it is %s.", wanted.name, length, path, frames, change)
        origin.append(f"{change} to {length:,} samples")
        samples = np.pad(samples[:length], ((0, max(length - frames, 0)), (0, 0)))
    if not wanted.holds_floats:
        samples = np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1)
    return np.broadcast_to(_on_axes(samples, len(shape), time_axis, channel_axis), sizes).copy(), ", ".join(origin)


def _holds_samples(wanted: DeclaredValue) -> bool:
    return wanted.dtype is not None and (wanted.holds_floats or wanted.type == TensorType(ir.DataType.INT16))


def _is_short(dim: Dim) -> bool:
    return isinstance(dim, int) and 0 < dim <= _MAX_CHANNELS


def _names_channels(dim: Dim) -> bool:
    return isinstance(dim, str) and "channel" in dim.lower()


def _time_axis(shape: Shape) -> int | None:
    """The last axis that can be long. None if the shape is no waveform's, as when another axis counts features."""
    long = [axis for axis, dim in enumerate(shape) if not _is_short(dim) and not _names_channels(dim)]
    if not long or len(shape) > 3 or any(isinstance(shape[axis], int) and shape[axis] for axis in long[:-1]):
        return None
    # The first of three axes is the batch, so a second long one after it counts frames or features.
    if len(shape) == 3 and len([axis for axis in long if axis > 0]) > 1 and isinstance(shape[2], int):
        return None
    return long[-1]


def _channel_axis(shape: Shape, time_axis: int, channels: int) -> int | None:
    """The axis that takes the file's channels. None if there is none, and they must be mixed."""
    others = [axis for axis in range(len(shape)) if axis != time_axis]
    if len(shape) == 3:
        others = others[1:]
    return next((axis for axis in others if shape[axis] == channels or _names_channels(shape[axis])), None)


def _on_axes(samples: Array, rank: int, time_axis: int, channel_axis: int | None) -> Array:
    """Moves the axes of frames × channels to their places among axes of size 1."""
    if channel_axis is None:
        return np.moveaxis(samples.reshape(-1, *[1] * (rank - 1)), 0, time_axis)
    return np.moveaxis(samples.reshape(*samples.shape, *[1] * (rank - 2)), (0, 1), (time_axis, channel_axis))


def _check_rate(path: Path, rate: int, model_rate: int | None) -> None:
    expected = model_rate or _SPEECH_RATE
    if rate != expected:
        taker = "this model takes" if model_rate else "most speech models take"
        rates = f"{rate:,} Hz, and {taker} {expected:,} Hz"
        _log.warning("%s is sampled at %s. It is fed without resampling.", path, rates)


def decode_audio(path: Path) -> tuple[Array, int]:
    """The samples from −1 to 1 as frames × channels, and their rate."""
    import soundfile  # Only here, since it loads a native library that few runs need.

    with reading(path) as file:
        kind = kind_by_content(file)
        try:
            with soundfile.SoundFile(path) as sound:
                MEMORY.check(sound.frames * sound.channels * 8, f"{path} unpacks to", UsageError)
                samples = sound.read(sound.frames, dtype="float32", always_2d=True)
                rate = sound.samplerate
        except soundfile.LibsndfileError as error:
            looks_like = f" It starts as {kind.description}." if kind else ""
            cause = error.error_string.rstrip(".")
            raise UsageError(f"{path} cannot be read as audio: {cause}.{looks_like}") from error
    if not samples.size:
        raise UsageError(f"{path} holds no samples.")
    return samples, rate
