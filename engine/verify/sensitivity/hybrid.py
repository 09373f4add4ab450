"""Runs ablations: the candidate, with some of its units replaced by the reference's."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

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

# Values from this one up round to infinity in float16.
_FLOAT16_OVERFLOW = 65520


class Score(NamedTuple):
    """How far an ablation's outputs lie from the reference's."""

    error: float  # the worst output's relative L2 error
    passed: bool  # whether all outputs meet the tolerance


class OwnErrors(NamedTuple):
    """The error that one unit makes on the reference's inputs, and its parts where they can be told apart."""

    total: float
    weights: float | None
    computing: float | None


class Hybrid:
    """Two models on one sample, cut into units that can each run as in either."""

    def __init__(self, reference: Program, candidate: Program, feeds: Sequence[Feeds], ends: Mapping[str, str]) -> None:
        """Both programs have their constants precomputed. `feeds` are the reference's and the candidate's."""
        reference_feeds, candidate_feeds = feeds
        self._seed = reference_feeds.seed
        self.want = reference_values(reference, reference_feeds)
        self._got = reference_values(candidate, candidate_feeds)
        self._pairs = pair_tensors(reference, candidate, self.want, self._got, ends)
        self.units = units_of(reference, candidate, self._pairs)
        # An input's value is the reference's, so that rounding it counts for the piece that reads it.
        self.baseline = {
            theirs: self.want[theirs] if ours in candidate.inputs else self._got[ours]
            for ours, theirs in self._pairs.items()
        }
        self._outputs = [name for name in reference.outputs if name in self.baseline]

    def score(self, restored: Collection[Unit], tolerance: float) -> Score:
        """Runs the `restored` units as in the reference, and those that follow from them as in the candidate."""
        values = dict(self.baseline)
        changed: set[str] = set()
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
            return Score(math.inf, passed=False)
        got = {name: values[name] for name in self._outputs}
        want = {name: self.want[name] for name in self._outputs}
        found = compare_between_models(got, want, tolerance)
        return Score(max((each.relative_l2 for each in found), default=0.0), all(each.passed for each in found))

    def passes_with(self, nodes: Collection[str], tolerance: float) -> bool:
        """Whether the outputs meet the tolerance once the units made of these original nodes are restored."""
        restored = set()
        for unit in self.units:
            origins = [name for call in unit.reference.calls for name in call.origins]
            if origins and all(name in nodes for name in origins):
                restored.add(unit)
        return self.score(restored, tolerance).passed

    def own_errors(self, unit: Unit) -> OwnErrors:
        """Runs the candidate's unit on the reference's inputs, with and without rounding."""
        right = self.want[unit.tensor]
        try:
            result = self._run(unit.candidate, self.want, self._got, self._pairs)
        except ModelError:
            return OwnErrors(math.inf, None, None)
        error = distance(result, right)
        if not error:
            return OwnErrors(0.0, 0.0, 0.0)
        arguments = [self.want[self._pairs[name]] for name in unit.candidate.inputs]
        try:
            (exact,) = Unrounded(self._seed).run(unit.candidate, arguments)
        except (ModelError, UnsupportedError):
            return OwnErrors(error, None, None)
        return OwnErrors(error, weights=distance(exact, right), computing=distance(result, exact))

    def overflows(self, unit: Unit) -> bool:
        """Whether the candidate holds the unit's result in float16, and the right value is too large for that."""
        if self.baseline[unit.tensor].dtype != np.float16:
            return False
        right = self.want[unit.tensor]
        return bool((np.isfinite(right) & (np.abs(right) >= _FLOAT16_OVERFLOW)).any())

    def _run(self, piece: Program, values: Values, like: Values, names: Mapping[str, str] | None) -> Array:
        """Runs a piece on `values`, in the float types of its own side's values, `like`.

        `names` maps the piece's names to those in `values`, where the two differ.
        """
        arguments = []
        for name in piece.inputs:
            value = values.get(names[name] if names else name, like[name])
            if isinstance(value, np.ndarray) and is_float(value.dtype):
                with np.errstate(all="ignore"):
                    value = value.astype(like[name].dtype, copy=False)
            arguments.append(value)
        return np.asarray(Interpreter(self._seed).run(piece, arguments)[0])
