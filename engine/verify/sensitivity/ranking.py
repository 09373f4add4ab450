"""Ranks a model's units by sensitivity: the reduction in output error when each runs as in the reference."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.accuracy import MIN_ERROR_REDUCTION, Ablation, Diagnosis, Sensitivity
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.verify.metrics import distance
from onnxscope.engine.verify.sensitivity.hybrid import Hybrid, OwnErrors, Score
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
        self,
        hybrid: Hybrid,
        tolerance: float,
        seconds: float,
        progress: Callable[[str], None],
        earlier: Sequence[Sensitivity] = (),
    ) -> None:
        self._hybrid = hybrid
        self._tolerance = tolerance
        self._progress = progress
        self._seconds = seconds
        self._start = time.perf_counter()
        self._earlier = {each.tensor: each for each in earlier}
        self._own = {unit: self._own_errors(unit) for unit in hybrid.units}
        # That ran each unit twice.
        self._run_seconds = (time.perf_counter() - self._start) / 2
        self._base_error, self._passes = hybrid.score((), tolerance)
        if earlier:  # All of the time goes to new ablations.
            self._start = time.perf_counter()

    def fill(self, diagnosis: Diagnosis) -> Diagnosis:
        """The diagnosis with the sensitivities, the drift, the ablations and the nodes to keep."""
        parts = self._parts()
        order = self._order(parts)
        remaining = self._measure(order)
        tried = sorted((part for part in parts if part in remaining), key=remaining.__getitem__)
        untried = [part for part in order if part not in remaining]
        helpful = [part for part in tried if self._error_reduction(remaining[part]) >= MIN_ERROR_REDUCTION]
        overflows = [part for part in parts if self._hybrid.overflows(part[0])]
        # Where the outputs are NaN whatever one part does, the overflows come first, in running order.
        leading = helpful if math.isfinite(self._base_error) else [*helpful, *overflows]
        ranked = list(dict.fromkeys([*leading, *tried, *untried]))
        # What was not tried may still help, unlike what was tried in vain.
        promising = list(dict.fromkeys([*helpful, *overflows, *untried, *tried]))
        sizes = [size for size in _ABLATION_SIZES if size < len(remaining) and 0 < self._base_error < math.inf]
        notes = diagnosis.notes
        if untried:
            notes += (f"Time ran out before {len(untried):,} of {len(parts):,} ablations were run.",)
        return replace(
            diagnosis,
            culprits=tuple(self._sensitivity(part, remaining.get(part)) for part in ranked),
            drift=self._drift(),
            restorations=tuple(self._ablation(ranked[:size], remaining) for size in sizes),
            keep=None if self._passes else self._keep(promising),
            notes=notes,
        )

    def _own_errors(self, unit: Unit) -> OwnErrors:
        if known := self._earlier.get(unit.tensor):
            return OwnErrors(known.own_error, known.weight_error, known.compute_error)
        return self._hybrid.own_errors(unit)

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
            if not joined and (self._own[unit].total > _NEGLIGIBLE_ERROR or overflows):
                parts.append([unit])
            if overflows:
                overflowing[unit.tensor] = joined[0] if joined else parts[-1]
        return [tuple(dict.fromkeys(part)) for part in parts]

    def _has_time(self, share: float = 1.0) -> bool:
        return time.perf_counter() - self._start < share * self._seconds

    def _score(self, parts: Sequence[_Part]) -> Score:
        return self._hybrid.score({unit for part in parts for unit in part}, self._tolerance)

    def _order(self, parts: list[_Part]) -> list[_Part]:
        """The order in which to try the parts. An earlier analysis lists those that it did not try in its order."""
        if self._earlier:
            places = {tensor: place for place, tensor in enumerate(self._earlier)}
            return sorted(parts, key=lambda part: places.get(part[0].tensor, len(places)))
        order = sorted(parts, key=lambda part: -self._own[part[0]].total)
        # An ablation runs only what follows its part, which is half the model on average.
        needed_seconds = len(parts) * self._run_seconds / 2
        if len(parts) > 2 * _GROUPS and needed_seconds > _TIME_SHARE_FOR_RANKING * self._seconds:
            order = list(dict.fromkeys([*order[:_GROUPS], *self._by_best_group(parts)]))
        return order

    def _measure(self, order: list[_Part]) -> dict[_Part, float]:
        """The output error that remains with each part restored, for as many as there is time for, and one at least."""
        remaining: dict[_Part, float] = {}
        for part in order:
            known = self._earlier.get(part[0].tensor)
            if known is not None and known.restored_error is not None:
                remaining[part] = known.restored_error
        for number, part in enumerate([part for part in order if part not in remaining]):
            if number > 0 and not self._has_time(_TIME_SHARE_FOR_RANKING):
                break
            self._progress(f"Restoring node {len(remaining) + 1} of {len(order)}")
            remaining[part] = self._score([part]).error
        return remaining

    def _by_best_group(self, parts: list[_Part]) -> list[_Part]:
        """Restores runs of neighbouring parts together, and puts the members of those that help most first."""

        def error_with(group: list[_Part]) -> float:
            return self._score(group).error if self._has_time(_TIME_SHARE_FOR_RANKING / 2) else math.inf

        self._progress("Restoring groups of nodes")
        size = math.ceil(len(parts) / _GROUPS)
        groups = [parts[at : at + size] for at in range(0, len(parts), size)]
        return [part for group in sorted(groups, key=error_with) for part in group]

    def _sensitivity(self, part: _Part, remaining: float | None) -> Sensitivity:
        unit = part[0]
        main = _main(unit.reference.calls)
        assert main is not None
        own = self._own[unit]
        return Sensitivity(
            node=main.origins[0],
            op=main.op,
            nodes=_origins([part]),
            candidate_node=(_main(unit.candidate.calls) or main).name,
            gain=None if remaining is None else self._error_reduction(remaining),
            restored_error=remaining,
            own_error=own.total,
            weight_error=own.weights,
            compute_error=own.computing,
            overflow=self._hybrid.overflows(unit),
            tensor=unit.tensor,
        )

    def _error_reduction(self, remaining: float) -> float:
        """The share of the output error that an ablation removes, from -1 to 1."""
        if 0 < self._base_error < math.inf:
            return 1 - min(remaining / self._base_error, 2)
        return 1.0 if remaining < self._base_error else 0.0

    def _ablation(self, top: Sequence[_Part], remaining: dict[_Part, float]) -> Ablation:
        """The predicted and the measured error with all of these parts restored."""
        base = self._base_error
        # Adding variances would count twice what errors share, and soon predicts none at all.
        share = math.prod(min(remaining.get(part, base) / base, 1) for part in top)
        return Ablation(len(top), share * base, self._score(top).error)

    def _keep(self, ranked: list[_Part]) -> tuple[str, ...] | None:
        """The nodes of the shortest start of the ranking that passes, less each part that it can then do without."""
        self._progress("Looking for the nodes to keep")
        if not ranked or not self._score(ranked).passed:
            return None
        # An exponential search, and then a binary one, between lengths that fail and that pass.
        failing = 0
        passing = len(ranked)
        while passing - failing > 1 and (self._has_time() or passing > 2 * failing + 2):
            middle = min((failing + passing) // 2, 2 * failing + 1)
            if self._score(ranked[:middle]).passed:
                passing = middle
            else:
                failing = middle
        kept = ranked[:passing]
        for part in reversed(kept[:-1]):
            rest = [each for each in kept if each is not part]
            if self._has_time() and self._score(rest).passed:
                kept = rest
        return _origins(kept)


def _main(calls: Sequence[Call]) -> Call | None:
    """The call that a piece is named after: its first convolution or matmul, or else its last that is no Cast."""
    for call in calls:
        if call.operator.kind in (Kind.CONVOLUTION, Kind.MATMUL):
            return call
    for call in reversed(calls):
        if call.op != "Cast":
            return call
    return calls[-1] if calls else None


def _origins(parts: Sequence[_Part]) -> tuple[str, ...]:
    """The original nodes that the parts are made of."""
    calls = (call for part in parts for unit in part for call in unit.reference.calls)
    return tuple(dict.fromkeys(name for call in calls for name in call.origins))
