"""Pairs the tensors of two programs, and cuts both into the pieces that lie between pairs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.verify.metrics import distance

Values = Mapping[str, Value]

_MAX_STEMS, _MAX_NEARBY, _SAMPLED = 8, 40, 1024
_SAME, _FARTHEST = 1e-3, 0.4  # relative errors


@dataclass(frozen=True, eq=False)
class Unit:
    """One tensor as each side computes it from other paired tensors."""

    tensor: str  # the reference's name for it
    reference: Program
    candidate: Program


def pair_tensors(
    reference: Program, candidate: Program, want: Values, got: Values, ends: Mapping[str, str]
) -> dict[str, str]:
    """From the candidate's names to the reference's. `ends` pairs the inputs and the outputs.

    A twin has the same name, or the same operator on paired inputs. Folding and quantizing give both to tensors that
    hold something else, so a nearby tensor whose values are much closer goes before it.
    """
    pairs, readers = {name: ends[name] for name in candidate.inputs}, defaultdict(list)
    # For each of the candidate's tensors, the reference's that it is, or else was last computed from.
    stems: dict[str, tuple[str, ...]] = {name: (twin,) for name, twin in pairs.items()}
    taken = set(pairs.values())
    for call in reference.calls:
        for name in call.reads:
            readers[name].append(call)
    for call in candidate.calls:
        sources = tuple(dict.fromkeys(stem for name in call.reads for stem in stems.get(name, ())))[:_MAX_STEMS]
        nearby = _downstream(sources, readers)
        for name in filter(None, call.outputs):
            fitting = [n for n in dict.fromkeys((name, *nearby)) if _alike(got.get(name), want.get(n))]
            twins = [n for n in fitting if n not in taken and (n == name or nearby.get(n) == (call.op, True))]
            twin = _closest(got.get(name), {n: want[n] for n in fitting}, twins)
            if name in ends and ends[name] not in taken and isinstance(got.get(name), np.ndarray):
                twin = ends[name]
            stems[name] = sources if twin is None else (twin,)
            if twin is not None and twin not in taken and (name in ends or is_float(got[name].dtype)):
                pairs[name] = twin
                taken.add(twin)
    return pairs


def _downstream(sources: Sequence[str], readers: Mapping[str, list[Call]]) -> dict[str, tuple[str, bool]]:
    """The sources and the tensors soon after them, each with its operator, and whether that reads a source itself."""
    found = dict.fromkeys(sources, ("", True))
    for name in (pending := list(sources)):
        direct = name in sources or found[name] in (("Cast", True), ("Identity", True))
        for call in readers.get(name, ()) if len(found) < _MAX_NEARBY or direct else ():
            fresh = [output for output in call.outputs if output and output not in found]
            found.update(dict.fromkeys(fresh, (call.op, direct)))
            pending += fresh
    return found


def _closest(value: Value, others: Values, twins: Sequence[str]) -> str | None:
    if not others:
        return None
    picks = np.random.default_rng(0).integers(0, value.size, _SAMPLED) if value.size > _SAMPLED else slice(None)
    own = value.flat[picks]
    distances = {name: distance(own, other.flat[picks]) for name, other in others.items()}
    best, twin = min(distances, key=distances.__getitem__), min(twins, key=distances.__getitem__, default=None)
    if twin is not None and not distances[best] < min(distances[twin] / 2 - _SAME, _FARTHEST):
        return twin
    return best if distances[best] < _FARTHEST else None


def _alike(a: Value, b: Value) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or a.shape != b.shape:
        return False
    return (is_float(a.dtype) and is_float(b.dtype)) or (a.dtype == b.dtype and a.dtype.kind in "biu")


def units_of(reference: Program, candidate: Program, pairs: Mapping[str, str]) -> list[Unit]:
    """In the candidate's running order."""
    theirs, ours = _Cutter(reference, set(pairs.values())), _Cutter(candidate, pairs)
    made = [name for name in pairs if name not in candidate.inputs]
    return [Unit(pairs[name], theirs.piece(pairs[name]), ours.piece(name)) for name in made]


class _Cutter:
    def __init__(self, program: Program, borders: Collection[str]) -> None:
        self._constants, self._borders = program.constants, {*borders, *program.inputs}
        self._producers = {name: (at, call) for at, call in enumerate(program.calls) for name in call.outputs if name}

    def piece(self, output: str) -> Program:
        calls: dict[int, Call] = {}
        inputs, constants = dict[str, None](), {}
        for name in (pending := [output]):
            if name in self._constants:
                constants[name] = self._constants[name]
            elif name in self._borders and (name != output or name not in self._producers):
                inputs[name] = None
            elif (found := self._producers[name])[0] not in calls:
                calls[found[0]] = found[1]
                pending += found[1].reads
        return Program(tuple(inputs), (output,), tuple(calls[at] for at in sorted(calls)), constants)
