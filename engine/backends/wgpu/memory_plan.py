"""Decides which buffer, and where in it, each activation lies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from onnxscope.engine.gpu.batch import ALIGNMENT
from onnxscope.engine.gpu.builder import Dispatch
from onnxscope.engine.gpu.tensors import Storage, round_up
from onnxscope.engine.records.backends import MemoryStrategy

# Tensors are indexed by the spans of dispatches that they live in, so that planning stays about linear.
_SPAN = 32
# A plan that takes no more than this many times the bytes alive at its peak is not searched for a better one.
_GOOD_ENOUGH = 1.1
# The search gives up after this many placements for each activation, so that planning stays about linear.
_SEARCH_STEPS = 12
_MAX_FAILED_SEARCHES = 2
# A buffer below this share of the whole is not worth a search.
_NEGLIGIBLE = 0.02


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
    order = [storage for storage in lifetimes.first if storage not in places]
    if strategy == "plan":
        order.sort(key=lambda storage: -storage.nbytes)
    for storage in order:
        size = _reserved(storage, strategy)
        room = []
        if strategy != "none":
            find_room = _gaps if strategy == "plan" else _idle_buffers
            room = find_room(size, sizes, *lifetimes.obstacles(storage, places))
        if room:
            places[storage] = room[0]
        else:
            places[storage] = Place(len(sizes), 0)
            sizes.append(size)
    plan = MemoryPlan(tuple(sizes), tuple(places.items()))
    return _with_fewer_buffers(plan, earlier, lifetimes) if strategy == "plan" else plan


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
        self._by_span: dict[int, list[Storage]] = defaultdict(list)
        for storage in self.first:
            for span in self._spans_of(storage):
                self._by_span[span].append(storage)

    @property
    def peak_bytes(self) -> int:
        """The most bytes that are alive at once, which no plan can go below."""
        changes: Counter[int] = Counter()
        for storage, first in self.first.items():
            changes[first] += _reserved(storage, "plan")
            changes[self.last[storage] + 1] -= _reserved(storage, "plan")
        return max(accumulate(changes[index] for index in sorted(changes)), default=0)

    def obstacles(self, storage: Storage, places: Mapping[Storage, Place]) -> tuple[dict[Storage, Place], set[int]]:
        """The placed tensors that are alive beside this one, and the buffers that it may not lie in at all."""
        alive = {other: places[other] for other in self._alive_beside(storage) if other in places}
        return alive, {places[other].buffer for other in self.apart[storage] if other in places}

    def _alive_beside(self, storage: Storage) -> list[Storage]:
        near = {other for span in self._spans_of(storage) for other in self._by_span[span]}
        start = self.first[storage]
        end = self.last[storage]
        return [other for other in near if self.first[other] <= end and start <= self.last[other]]

    def _spans_of(self, storage: Storage) -> range:
        return range(self.first[storage] // _SPAN, self.last[storage] // _SPAN + 1)


def _with_fewer_buffers(plan: MemoryPlan, earlier: MemoryPlan, lifetimes: _Lifetimes) -> MemoryPlan:
    """Tries to do without each new buffer in turn, from the smallest on.

    Best fit can put a tensor into a roomy buffer and so bar it to all that is computed from that tensor. A
    transformer's Q, K and V then each open a buffer of their own, beside one that could hold all three.
    """
    goal = _GOOD_ENOUGH * lifetimes.peak_bytes
    sizes = list(plan.buffer_sizes)
    places = dict(plan.places)
    fixed = dict(earlier.places)
    hopeless: set[int] = set()  # the sizes of buffers that turned out to be needed
    for buffer in reversed(range(len(earlier.buffer_sizes), len(sizes))):
        size = sizes[buffer]
        if sum(sizes) <= goal or len(hopeless) == _MAX_FAILED_SEARCHES:
            break
        if size < _NEGLIGIBLE * goal or size in hopeless:
            continue
        movable = [each for each in lifetimes.first if each not in fixed and each.nbytes <= size]
        sizes[buffer] = 0
        if found := _search(movable, places, sizes, lifetimes):
            places = found
        else:
            sizes[buffer] = size
            hopeless.add(size)
    kept = [buffer for buffer, size in enumerate(sizes) if size]
    numbers = {buffer: number for number, buffer in enumerate(kept)}
    renumbered = ((storage, Place(numbers[place.buffer], place.offset)) for storage, place in places.items())
    return MemoryPlan(tuple(sizes[buffer] for buffer in kept), tuple(renumbered))


def _search(
    movable: Sequence[Storage], known: Mapping[Storage, Place], sizes: Sequence[int], lifetimes: _Lifetimes
) -> dict[Storage, Place] | None:
    """Places the movable tensors anew in these buffers, in the order of their birth, and backtracks at a dead end."""
    places = dict(known)
    for storage in movable:
        del places[storage]
    untried: list[list[Place]] = []  # for each tensor that is placed, and for the next one
    depth = 0
    for _ in range(_SEARCH_STEPS * len(movable)):
        storage = movable[depth]
        if depth == len(untried):
            untried.append(_gaps(_reserved(storage, "plan"), sizes, *lifetimes.obstacles(storage, places)))
        if untried[depth]:
            places[storage] = untried[depth].pop(0)
            depth += 1
            if depth == len(movable):
                return places
        elif depth:
            untried.pop()
            depth -= 1
            del places[movable[depth]]
        else:
            break
    return None


def _reserved(storage: Storage, strategy: MemoryStrategy) -> int:
    """The bytes to set aside for a tensor. A pool rounds them up to a power of two."""
    size = round_up(storage.nbytes, ALIGNMENT)
    return 1 << (size - 1).bit_length() if strategy == "pool" else size


def _idle_buffers(size: int, sizes: Sequence[int], alive: Mapping[Storage, Place], barred: set[int]) -> list[Place]:
    """The buffers of exactly this size that no live tensor uses."""
    busy = barred | {place.buffer for place in alive.values()}
    return [Place(index, 0) for index, each in enumerate(sizes) if each == size and index not in busy]


def _gaps(size: int, sizes: Sequence[int], alive: Mapping[Storage, Place], barred: set[int]) -> list[Place]:
    """The gaps between live tensors that hold this size, with the smallest first (best fit)."""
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
    return [Place(buffer, offset) for _, buffer, offset in sorted(gaps)]
