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
    """A buffer's number in the plan, and a byte offset in it."""

    buffer: int
    offset: int


@dataclass(frozen=True)
class MemoryPlan:
    """The buffers that a plan needs, and the place of each activation."""

    buffer_sizes: tuple[int, ...] = ()
    places: tuple[tuple[Storage, Place], ...] = ()


def plan_memory(
    dispatches: Sequence[Dispatch],
    uploads: Iterable[Storage],
    survivors: Iterable[Storage],
    earlier: MemoryPlan,
    strategy: MemoryStrategy,
) -> MemoryPlan:
    """Places a segment's activations, so that those alive at the same time do not overlap.

    It extends `earlier`, whose tensors stay where they are and whose buffers may be used again. `survivors` are still
    needed after the last dispatch.
    """
    lifetimes = _Lifetimes(dispatches, [*dict(earlier.places), *uploads], survivors)
    sizes = list(earlier.buffer_sizes)
    places = dict(earlier.places)
    for storage in places:
        lifetimes.mark_placed(storage)

    order = [storage for storage in lifetimes.first if storage not in places]
    if strategy == "plan":
        order.sort(key=lambda storage: -storage.nbytes)
    find_room = _tightest_gap if strategy == "plan" else _idle_buffer
    for storage in order:
        size = _reserved(storage, strategy)
        place = None
        if strategy != "none":
            alive = {other: places[other] for other in lifetimes.placed_during(storage)}
            barred = {places[other].buffer for other in lifetimes.apart[storage] if other in places}
            place = find_room(size, sizes, alive, barred)
        if place is None:
            place = Place(len(sizes), 0)
            sizes.append(size)
        places[storage] = place
        lifetimes.mark_placed(storage)
    return MemoryPlan(tuple(sizes), tuple(places.items()))


class _Lifetimes:
    """The first and the last dispatch that uses each activation. Those that are `present` live from the start."""

    def __init__(
        self, dispatches: Sequence[Dispatch], present: Iterable[Storage], survivors: Iterable[Storage]
    ) -> None:
        self.first = dict.fromkeys(present, 0)
        self.last = dict(self.first)
        # One dispatch may not bind a buffer both read-only and writable, even in different ranges.
        self.apart: dict[Storage, set[Storage]] = defaultdict(set)
        for index, dispatch in enumerate(dispatches):
            pairs = zip(dispatch.storages, dispatch.shader.slots, strict=True)
            used = [(storage, slot.writable) for storage, slot in pairs if storage.is_plan_memory]
            for storage, writable in used:
                self.first.setdefault(storage, index)
                self.last[storage] = index
                self.apart[storage].update(other for other, other_writable in used if other_writable != writable)
        self.last.update({storage: len(dispatches) for storage in survivors if storage in self.first})
        self._placed_by_span: dict[int, list[Storage]] = defaultdict(list)

    def mark_placed(self, storage: Storage) -> None:
        for span in self._spans_of(storage):
            self._placed_by_span[span].append(storage)

    def placed_during(self, storage: Storage) -> list[Storage]:
        """The placed tensors whose lifetimes overlap this one's."""
        near = {other for span in self._spans_of(storage) for other in self._placed_by_span[span]}
        start = self.first[storage]
        end = self.last[storage]
        return [other for other in near if self.first[other] <= end and start <= self.last[other]]

    def _spans_of(self, storage: Storage) -> range:
        return range(self.first[storage] // _SPAN, self.last[storage] // _SPAN + 1)


def _reserved(storage: Storage, strategy: MemoryStrategy) -> int:
    """The bytes to set aside for a tensor. A pool rounds them up to a power of two."""
    size = round_up(storage.nbytes, ALIGNMENT)
    return 1 << (size - 1).bit_length() if strategy == "pool" else size


def _idle_buffer(size: int, sizes: Sequence[int], alive: Mapping[Storage, Place], barred: set[int]) -> Place | None:
    """A buffer of exactly this size that no live tensor uses."""
    busy = barred | {place.buffer for place in alive.values()}
    return next((Place(index, 0) for index, each in enumerate(sizes) if each == size and index not in busy), None)


def _tightest_gap(size: int, sizes: Sequence[int], alive: Mapping[Storage, Place], barred: set[int]) -> Place | None:
    """The smallest gap between live tensors that holds this size (best fit)."""
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for storage, place in alive.items():
        taken[place.buffer].append((place.offset, place.offset + round_up(storage.nbytes, ALIGNMENT)))
    gaps = []
    for buffer, capacity in enumerate(sizes):
        if buffer in barred:
            continue
        free_from = 0
        for start, end in (*sorted(taken[buffer]), (capacity, capacity)):
            if start - free_from >= size:
                gaps.append((start - free_from, buffer, free_from))
            free_from = max(free_from, end)
    if not gaps:
        return None
    _, buffer, offset = min(gaps)
    return Place(buffer, offset)
