"""Turns audio into the log-mel spectrogram that Whisper's encoder takes, as preprocessor_config.json describes it."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, declared_shape
from onnxscope.engine.inputs.audio import decode_audio
from onnxscope.engine.inputs.language.config import Settings
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError

_MODEL_FILE = "onnxscope.model_file"
_DYNAMIC_RANGE = 8.0  # in powers of ten below the loudest bin
# Slaney's mel scale is linear up to this frequency, and logarithmic above it.
_BREAK_HZ = 1000.0
_BREAK_MEL = 15.0
_MELS_PER_LOG_STEP = 27 / np.log(6.4)

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class _Preprocessor:
    rate: int
    mels: int
    # These three count samples.
    window: int
    hop: int
    length: int


def note_feature_input(model: ir.Model, path: Path) -> None:
    """Keeps the model's file with the input that may take a spectrogram, since the settings for that lie beside it."""
    for value in model.graph.inputs:
        if value.name == "input_features" and len(declared_shape(value) or ()) == 3:
            value.meta[_MODEL_FILE] = path.absolute()


def features_for(value: ir.Value, path: Path) -> Array | None:
    """An audio file as the spectrogram that this input takes. None if it is not known to take one."""
    model = value.meta.get(_MODEL_FILE)
    return None if model is None else whisper_features(path, model)


def feature_sizes(value: ir.Value) -> dict[str, int]:
    """The sizes of this input's named dimensions for mels and frames, if it is known to take a spectrogram."""
    model = value.meta.get(_MODEL_FILE)
    try:
        found = None if model is None else _read_preprocessor(model)
    except UsageError:
        return {}  # Only audio needs the settings, and reading that reports the damage.
    if found is None:
        return {}
    sizes = zip((declared_shape(value) or ())[1:], (found.mels, found.length // found.hop), strict=False)
    return {dim: size for dim, size in sizes if isinstance(dim, str)}


def _read_preprocessor(model: Path) -> _Preprocessor | None:
    settings = Settings.beside(model, "preprocessor_config.json")
    if settings.text("feature_extractor_type") != "WhisperFeatureExtractor":
        return None
    rate = settings.integer("sampling_rate") or 16_000
    window = settings.integer("n_fft") or 400
    hop = settings.integer("hop_length") or 160
    mels = settings.integer("feature_size") or 80
    length = rate * (settings.integer("chunk_length") or 30)
    size = 16 * (length + (length // hop + 1 + mels) * (window + mels))
    MEMORY.check(size, f"{settings.path} asks for features that take", UsageError)
    if min(length // hop, length // window) < 1:
        raise UsageError(f"{settings.path} asks for frames that are longer than the audio.")
    return _Preprocessor(rate, mels, window, hop, length)


def whisper_features(path: Path, model: Path) -> Array | None:
    """The features of an audio file, as 1 × mels × frames. None if the model has no such preprocessor."""
    found = _read_preprocessor(model)
    if found is None:
        return None
    rate, mels, window, hop, length = found.rate, found.mels, found.window, found.hop, found.length
    channels, file_rate = decode_audio(path)
    if file_rate != rate:
        raise UsageError(f"{path} is sampled at {file_rate:,} Hz, and this model takes {rate:,} Hz. Resample it first.")
    samples = channels.mean(axis=1)
    if len(samples) > length:
        _log.warning("The model takes %d seconds, so the rest of %s is left out.", length // rate, path)
    samples = np.pad(samples[:length], (0, max(length - len(samples), 0)))

    centred = np.pad(samples, window // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, window)[::hop][: length // hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(_mel_filters(mels, window, rate) @ power.T, 1e-10))
    levels = np.maximum(levels, levels.max() - _DYNAMIC_RANGE)
    return np.asarray((levels + 4) / 4, np.float32)[None]


def _mel_filters(count: int, window: int, rate: int) -> Array:
    """Triangles of equal area, evenly spaced in mels from 0 Hz to half the rate, as mels × frequency bins."""
    highest = _BREAK_MEL + np.log(rate / 2 / _BREAK_HZ) * _MELS_PER_LOG_STEP
    mels = np.linspace(0, highest, count + 2)
    linear = mels * _BREAK_HZ / _BREAK_MEL
    corners = np.where(mels < _BREAK_MEL, linear, _BREAK_HZ * np.exp((mels - _BREAK_MEL) / _MELS_PER_LOG_STEP))
    bins = np.fft.rfftfreq(window, 1 / rate)
    triangles = np.array([np.interp(bins, corners[at : at + 3], [0, 1, 0]) for at in range(count)])
    return np.asarray(triangles * (2 / (corners[2:] - corners[:-2]))[:, None])
