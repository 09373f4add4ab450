"""Runs a float model on samples, and sums up the tensors that quantization needs to know."""

from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.graph.values import Array, is_op, name_of, stored_tensor
from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.passes.history import Step
from onnxscope.engine.passes.quantize.calibration import (
    UINT8_STEPS,
    Calibration,
    Channels,
    Distribution,
    Grid,
    RangeMethod,
)
from onnxscope.engine.passes.quantize.layers import Layer, layers_in, obstacle
from onnxscope.engine.passes.quantize.placement import place
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.quantization import Histogram

_METHODS: tuple[RangeMethod, ...] = get_args(RangeMethod)
# A value's bin is the upper half of its float32 bits. Such bins need no range in advance, and are under 1% wide.
_BINS = 2**16
# The shares of each extreme that "mse" tries as the end of the range.
_CLIPPING_SHARES = np.geomspace(1, 0.1, 30)
_SHOWN_BINS = 96


def calibrate(step: Step, samples: Sequence[Sample], backend: Backend, progress: ReportProgress) -> Calibration:
    """Goes through the samples twice: for the ranges, and for what rounding to them does to each channel's mean."""
    graph = step.model.graph
    layers = [each for each in layers_in(step.model) if each.node.graph is graph and not each.is_table]
    layers = [each for each in layers if not obstacle(each)]
    generated = any(feeds.generated for _, feeds in samples)
    if not layers:
        return Calibration(samples=len(samples), generated=generated)
    sites = place(graph, {layer.node for layer in layers})
    values = [value for site in sites for value in site.inputs]
    values += [site.result for site in sites if site.has_integer_result]
    # A keep list can end a run of integer nodes anywhere, but it never adds a tensor to these.
    names = list(dict.fromkeys(name_of(value) for value in values if stored_tensor(value) is None))
    computed = [name for name in names if name not in step.program.inputs]
    session = backend.open(step.program.computing(computed)) if computed else None

    def runs(title: str) -> Iterator[dict[str, Array]]:
        for number, (_, feeds) in enumerate(samples, 1):
            progress(f"{title}, sample {number} of {len(samples)}")
            tensors = dict(zip(step.program.inputs, feeds.values, strict=True))
            if session is not None:
                tensors.update(zip(computed, session.run(feeds.values, feeds.seed), strict=True))
            yield {name: tensors[name] for name in names if tensors[name].dtype == np.float32 and tensors[name].size}

    counters: dict[str, _ValueCounter] = {}
    for tensors in runs("Calibrating ranges"):
        for name, tensor in tensors.items():
            counters.setdefault(name, _ValueCounter()).add(tensor)
    distributions = {name: counter.result() for name, counter in counters.items() if counter.is_finite}

    sums = {_input_of(layer): _ChannelSums() for layer in layers if name_of(layer.source) in distributions}
    for tensors in runs("Calibrating biases"):
        for (name, axis), channel_sums in sums.items():
            if name in tensors:
                channel_sums.add(tensors[name], axis, distributions[name])
    channels = {layer.name: sums[_input_of(layer)].result() for layer in layers if _input_of(layer) in sums}
    return Calibration(distributions, channels, len(samples), generated)


def histogram_of(distribution: Distribution) -> Histogram:
    """The distribution in bins of equal width, for showing it."""
    low = distribution.low
    high = distribution.high if distribution.high > low else low + 1
    centers = np.clip(distribution.centers, low, high)
    counts, _ = np.histogram(centers, np.linspace(low, high, _SHOWN_BINS + 1), weights=distribution.counts)
    return Histogram(low, high, tuple(map(int, counts)))


def _input_of(layer: Layer) -> tuple[str, int]:
    """The name of the layer's input, and the axis that it sums over."""
    return name_of(layer.source), 1 if is_op(layer.node, "Conv") else -1


class _ValueCounter:
    """Collects one tensor's distribution."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._lows: list[float] = []
        self._highs: list[float] = []

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self._lows, self._highs]).all())

    def add(self, tensor: Array) -> None:
        self._lows.append(float(tensor.min()))
        self._highs.append(float(tensor.max()))
        self._counts += np.bincount(np.ravel(tensor).view(np.uint32) >> 16, minlength=_BINS)

    def result(self) -> Distribution:
        bins = np.flatnonzero(self._counts)
        centers = ((bins << 16) + 2**15).astype(np.uint32).view(np.float32).astype(np.float64)
        counts = self._counts[bins]
        low = min(self._lows)
        high = max(self._highs)
        grids: dict[RangeMethod, Grid] = {
            "minmax": Grid.covering(low, high),
            "mse": _least_error_grid(centers, counts, low, high),
        }
        spans = np.maximum(self._highs, 0) - np.minimum(self._lows, 0)
        return Distribution(low, high, centers, counts, grids, float(np.sqrt(np.mean(spans**2))) / UINT8_STEPS)


def _least_error_grid(centers: Array, counts: Array, low: float, high: float) -> Grid:
    """Moves each end of the range inward, to where the errors of clipping and of rounding sum to the least."""

    def error(low: float, high: float) -> float:
        grid = Grid.covering(low, high)
        clipping = (centers - np.clip(centers, grid.low, grid.high)) ** 2
        rounding = np.minimum(centers**2, grid.scale**2 / 12)
        return float(counts @ (clipping + rounding))

    best_high = min(high * _CLIPPING_SHARES, key=lambda each: error(low, each))
    best_low = min(low * _CLIPPING_SHARES, key=lambda each: error(each, best_high)) if low < 0 else low
    return Grid.covering(float(best_low), float(best_high))


class _ChannelSums:
    """Collects the ranges and the means of a layer's input, channel by channel."""

    def __init__(self) -> None:
        self._sums: Array | float = 0.0
        self._count = 0
        self._low: Array = np.array(np.inf)
        self._high: Array = np.array(-np.inf)

    def add(self, tensor: Array, axis: int, distribution: Distribution) -> None:
        values = np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)
        rounded = [distribution.grids[method].rounded(values) for method in _METHODS]
        squares = np.einsum("ij,ij->i", values, values)
        self._sums = self._sums + np.array([squares, *(each.sum(axis=1) for each in (values, *rounded))], np.float64)
        self._count += values.shape[1]
        self._low = np.minimum(self._low, values.min(axis=1), dtype=np.float64)
        self._high = np.maximum(self._high, values.max(axis=1), dtype=np.float64)

    def result(self) -> Channels:
        mean_square, mean, *rounded_means = np.asarray(self._sums) / self._count
        return Channels(self._low, self._high, mean, mean_square, dict(zip(_METHODS, rounded_means, strict=True)))
