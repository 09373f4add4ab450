"""Runs ablations: the candidate, with some of its units replaced by the reference's."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.accuracy import ErrorMeasure
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.requirements import loss_of
from onnxscope.engine.verify.criterion import Criterion, Tally
from onnxscope.engine.verify.divergence import reference_values
from onnxscope.engine.verify.metrics import distance
from onnxscope.engine.verify.requirements import applies_to, measure, without_cache
from onnxscope.engine.verify.sensitivity.deadline import Deadline
from onnxscope.engine.verify.sensitivity.influence import influences
from onnxscope.engine.verify.sensitivity.pairing import Unit, Values, pair_tensors, units_of
from onnxscope.engine.verify.sensitivity.unrounded import Unrounded
from onnxscope.engine.verify.streaming import results_on_numpy

# Values from this one up round to infinity in float16.
_FLOAT16_OVERFLOW = 65520


class Score(NamedTuple):
    """How far an ablation's outputs lie from the reference's."""

    error: float  # the worst output's, by the hybrid's `measure`
    passed: bool  # whether the outputs meet the criterion


class ErrorParts(NamedTuple):
    """The two parts of a unit's own error, where they can be told apart."""

    weights: float | None = None
    computing: float | None = None


class Hybrid:
    """Two models on one sample, cut into units that can each run as in either."""

    def __init__(
        self,
        reference: Program,
        candidate: Program,
        feeds: Sequence[Feeds],
        ends: Mapping[str, str],
        criterion: Criterion,
        deadline: Deadline,
    ) -> None:
        """Both programs have their constants precomputed. `feeds` are the reference's and the candidate's."""
        self._feeds, candidate_feeds = feeds
        self._seed = self._feeds.seed
        self._reference = reference
        self._criterion = criterion
        self.want = reference_values(reference, self._feeds, deadline.check)
        results = results_on_numpy(candidate, candidate_feeds)
        self._pairs, self._got = pair_tensors(reference, candidate, self.want, results, ends, deadline.check)
        self._got |= zip(candidate.inputs, candidate_feeds.values, strict=True)
        self.units = units_of(reference, candidate, self._pairs)
        # An input's value is the reference's, so that rounding it counts for the piece that reads it.
        self.baseline = {
            theirs: self.want[theirs] if ours in candidate.inputs else self._got[ours]
            for ours, theirs in self._pairs.items()
        }
        self._outputs = [name for name in reference.outputs if name in self.baseline]
        if criterion.tolerance is None:
            self._outputs = list(without_cache({name: self.want[name] for name in self._outputs}))
        # One flipped class says little, so top-1 agreement is ranked by the divergence too.
        judges_classes = any(each.metric in ("top1", "kl") for each in criterion.requirements)
        self._scores = [name for name in self._outputs if judges_classes and self._has_classes(name)]
        self.measure: ErrorMeasure = "kl" if self._scores else "relative_l2"

    def _has_classes(self, output: str) -> bool:
        return applies_to("kl", self.want[output]) and self.baseline[output].shape == self.want[output].shape

    @property
    def has_outputs(self) -> bool:
        """Whether the criterion can be applied to the outputs that are paired, which are only plain tensors."""
        arrays = [self.want[name] for name in self._outputs]
        metrics = [each.metric for each in self._criterion.requirements]
        return bool(arrays) and all(any(applies_to(metric, array) for array in arrays) for metric in metrics)

    @cached_property
    def base(self) -> Score:
        """The candidate's own score."""
        return self.score(())

    def influences(self) -> dict[str, float]:
        """For each of the reference's tensors, an estimate of how much of its error reaches the judged outputs."""
        packing = self._criterion.packing
        packers = packing.packing_nodes({name: self.want[name] for name in self._outputs}) if packing else set()
        return influences(self._reference, self.want, self._outputs, packers)

    def score(self, restored: Collection[Unit], deadline: Deadline | None = None) -> Score:
        """Runs the `restored` units as in the reference, and those that follow from them as in the candidate."""
        got = self._outputs_with(restored, deadline)
        if got is None:
            return Score(math.inf, passed=False)
        tally = Tally(self._criterion)
        self._add(tally, got)
        if self.measure == "kl":
            errors = [loss_of("kl", measure("kl", got[name], self.want[name])) for name in self._scores]
        else:
            errors = [each.relative_l2 for each in tally.worst.errors]
        return Score(max(errors, default=0.0), tally.passed)

    def passes_with(self, nodes: Collection[str], deadline: Deadline) -> bool:
        """Whether the outputs meet the criterion once the units made of these original nodes are restored."""
        return self.score(self._units_of(nodes), deadline).passed

    def add_to(self, tally: Tally, nodes: Collection[str], deadline: Deadline) -> None:
        """Enters this sample's outputs, with the units made of these original nodes restored."""
        self._add(tally, self._outputs_with(self._units_of(nodes), deadline) or {})

    def _add(self, tally: Tally, got: Mapping[str, Array]) -> None:
        tally.add("", self._feeds, got, {name: self.want[name] for name in self._outputs})

    def _units_of(self, nodes: Collection[str]) -> set[Unit]:
        units = set()
        for unit in self.units:
            origins = [name for call in unit.reference.calls for name in call.origins]
            if origins and all(name in nodes for name in origins):
                units.add(unit)
        return units

    @cached_property
    def _expiring(self) -> dict[Unit, list[str]]:
        """For each unit, the tensors whose new values an ablation can let go of after it."""
        last_readers = {}
        for unit in self.units:
            for name in (*unit.reference.inputs, *(self._pairs[each] for each in unit.candidate.inputs)):
                last_readers[name] = unit
        expiring = defaultdict(list)
        for name, unit in last_readers.items():
            if name in self.baseline and name not in self._outputs:
                expiring[unit].append(name)
        return expiring

    def _outputs_with(self, restored: Collection[Unit], deadline: Deadline | None) -> dict[str, Array] | None:
        """The outputs of an ablation, or None if a node refuses the values that it then gets."""
        values = dict(self.baseline)
        changed: set[str] = set()
        try:
            for unit in self.units:
                if deadline is not None:
                    deadline.check()
                if unit in restored:
                    values[unit.tensor] = self._run(unit.reference, values, self.want, None)
                    changed.add(unit.tensor)
                elif not changed.isdisjoint(self._pairs.get(name) for name in unit.candidate.inputs):
                    values[unit.tensor] = self._run(unit.candidate, values, self._got, self._pairs)
                    changed.add(unit.tensor)
                for name in self._expiring.get(unit, ()):
                    values[name] = self.baseline[name]
        except ModelError:
            return None
        return {name: values[name] for name in self._outputs}

    def own_error(self, unit: Unit) -> float:
        """The error of the candidate's unit on the reference's inputs."""
        try:
            return distance(self._run(unit.candidate, self.want, self._got, self._pairs), self.want[unit.tensor])
        except ModelError:
            return math.inf

    def error_parts(self, unit: Unit) -> ErrorParts:
        """Runs the candidate's unit on the reference's inputs, with and without rounding."""
        arguments = [self.want[self._pairs[name]] for name in unit.candidate.inputs]
        try:
            result = self._run(unit.candidate, self.want, self._got, self._pairs)
            has_ranges = any(call.op == "QuantizeLinear" for call in unit.candidate.calls)
            unrounded = [
                Unrounded(self._seed, keeps_ranges=keeps).run(unit.candidate, arguments)[0]
                for keeps in ((True, False) if has_ranges else (True,))
            ]
        except (ModelError, UnsupportedError):
            return ErrorParts()
        # What a range cuts off is an error of computing, unless the reference cuts it off too.
        exact = min(unrounded, key=lambda each: distance(each, self.want[unit.tensor]))
        return ErrorParts(weights=distance(exact, self.want[unit.tensor]), computing=distance(result, exact))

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
