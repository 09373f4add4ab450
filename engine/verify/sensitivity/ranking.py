"""Ranks a model's units by sensitivity: the reduction in output error when each runs as in the reference."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.accuracy import MIN_ERROR_REDUCTION, Ablation, Diagnosis, Sensitivity
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.verify.metrics import distance
from onnxscope.engine.verify.sensitivity.deadline import Deadline, OutOfTime
from onnxscope.engine.verify.sensitivity.hybrid import ErrorParts, Hybrid, Score
from onnxscope.engine.verify.sensitivity.pairing import Unit

# Units that are restored together. The first is the one that the others follow from.
_Part = tuple[Unit, ...]

_NEGLIGIBLE_ERROR = 1e-6
_GROUPS = 12
_TIME_SHARE_FOR_RANKING = 0.7
_ABLATION_SIZES = (3, 10)


class Ranking:
    """One sensitivity analysis, within a time limit. It takes over what an `earlier` one has measured."""

    def __init__(
        self, hybrid: Hybrid, deadline: Deadline, progress: Callable[[str], None], earlier: Sequence[Sensitivity] = ()
    ) -> None:
        """Measures each unit's own error, and raises OutOfTime if that cannot be finished."""
        self._hybrid = hybrid
        self._progress = progress
        self._earlier = {each.tensor: each for each in earlier}
        self._own: dict[Unit, float] = {}
        self._error_parts: dict[Unit, ErrorParts] = {}
        self._remaining: dict[_Part, float] = {}  # the output error with each part that was tried restored
        left = deadline.left
        for number, unit in enumerate(hybrid.units, 1):
            deadline.check()
            if number % 50 == 1:
                progress(f"Measuring the error of node {number:,} of {len(hybrid.units):,}")
            known = self._earlier.get(unit.tensor)
            self._own[unit] = known.own_error if known else hybrid.own_error(unit)
        self._run_seconds = left - deadline.left
        self._drifts = self._drift()
        self._base_error = hybrid.base.error

    def fill(self, diagnosis: Diagnosis, deadline: Deadline, *, wants_list: bool = True) -> Diagnosis:
        """The diagnosis with the sensitivities, the drift, the ablations and the nodes to keep."""
        parts = self._parts()
        order = self._measure(parts, deadline.share(_TIME_SHARE_FOR_RANKING))
        remaining = self._remaining
        tried = sorted((part for part in parts if part in remaining), key=remaining.__getitem__)
        untried = [part for part in order if part not in remaining]
        helpful = [part for part in tried if self._error_reduction(remaining[part]) >= MIN_ERROR_REDUCTION]
        overflows = [part for part in parts if self._hybrid.overflows(part[0])]
        # Where the outputs are NaN whatever one part does, the overflows come first, in running order.
        leading = helpful if math.isfinite(self._base_error) else [*helpful, *overflows]
        ranked = list(dict.fromkeys([*leading, *tried, *untried]))
        notes = diagnosis.notes
        if untried:
            notes += (f"Time ran out before {len(untried):,} of {len(parts):,} ablations were run.",)
        keep = None
        ablations = []
        out_of_time = True
        with suppress(OutOfTime):
            if wants_list:
                # Only what was seen to matter is advised, or what was at least tried.
                keep = self._keep(list(dict.fromkeys([*helpful, *overflows, *tried])), deadline)
            for size in _ABLATION_SIZES:
                if size < len(tried) and 0 < self._base_error < math.inf:
                    ablations.append(self._ablation(ranked[:size], deadline))
            out_of_time = bool(untried)
        return replace(
            diagnosis,
            culprits=tuple(map(self._sensitivity, ranked)),
            drift=self._drifts,
            restorations=tuple(ablations),
            keep=keep,
            notes=notes,
            ranked_by=self._hybrid.measure,
            out_of_time=out_of_time,
        )

    def _drift(self) -> tuple[tuple[str, float], ...]:
        """The candidate's nodes in running order, each with the error that has built up there."""
        hybrid = self._hybrid
        drift = []
        for unit in hybrid.units:
            if call := _main(unit.candidate.calls):
                drift.append((call.name, distance(hybrid.baseline[unit.tensor], hybrid.want[unit.tensor])))
        return tuple(drift)

    def _parts(self) -> list[_Part]:
        """A part for each unit that makes an error.

        A value too large for float16 can be restored only with all that read it, so those join its part.
        So do a node's other units, such as those of a loop's later iterations.
        """
        parts: list[list[Unit]] = []
        overflowing: dict[str, list[Unit]] = {}  # each such value's part
        for unit in self._hybrid.units:
            if not unit.reference.calls:
                continue
            overflows = self._hybrid.overflows(unit)
            joined = [overflowing[name] for name in unit.reference.inputs if name in overflowing]
            for part in joined:
                part.append(unit)
            if not joined and (self._own[unit] > _NEGLIGIBLE_ERROR or overflows):
                parts.append([unit])
            if overflows:
                overflowing[unit.tensor] = joined[0] if joined else parts[-1]
        by_node: dict[str, list[Unit]] = {}
        for part in parts:
            main = _main(part[0].reference.calls)
            assert main is not None
            by_node.setdefault(main.name, []).extend(part)
        return [tuple(dict.fromkeys(part)) for part in by_node.values()]

    def _score(self, parts: Sequence[_Part], deadline: Deadline | None) -> Score:
        return self._hybrid.score({unit for part in parts for unit in part}, deadline)

    def _measure(self, parts: list[_Part], deadline: Deadline) -> list[_Part]:
        """Tries as many parts as there is time for, and one at least. Returns all, in the order of trying."""
        order = self._by_likelihood(parts)
        for part in order:
            known = self._earlier.get(part[0].tensor)
            if known is not None and known.restored_error is not None:
                self._remaining[part] = known.restored_error
                self._error_parts[part[0]] = ErrorParts(known.weight_error, known.compute_error)
        pending = [part for part in order if part not in self._remaining]
        with suppress(OutOfTime):
            for number, part in enumerate(pending[:_GROUPS]):
                self._try(part, len(parts), deadline if number else None)
            pending = pending[_GROUPS:]
            if not self._earlier and self._are_groups_of_use(len(pending), deadline):
                pending = self._by_best_group(parts, pending, deadline.share(0.5))
                order = [*order[:_GROUPS], *pending]
            for part in pending:
                self._try(part, len(parts), deadline)
        return order

    def _try(self, part: _Part, total: int, deadline: Deadline | None) -> None:
        if deadline is not None:
            deadline.check()
        self._progress(f"Restoring node {len(self._remaining) + 1:,} of {total:,}")
        self._remaining[part] = self._score([part], deadline).error
        self._error_parts[part[0]] = self._hybrid.error_parts(part[0])

    def _by_likelihood(self, parts: list[_Part]) -> list[_Part]:
        """The parts whose errors should matter most come first. An earlier analysis has its own order."""
        if self._earlier:
            places = {tensor: place for place, tensor in enumerate(self._earlier)}
            return sorted(parts, key=lambda part: places.get(part[0].tensor, len(places)))
        influences = self._hybrid.influences()

        def expected_error(part: _Part) -> float:
            own = self._own[part[0]]
            return own * influences.get(part[0].tensor, 1.0) if math.isfinite(own) else math.inf

        return sorted(parts, key=expected_error, reverse=True)

    def _are_groups_of_use(self, count: int, deadline: Deadline) -> bool:
        """Whether there is time for the groups and for some of their members, but not for all of these parts."""
        # An ablation runs only what follows its part, which is half the model on average.
        affordable = deadline.left / max(self._run_seconds / 2, 1e-9)
        return 2 * _GROUPS < affordable < count

    def _by_best_group(self, parts: list[_Part], pending: list[_Part], deadline: Deadline) -> list[_Part]:
        """Restores runs of neighbouring parts together, and puts the members of those that help most first."""
        self._progress("Restoring groups of nodes")
        places = {part: place for place, part in enumerate(pending)}
        neighbours = [part for part in parts if part in places]
        size = math.ceil(len(neighbours) / _GROUPS)
        errors = dict.fromkeys(pending, self._base_error)
        with suppress(OutOfTime):
            for start in range(0, len(neighbours), size):
                group = neighbours[start : start + size]
                errors.update(dict.fromkeys(group, self._score(group, deadline).error))
        return sorted(pending, key=lambda part: (errors[part], places[part]))

    def _sensitivity(self, part: _Part) -> Sensitivity:
        unit = part[0]
        main = _main(unit.reference.calls)
        assert main is not None
        remaining = self._remaining.get(part)
        error_parts = self._error_parts.get(unit, ErrorParts())
        return Sensitivity(
            node=main.origins[0],
            op=main.op,
            nodes=_origins([part]),
            candidate_node=(_main(unit.candidate.calls) or main).name,
            gain=None if remaining is None else self._error_reduction(remaining),
            restored_error=remaining,
            own_error=self._own[unit],
            weight_error=error_parts.weights,
            compute_error=error_parts.computing,
            overflow=self._hybrid.overflows(unit),
            tensor=unit.tensor,
        )

    def _error_reduction(self, remaining: float) -> float:
        """The share of the output error that an ablation removes, from -1 to 1."""
        if 0 < self._base_error < math.inf:
            return 1 - min(remaining / self._base_error, 2)
        return 1.0 if remaining < self._base_error else 0.0

    def _ablation(self, top: Sequence[_Part], deadline: Deadline) -> Ablation:
        """The predicted and the measured error with all of these parts restored."""
        base = self._base_error
        # Adding variances would count twice what errors share, and soon predicts none at all.
        share = math.prod(min(self._remaining[part] / base, 1) for part in top)
        return Ablation(len(top), share * base, self._score(top, deadline).error)

    def _keep(self, ranked: list[_Part], deadline: Deadline) -> tuple[str, ...] | None:
        """The nodes of the shortest start of the ranking that passes, less each part that it can then do without."""
        self._progress("Looking for the nodes to keep")
        if not ranked or not self._score(ranked, deadline).passed:
            return None
        kept = ranked
        # A shorter list is of use, and so is the time for the rest of the analysis.
        shortening = deadline.share(0.8)
        with suppress(OutOfTime):
            # An exponential search, and then a binary one, between lengths that fail and that pass.
            failing = 0
            while len(kept) - failing > 1:
                middle = min((failing + len(kept)) // 2, 2 * failing + 1)
                if self._score(ranked[:middle], shortening).passed:
                    kept = ranked[:middle]
                else:
                    failing = middle
            for part in reversed(kept[:-1]):
                rest = [each for each in kept if each is not part]
                if self._score(rest, shortening).passed:
                    kept = rest
        return _origins(kept)


def _main(calls: Sequence[Call]) -> Call | None:
    """The call that a piece is named after: its first convolution or matmul, or else its last real work."""
    for call in calls:
        if call.operator.kind in (Kind.CONVOLUTION, Kind.MATMUL):
            return call
    for call in reversed(calls):
        if call.op not in ("Cast", "Identity"):
            return call
    return calls[-1] if calls else None


def _origins(parts: Sequence[_Part]) -> tuple[str, ...]:
    """The original nodes that the parts are made of."""
    calls = (call for part in parts for unit in part for call in unit.reference.calls)
    return tuple(dict.fromkeys(name for call in calls for name in call.origins))
