"""Pairs the tensors of two programs, and cuts both into the pieces that lie between pairs."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.runtime.comparison import distance

Values = Mapping[str, Value]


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

    The same operator on paired inputs goes before the same name, which a new export may have given to another tensor.
    """
    like, pairs = {n: ends[n] for n in candidate.inputs}, {n: ends[n] for n in candidate.inputs}
    taken, uncast, by_form = set(pairs.values()), dict[str, str](), defaultdict(list)
    for call in reference.calls:
        if call.op in ("Cast", "Identity"):
            uncast[call.outputs[0]] = uncast.get(call.inputs[0], call.inputs[0])
        by_form[call.op, *(uncast.get(n, n) for n in call.inputs if n and n not in reference.constants)].append(call)
    for call in candidate.calls:
        form = call.op, *(like.get(name, "") for name in call.inputs if name and name not in candidate.constants)
        for at, name in enumerate(call.outputs):
            twins = [each.outputs[at] for each in by_form.get(form, ()) if at < len(each.outputs)]
            fitting = [n for n in twins if n not in taken and _alike(got.get(name), want.get(n))]
            twin = name if name in fitting else min(fitting, key=lambda n: distance(got[name], want[n]), default=None)
            if call.op in ("Cast", "Identity") and call.inputs[0] in like:
                like[name] = like[call.inputs[0]]
            elif twin is None and name not in taken and _alike(got.get(name), want.get(name)):
                twin = name
            twin = ends[name] if name in ends and ends[name] not in taken else twin
            if twin is not None:
                like[name] = uncast.get(twin, twin)
                taken.add(twin)
                if name in ends or is_float(got[name].dtype):
                    pairs[name] = twin
    return pairs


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
