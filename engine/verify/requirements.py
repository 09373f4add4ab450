"""Measures top-1 agreement, KL divergence, cosine similarity and SQNR against a reference, over samples."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.requirements import Accuracy, Metric, Requirement, loss_of
from onnxscope.engine.text.wording import format_tensor, listed
from onnxscope.engine.verify.metrics import compare, paired_names
from onnxscope.engine.verify.packing import Packing, is_cache

Outputs = Mapping[str, Array]

# How far from 1 a row of probabilities may sum, since they are often rounded to 16 bits.
_SUM_TOLERANCE = 1e-2
# A probability that was rounded to 0 counts as this, so that one class cannot make the divergence infinite.
_MIN_PROBABILITY = 1e-12
# Elements that are widened at a time, so that a language model's logits take little more memory.
_BLOCK = 2**20
_INFINITE = "it has infinite values"


def without_cache(outputs: Outputs) -> dict[str, Array]:
    """The outputs that are no part of a decoder's KV cache. A model that returns only its cache keeps them all."""
    return {name: array for name, array in outputs.items() if not is_cache(name, array)} or dict(outputs)


def applies_to(metric: Metric, reference: Array) -> bool:
    """Whether the metric says something about an output.

    Labels, indices and text are no signal. One class always agrees, and the cosine of one number is only its sign.
    """
    is_quantized = reference.dtype.kind in "iu" and reference.dtype.itemsize <= 2
    if not reference.size or not (is_float(reference.dtype) or is_quantized):
        return False
    if metric == "sqnr":
        return True
    if metric == "cosine":
        return reference.size > 1
    has_classes = reference.ndim > 0 and reference.shape[-1] > 1
    return has_classes and not (metric == "kl" and is_quantized)


def measure(metric: Metric, got: Array, want: Array) -> float:
    """One sample's value of a metric, for two arrays of one shape. It is NaN if either holds NaN."""
    with np.errstate(all="ignore"):
        if metric == "top1":
            return _mean_over_rows(_agreements(*rows) for rows in _row_blocks(got, want))
        if metric == "kl":
            are_probabilities = _sums_to_one(want)
            return _mean_over_rows(_divergences(*rows, are_probabilities) for rows in _row_blocks(got, want))
        if _has_nan(got) or _has_nan(want):
            return math.nan
        if got.dtype != want.dtype:
            got = got.astype(np.float64)
            want = want.astype(np.float64)
        error = compare("", got, want, 0)
    if error.problem:
        return math.nan
    if metric == "cosine":
        return error.cosine if error.relative_l2 else 1.0
    return -20 * math.log10(error.relative_l2) if error.relative_l2 else math.inf


def _has_nan(array: Array) -> bool:
    return is_float(array.dtype) and bool(np.isnan(array).any())


def _has_infinity(array: Array) -> bool:
    return is_float(array.dtype) and bool(np.isinf(array).any())


def _row_blocks(got: Array, want: Array) -> Iterator[tuple[Array, Array]]:
    """Both arrays as float64 rows along the last axis, a few rows at a time."""
    width = want.shape[-1]
    results = got.reshape(-1, width)
    references = want.reshape(-1, width)
    step = max(_BLOCK // width, 1)
    for start in range(0, len(references), step):
        rows = slice(start, start + step)
        yield results[rows].astype(np.float64), references[rows].astype(np.float64)


def _mean_over_rows(blocks: Iterable[Array]) -> float:
    return float(np.concatenate(list(blocks)).mean())


def _agreements(got: Array, want: Array) -> Array:
    """For each row, 1 if both choose the same class, or else 0."""
    agrees = got.argmax(axis=1) == want.argmax(axis=1)
    # A row's maximum is NaN if any of its values is, and a row that overflowed has no true winner.
    is_valid = np.isfinite(got.max(axis=1)) & np.isfinite(want.max(axis=1))
    return np.where(is_valid, agrees, np.nan)


def _sums_to_one(array: Array) -> bool:
    sums = array.sum(axis=-1, dtype=np.float64)
    return bool(array.min() >= 0 and (np.abs(sums - 1) <= _SUM_TOLERANCE).all())


def _divergences(got: Array, want: Array, are_probabilities: bool) -> Array:
    """For each row, the sum of p·log(p/q) in nats, where p is the reference's distribution and q the result's."""
    if are_probabilities:
        # Rounded probabilities no longer sum to 1. The softmax of their logarithms scales them back.
        got = np.log(np.maximum(got, _MIN_PROBABILITY))
        want = np.log(np.maximum(want, _MIN_PROBABILITY))
    log_p = _log_softmax(want)
    log_q = _log_softmax(got)
    terms = np.where(np.isneginf(log_p), 0, np.exp(log_p) * (log_p - log_q))
    return np.asarray(np.maximum(terms.sum(axis=1), 0))


def _log_softmax(rows: Array) -> Array:
    shifted = rows - rows.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


class _Reading(NamedTuple):
    """A metric's value for one output on one sample."""

    sample: str
    value: float
    problem: str = ""


class AccuracyMeter:
    """Measures one requirement's metric, one sample after another, and keeps no arrays."""

    def __init__(self, requirement: Requirement, packing: Packing | None = None) -> None:
        """With the reference's `packing`, the small parts of its outputs must meet the requirement too."""
        self.requirement = requirement
        self._packing = packing
        self._part_readings: dict[str, list[_Reading]] = {}
        self._small_parts: dict[str, None] = {}  # those that were small on any sample, in order
        self._readings: dict[str, list[_Reading]] = {}
        self._seen: dict[str, str] = {}  # each output's type and shape
        self._cache_outputs = 0
        self._samples = 0
        self._worst_loss = -math.inf
        self.latest_is_worst = False  # whether the latest sample did worse on some output than all before it

    def add(self, got: Outputs, want: Outputs, sample: str = "") -> None:
        """Takes a model's outputs and the reference's on one sample. Renamed outputs are paired in order."""
        metric = self.requirement.metric
        wanted = without_cache(want)
        own_names = paired_names(list(wanted), list(without_cache(got)))
        self._cache_outputs = len(want) - len(wanted)
        self._samples += 1
        self.latest_is_worst = False
        for name, reference in wanted.items():
            result = got[own_names[name]] if name in own_names else None
            self._seen[name] = format_tensor(reference.dtype, reference.shape)
            applies = applies_to(metric, reference)
            # An output that is not judged may still not be broken.
            if problem := _problem(result, reference, applies):
                reading = _Reading(sample, math.nan, problem)
            elif result is not None and applies:
                value = measure(metric, result, reference)
                reading = _Reading(sample, value, _INFINITE if math.isnan(value) else "")
            else:
                continue
            self._readings.setdefault(name, []).append(reading)
            self._note_if_worst(reading)
            if result is not None and not reading.problem:
                self._add_parts(name, result, reference, sample)

    def _add_parts(self, output: str, got: Array, want: Array, sample: str) -> None:
        metric = self.requirement.metric
        for part in self._packing.parts(output, want) if self._packing else ():
            if part.is_small:
                self._small_parts[part.name] = None
            # The cosine of a lone detection's score is only its sign, but that shows whether it became 0.
            applies = metric == "cosine" or applies_to(metric, part.of(want))
            if not applies or part.is_near_zero(got, want):
                continue
            reading = _Reading(sample, measure(metric, part.of(got), part.of(want)))
            self._part_readings.setdefault(part.name, []).append(reading)
            if part.name in self._small_parts:
                self._note_if_worst(reading)

    def _note_if_worst(self, reading: _Reading) -> None:
        if (loss := loss_of(self.requirement.metric, reading.value)) > self._worst_loss:
            self._worst_loss = loss
            self.latest_is_worst = True

    def result(self) -> Accuracy:
        """The mean over the samples so far, of the output whose mean is worst, and of each small part."""
        metric = self.requirement.metric
        if not self._readings:
            raise UsageError(self._why_nothing_is_judged())
        means = {name: _mean(metric, readings) for name, readings in self._readings.items()}
        output = max(means, key=lambda name: (math.isnan(means[name]), loss_of(metric, means[name])))
        parts = {name: self._part_readings.get(name) for name in self._small_parts}
        return replace(
            self._summary(output, self._readings[output]),
            samples=self._samples,
            judged=tuple(means),
            not_judged=tuple(name for name in self._seen if name not in means),
            cache_outputs=self._cache_outputs,
            parts=tuple(self._summary(name, readings) for name, readings in parts.items() if readings),
            parts_not_judged=tuple(name for name, readings in parts.items() if not readings),
        )

    def _summary(self, name: str, readings: Sequence[_Reading]) -> Accuracy:
        metric = self.requirement.metric
        worst = max(readings, key=lambda each: (bool(each.problem), loss_of(metric, each.value)))
        return Accuracy(
            requirement=self.requirement,
            value=_mean(metric, readings),
            output=name,
            samples=len(readings),
            worst_sample=worst.sample,
            worst_value=worst.value,
            judged=(name,),
            problem=worst.problem,
            standard_error=_standard_error(readings),
        )

    def _why_nothing_is_judged(self) -> str:
        metric = self.requirement.metric
        if not self._seen:
            return f"There is no sample or no output to measure {metric} on."
        outputs = listed([f"{name} is {tensor}" for name, tensor in self._seen.items()])
        if metric == "sqnr":
            return f"sqnr needs an output of floats, and {outputs}. Use a tolerance instead."
        if metric == "cosine":
            return f"cosine needs an output of two or more floats, and {outputs}. Require sqnr, or use a tolerance."
        return (
            f"{metric} needs an output with scores for two or more classes on its last axis, and {outputs}. "
            "Require cosine or sqnr instead."
        )


def _problem(got: Array | None, want: Array, is_judged: bool) -> str:
    """What is wrong with a result that no metric describes, if anything."""
    if got is None:
        return "it is missing"
    is_other_kind = got.dtype != want.dtype and not (is_float(got.dtype) and is_float(want.dtype))
    # No metric applies where a detector finds nothing, but the result must not find anything either.
    is_invented = is_float(want.dtype) and want.size == 0 and got.size > 0
    if is_invented or (is_judged and (got.shape != want.shape or is_other_kind)):
        return f"it is {format_tensor(got.dtype, got.shape)}, not {format_tensor(want.dtype, want.shape)}"
    if _has_nan(want):
        return "the reference's values hold NaN" if is_judged else ""
    if _has_nan(got):
        return "it holds NaN"
    return _INFINITE if not is_judged and _has_infinity(got) and not _has_infinity(want) else ""


def _mean(metric: Metric, readings: Sequence[_Reading]) -> float:
    values = [each.value for each in readings]
    if metric == "sqnr":
        # An exact sample has an infinite SQNR, which would outweigh any damage to the others.
        values = [value for value in values if value != math.inf] or values
    return statistics.fmean(values)


def _standard_error(readings: Sequence[_Reading]) -> float:
    values = [each.value for each in readings if math.isfinite(each.value)]
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0.0


def measure_accuracy(requirement: Requirement, samples: Iterable[tuple[str, Outputs, Outputs]]) -> Accuracy:
    """Measures a requirement over samples, each of which is a name, a model's outputs and the reference's."""
    meter = AccuracyMeter(requirement)
    for name, got, want in samples:
        meter.add(got, want, name)
    return meter.result()
