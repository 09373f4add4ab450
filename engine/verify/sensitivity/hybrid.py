"""Runs the candidate with some of its pieces replaced by the reference's."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.verify.divergence import reference_values
from onnxscope.engine.verify.metrics import compare_between_models, distance
from onnxscope.engine.verify.sensitivity.pairing import Unit, Values, pair_tensors, units_of
from onnxscope.engine.verify.sensitivity.unrounded import Unrounded


class Hybrid:
    def __init__(self, reference: Program, candidate: Program, feeds: Sequence[Feeds], ends: Mapping[str, str]) -> None:
        """Both programs have their constants precomputed."""
        self._seed = feeds[0].seed
        self.want, self._got = reference_values(reference, feeds[0]), reference_values(candidate, feeds[1])
        self._pairs = pair_tensors(reference, candidate, self.want, self._got, ends)
        self.units = units_of(reference, candidate, self._pairs)
        # An input's value is the reference's, so that rounding it counts for the piece that reads it.
        self.baseline = {r: self.want[r] if c in candidate.inputs else self._got[c] for c, r in self._pairs.items()}
        self._outputs = [name for name in reference.outputs if name in self.baseline]

    def errors(self, restored: Collection[Unit], tolerance: float) -> tuple[float, bool]:
        """The worst output's relative L2 error, and whether all outputs meet the tolerance."""
        values, changed = dict(self.baseline), set[str]()
        try:
            for unit in self.units:
                if unit in restored:
                    values[unit.tensor] = self._run(unit.reference, values, self.want, None)
                elif not changed.isdisjoint(self._pairs.get(name) for name in unit.candidate.inputs):
                    values[unit.tensor] = self._run(unit.candidate, values, self._got, self._pairs)
                else:
                    continue
                changed.add(unit.tensor)
        except ModelError:
            return math.inf, False
        got, want = ({name: side[name] for name in self._outputs} for side in (values, self.want))
        found = compare_between_models(got, want, tolerance)
        return max((each.relative_l2 for each in found), default=0.0), all(each.passed for each in found)

    def passes_with(self, nodes: Collection[str], tolerance: float) -> bool:
        """Whether the outputs meet the tolerance once the pieces made of these original nodes are restored."""
        made_of = ((unit, [name for call in unit.reference.calls for name in call.origins]) for unit in self.units)
        return self.errors({unit for unit, names in made_of if names and all(n in nodes for n in names)}, tolerance)[1]

    def own_errors(self, unit: Unit) -> tuple[float, float | None, float | None]:
        """Given the reference's inputs: the whole error, that of the weights, and that of computing."""
        right = self.want[unit.tensor]
        try:
            result = self._run(unit.candidate, self.want, self._got, self._pairs)
        except ModelError:
            return math.inf, None, None
        if not (error := distance(result, right)):
            return 0.0, 0.0, 0.0
        try:
            (exact,) = Unrounded(self._seed).run(
                unit.candidate, [self.want[self._pairs[n]] for n in unit.candidate.inputs]
            )
        except (ModelError, UnsupportedError, ValueError, TypeError):
            return error, None, None
        return error, distance(exact, right), distance(result, exact)

    def overflows(self, unit: Unit) -> bool:
        right, narrow = self.want[unit.tensor], self.baseline[unit.tensor].dtype == np.float16
        return narrow and bool((np.isfinite(right) & (np.abs(right) >= 65520)).any())

    def _run(self, piece: Program, values: Values, like: Values, names: Mapping[str, str] | None) -> Array:
        given = (values.get(names[name] if names else name, like[name]) for name in piece.inputs)
        with np.errstate(all="ignore"):
            typed = [
                x.astype(like[name].dtype, copy=False) if isinstance(x, np.ndarray) and is_float(x.dtype) else x
                for name, x in zip(piece.inputs, given, strict=True)
            ]
        return np.asarray(Interpreter(self._seed).run(piece, typed)[0])
