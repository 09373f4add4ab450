"""Decides which buffer, and where in it, each activation lies."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnxscope.engine.gpu.batch import ALIGNMENT
from onnxscope.engine.gpu.builder import Dispatch
from onnxscope.engine.gpu.tensors import Storage, round_up
from onnxscope.engine.records.backends import MemoryStrategy

# Tensors are indexed by the spans of dispatches that they live in, so that planning stays about linear.
_SPAN = 32


@dataclass(frozen=True)
class Place:
    buffer: int
    offset: int


@dataclass(frozen=True)
class MemoryPlan:
    buffer_sizes: tuple[int, ...] = ()
    places: tuple[tuple[Storage, Place], ...] = ()


def plan_memory(
    dispatches: Sequence[Dispatch],
    uploads: Iterable[Storage],
    survivors: Iterable[Storage],
    earlier: MemoryPlan,
    strategy: MemoryStrategy,
) -> MemoryPlan:
    """Extends `earlier`, whose tensors stay where they are and whose buffers may be used again."""
    first = dict.fromkeys((*dict(earlier.places), *uploads), 0)
    last = dict(first)
    # One dispatch may not bind a buffer both read-only and writable, even in different ranges.
    apart: dict[Storage, set[Storage]] = defaultdict(set)
    for index, dispatch in enumerate(dispatches):
        pairs = zip(dispatch.storages, dispatch.shader.slots, strict=True)
        used = [(storage, slot.writable) for storage, slot in pairs if storage.constant is None]
        for storage, writable in used:
            first.setdefault(storage, index)
            last[storage] = index
            apart[storage].update(other for other, other_writable in used if other_writable != writable)
    last.update({storage: len(dispatches) for storage in survivors if storage in first})

    sizes, places = list(earlier.buffer_sizes), dict(earlier.places)
    spans: dict[int, list[Storage]] = defaultdict(list)

    def spans_of(storage: Storage) -> range:
        return range(first[storage] // _SPAN, last[storage] // _SPAN + 1)

    order = [storage for storage in first if storage not in places]
    if strategy == "plan":
        order.sort(key=lambda storage: -storage.nbytes)
    for storage in (*places, *order):
        if storage not in places:
            size, place = _reserved(storage, strategy), None
            if strategy != "none":
                near = {other for span in spans_of(storage) for other in spans[span]}
                alive = [o for o in near if first[o] <= last[storage] and first[storage] <= last[o]]
                barred = {places[other].buffer for other in apart[storage] if other in places}
                find = _tightest_gap if strategy == "plan" else _idle_buffer
                place = find(size, sizes, {other: places[other] for other in alive}, barred)
            if place is None:
                place = Place(len(sizes), 0)
                sizes.append(size)
            places[storage] = place
        for span in spans_of(storage):
            spans[span].append(storage)
    return MemoryPlan(tuple(sizes), tuple(places.items()))


def _reserved(storage: Storage, strategy: MemoryStrategy) -> int:
    size = round_up(storage.nbytes, ALIGNMENT)
    return 1 << (size - 1).bit_length() if strategy == "pool" else size


def _idle_buffer(size: int, sizes: Sequence[int], alive: Mapping[Storage, Place], barred: set[int]) -> Place | None:
    busy = barred | {place.buffer for place in alive.values()}
    return next((Place(index, 0) for index, each in enumerate(sizes) if each == size and index not in busy), None)


def _tightest_gap(size: int, sizes: Sequence[int], alive: Mapping[Storage, Place], barred: set[int]) -> Place | None:
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for storage, place in alive.items():
        taken[place.buffer].append((place.offset, place.offset + round_up(storage.nbytes, ALIGNMENT)))
    gaps = []
    for buffer, capacity in enumerate(sizes):
        free_from = 0
        for start, end in () if buffer in barred else (*sorted(taken[buffer]), (capacity, capacity)):
            if start - free_from >= size:
                gaps.append((start - free_from, buffer, free_from))
            free_from = max(free_from, end)
    return Place(*min(gaps)[1:]) if gaps else None
