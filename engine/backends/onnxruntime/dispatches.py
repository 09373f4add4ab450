"""Tells which launch each of WebGPU's dispatches belongs to. They have a clock of their own, so only order can."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby


def pair_dispatches(launches: Sequence[Hashable], dispatches: Sequence[Hashable]) -> dict[int, list[int] | None]:
    """For each launch's position, those of its dispatches, or None where that is in doubt.

    Both are in running order, and given by their node's key. A launch whose key has no dispatch is left out.
    """
    shared = set(launches) & set(dispatches)
    launch_groups = _consecutive(launches, shared)
    dispatch_groups = _consecutive(dispatches, shared)
    if [key for key, _ in launch_groups] != [key for key, _ in dispatch_groups]:
        # Some node dispatches only at times. The others may still dispatch equally often in each launch.
        launch_groups = _merged(launch_groups)
        by_key = dict(_merged(dispatch_groups))
        dispatch_groups = [(key, by_key[key]) for key, _ in launch_groups]
    groups = zip(launch_groups, dispatch_groups, strict=True)
    return dict(pair for (_, own_launches), (_, own) in groups for pair in _shared_out(own_launches, own))


_Groups = list[tuple[Hashable, list[int]]]


def _consecutive(keys: Sequence[Hashable], wanted: set[Hashable]) -> _Groups:
    positions = (position for position, key in enumerate(keys) if key in wanted)
    return [(key, list(group)) for key, group in groupby(positions, keys.__getitem__)]


def _merged(groups: _Groups) -> _Groups:
    merged: dict[Hashable, list[int]] = defaultdict(list)
    for key, positions in groups:
        merged[key] += positions
    return list(merged.items())


def _shared_out(launches: list[int], dispatches: list[int]) -> Iterator[tuple[int, list[int] | None]]:
    count, rest = divmod(len(dispatches), len(launches))
    for number, launch in enumerate(launches):
        yield launch, None if rest else dispatches[number * count : (number + 1) * count]
