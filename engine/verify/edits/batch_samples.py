"""Three different samples for a model that takes one at a time, and the batch that holds them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.inputs.generated import rows_picked
from onnxscope.engine.inputs.variations import negated_flags
from onnxscope.engine.records.inputs import InputOptions

SAMPLE_COUNT = 3


def first_sample(feeds: Feeds, axes: Mapping[str, int]) -> Feeds:
    """The feeds cut down to a batch of 1."""
    values = [
        np.take(value, [0], axes[info.name]) if info.name in axes else value
        for info, value in zip(feeds.infos, feeds.values, strict=True)
    ]
    return _with_values(feeds, values)


def switched(feeds: Feeds, axes: Mapping[str, int]) -> Iterator[Feeds]:
    """The feeds with each switch turned over, to reach the other branch. A switch is one boolean that all share."""
    shared = [info.name for info in feeds.infos if info.name not in axes and math.prod(info.shape) == 1]
    return (variation.feeds for variation in negated_flags(feeds, shared))


def sample_sets(model: ir.Model, first: Feeds, axes: Mapping[str, int]) -> Iterator[list[Feeds]]:
    """Sets of samples that begin with `first`. The second is milder, for a model that refuses the first.

    Generated masks, lengths and positions are the same for every seed. A node that took them from the wrong sample
    would go unnoticed, so they are varied too.
    """
    shapes = {info.name: info.shape for info in first.infos}
    shared = {info.name: x for info, x in zip(first.infos, first.values, strict=True) if info.name not in axes}
    options = InputOptions(shapes={name: shapes[name] for name in axes})
    plain = [make_feeds(model, replace(options, seed=first.seed + at), shared) for at in range(1, SAMPLE_COUNT)]
    varied = []
    for number, sample in enumerate(plain, 1):
        values = list(sample.values)
        for at, (value, info) in enumerate(zip(model.graph.inputs, sample.infos, strict=True)):
            if info.name in axes and np.array_equal(plain[0].values[at], plain[1].values[at]):
                values[at] = _varied(info.name, values[at], number, min(rows_picked(value, shapes), default=None))
        varied.append(_with_values(sample, values))
    yield [first, *varied]
    yield [first, *plain]


def _varied(name: str, array: Array, number: int, rows: int | None) -> Array:
    """Another valid value. `rows` is the size of the table that it picks from, if any."""
    varied = array.copy()
    if array.dtype.kind == "O":
        return np.full_like(array, f"text {number}")
    if not array.size:
        return varied
    tail = varied[..., array.shape[-1] - min(-(-array.shape[-1] * number // 4), array.shape[-1] - 1) :]
    if "mask" in name.lower() or array.dtype.kind == "b":
        tail[...] = 0
    elif re.search("type_id|segment", name.lower()):
        tail[...] = 0 if rows == 1 else 1
    elif "position" in name.lower():
        varied = np.maximum(array, number) - number
    elif array.dtype.kind in "iu" and array.min() > number:
        varied -= number
    return np.asarray(varied, array.dtype)


def joined(samples: Sequence[Feeds], axes: Mapping[str, int]) -> Feeds:
    """The samples as one batch."""
    first = samples[0]
    values = [
        np.concatenate([each.values[at] for each in samples], axes[info.name])
        if info.name in axes
        else first.values[at]
        for at, info in enumerate(first.infos)
    ]
    return _with_values(first, values)


def alike_inputs(samples: Sequence[Feeds], axes: Mapping[str, int]) -> list[str]:
    """The inputs with a batch in which all samples are the same, though they hold something."""
    first, *others = samples
    return [
        info.name
        for at, info in enumerate(first.infos)
        if info.name in axes
        and first.values[at].size
        and all(np.array_equal(each.values[at], first.values[at]) for each in others)
    ]


def _with_values(feeds: Feeds, values: Sequence[Array]) -> Feeds:
    infos = (replace(info, shape=np.shape(value)) for info, value in zip(feeds.infos, values, strict=True))
    return replace(feeds, values=tuple(values), infos=tuple(infos))
