"""Pairs the tensors of two programs, and cuts both into the units that lie between pairs."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.verify.metrics import distance
from onnxscope.engine.verify.streaming import Results

Values = Mapping[str, Value]

_MAX_SOURCES = 8
_MAX_NEARBY = 40
_SAMPLED = 1024  # the elements by which two tensors are compared
# Relative errors: one that counts as none, and the largest at which values alone can pair two tensors.
_SAME = 1e-3
_MAX_DISTANCE = 0.4
_CLOSER = 0.99  # the ratio of errors below which a later tensor takes an earlier one's counterpart


@dataclass(frozen=True, eq=False)
class Unit:
    """One tensor as each side computes it from other paired tensors."""

    tensor: str  # the reference's name for it
    reference: Program
    candidate: Program


class _Reached(NamedTuple):
    """How a search from some tensors came to another."""

    op: str  # the operator that makes it
    directly: bool  # whether that reads one of those tensors, at most through a Cast or an Identity


def pair_tensors(
    reference: Program,
    candidate: Program,
    want: Values,
    run: Results,
    ends: Mapping[str, str],
    check_time: Callable[[], None] = lambda: None,
) -> tuple[dict[str, str], dict[str, Value]]:
    """Maps the candidate's tensor names to the reference's. `ends` pairs the inputs and the outputs.

    `run` gives the candidate's results. Only the paired ones are held, and those are returned too.

    A tensor's counterpart has the same name, or the same operator on paired inputs. Folding and quantizing give both to
    tensors that hold something else, so a nearby tensor whose values are much closer goes before it.
    """
    readers = defaultdict(list)
    for call in reference.calls:
        for name in call.reads:
            readers[name].append(call)
    pairs = {name: ends[name] for name in candidate.inputs}
    # An output waits for the other output, though what is computed just before that may be closer to it.
    reserved = {ends[name] for name in (*candidate.inputs, *candidate.outputs) if name in ends}
    holders: dict[str, str] = {}  # the candidate's tensor for each of the reference's other ones
    # For each of the candidate's tensors, the reference's that it is, or else was last computed from.
    lineage: dict[str, tuple[str, ...]] = {name: (counterpart,) for name, counterpart in pairs.items()}
    got: dict[str, Value] = {}
    for call, results in run:
        check_time()
        inherited = (source for name in call.reads for source in lineage.get(name, ()))
        sources = tuple(dict.fromkeys(inherited))[:_MAX_SOURCES]
        nearby = _downstream(sources, readers)
        same_operator = _Reached(call.op, directly=True)
        for name, value in results.items():
            fitting = {other: want[other] for other in (name, *nearby) if _alike(value, want.get(other))}
            free = (other for other in fitting if other not in reserved and other not in holders)
            expected = [other for other in free if other == name or nearby.get(other) == same_operator]
            counterpart = _closest(value, fitting, expected)
            if name in ends and isinstance(value, np.ndarray):
                counterpart = ends[name]
                pairs[name] = counterpart
            elif counterpart is not None and counterpart not in reserved and is_float(value.dtype):
                holder = holders.get(counterpart)
                # A layer's result without its bias comes first, and can be close enough to have been paired.
                if holder is None or (counterpart in sources and _is_closer(value, got[holder], want[counterpart])):
                    if holder is not None:
                        del pairs[holder], got[holder]
                    pairs[name] = counterpart
                    holders[counterpart] = name
            if name in pairs:
                got[name] = value
            lineage[name] = sources if counterpart is None else (counterpart,)
    return pairs, got


def _downstream(sources: Sequence[str], readers: Mapping[str, list[Call]]) -> dict[str, _Reached]:
    """The sources and the tensors soon after them, breadth first."""
    found = dict.fromkeys(sources, _Reached("", directly=True))
    pending = deque(sources)
    while pending:
        name = pending.popleft()
        directly = name in sources or (found[name].directly and found[name].op in ("Cast", "Identity"))
        if len(found) >= _MAX_NEARBY and not directly:
            continue
        for call in readers.get(name, ()):
            fresh = [output for output in call.outputs if output and output not in found]
            found.update(dict.fromkeys(fresh, _Reached(call.op, directly)))
            pending.extend(fresh)
    return found


def _closest(value: Value, others: Values, expected: Sequence[str]) -> str | None:
    """The name of the closest of the `expected` tensors, unless one of the `others` is much closer."""
    if not others:
        return None
    distances = dict(zip(others, _distances(value, others.values()), strict=True))
    best = min(distances, key=distances.__getitem__)
    if expected:
        best_expected = min(expected, key=distances.__getitem__)
        is_outdone = distances[best] < min(distances[best_expected] / 2 - _SAME, _MAX_DISTANCE)
        if not is_outdone:
            return best_expected
    return best if distances[best] < _MAX_DISTANCE else None


def _distances(value: Array, others: Iterable[Array]) -> list[float]:
    """How far the value lies from each of the others, judged by some of the elements."""
    picks = np.random.default_rng(0).integers(0, value.size, _SAMPLED) if value.size > _SAMPLED else slice(None)
    own = value.flat[picks]
    return [distance(own, other.flat[picks]) for other in others]


def _is_closer(value: Value, rival: Value, right: Value) -> bool:
    return _distances(value, [right])[0] < _distances(rival, [right])[0] * _CLOSER


def _alike(a: Value, b: Value) -> bool:
    """Whether both are arrays of one shape, and of floats or of one integer type."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or a.shape != b.shape:
        return False
    return (is_float(a.dtype) and is_float(b.dtype)) or (a.dtype == b.dtype and a.dtype.kind in "biu")


def units_of(reference: Program, candidate: Program, pairs: Mapping[str, str]) -> list[Unit]:
    """A unit for each paired tensor that is no input, in the candidate's running order."""
    theirs = _Cutter(reference, set(pairs.values()))
    ours = _Cutter(candidate, pairs)
    made = [name for name in pairs if name not in candidate.inputs]
    return [Unit(pairs[name], theirs.piece(pairs[name]), ours.piece(name)) for name in made]


class _Cutter:
    """Cuts pieces out of a program, which end at its inputs and at the `borders`."""

    def __init__(self, program: Program, borders: Collection[str]) -> None:
        self._program = program
        self._borders = {*borders, *program.inputs}
        self._producers = {name: at for at, call in enumerate(program.calls) for name in call.outputs if name}

    def piece(self, output: str) -> Program:
        """The calls that compute one tensor from the nearest borders."""
        positions: set[int] = set()
        inputs: dict[str, None] = {}
        constants = {}
        pending = deque([output])
        while pending:
            name = pending.popleft()
            if name in self._program.constants:
                constants[name] = self._program.constants[name]
            elif name in self._borders and (name != output or name not in self._producers):
                inputs[name] = None
            elif (position := self._producers[name]) not in positions:
                positions.add(position)
                pending.extend(self._program.calls[position].reads)
        calls = tuple(self._program.calls[position] for position in sorted(positions))
        return Program(tuple(inputs), (output,), calls, constants)
