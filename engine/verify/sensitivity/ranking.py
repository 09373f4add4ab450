"""Ranks pieces by how much output error goes when each runs as in the reference."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.accuracy import Ablation, Diagnosis, Sensitivity
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.verify.metrics import distance
from onnxscope.engine.verify.sensitivity.hybrid import Hybrid
from onnxscope.engine.verify.sensitivity.pairing import Unit

_Part = tuple[Unit, ...]
_NEGLIGIBLE, _GROUPS, _SHARE_FOR_RANKING, _TOP_COUNTS = 1e-6, 12, 0.7, (3, 10)


class Ranking:
    def __init__(self, hybrid: Hybrid, tolerance: float, seconds: float, progress: Callable[[str], None]) -> None:
        self._hybrid, self._tolerance, self._progress = hybrid, tolerance, progress
        self._start, self._seconds = time.perf_counter(), seconds
        self._own = {unit: hybrid.own_errors(unit) for unit in hybrid.units}
        self._run_seconds = (time.perf_counter() - self._start) / 2
        self._base, self._passes = hybrid.errors((), tolerance)

    def fill(self, diagnosis: Diagnosis) -> Diagnosis:
        hybrid, parts = self._hybrid, self._parts()
        left = self._measure(parts)
        # Where the outputs are NaN whatever one part does, the overflows come first, in running order.
        ranked = sorted(
            parts, key=lambda part: (left.get(part, self._base), part not in left, not hybrid.overflows(part[0]))
        )
        counts = [count for count in _TOP_COUNTS if count < len(left) and 0 < self._base < math.inf]
        drift = (
            (_main(u.candidate.calls), distance(hybrid.baseline[u.tensor], hybrid.want[u.tensor])) for u in hybrid.units
        )
        unmeasured = (
            f"Time ran out before {len(parts) - len(left):,} of {len(parts):,} suspects were tried. Allow more."
        )
        return replace(
            diagnosis,
            culprits=tuple(self._suspect(part, left.get(part)) for part in ranked),
            drift=tuple((call.name, error) for call, error in drift if call),
            restorations=tuple(self._restoration(ranked[:count], left) for count in counts),
            keep=None if self._passes else self._keep(ranked),
            notes=(*diagnosis.notes, *[unmeasured] * (len(left) < len(parts))),
        )

    def _parts(self) -> list[_Part]:
        """A value too large for float16 can be restored only with all that read it."""
        parts, carrying, overflows = list[list[Unit]](), dict[str, list[Unit]](), self._hybrid.overflows
        for unit in (unit for unit in self._hybrid.units if unit.reference.calls):
            joined = [carrying[name] for name in unit.reference.inputs if name in carrying]
            for part in joined:
                part.append(unit)
            if not joined and (self._own[unit][0] > _NEGLIGIBLE or overflows(unit)):
                parts.append([unit])
            if overflows(unit):
                carrying[unit.tensor] = joined[0] if joined else parts[-1]
        return [tuple(dict.fromkeys(part)) for part in parts]

    def _has_time(self, share: float = 1.0) -> bool:
        return time.perf_counter() - self._start < share * self._seconds

    def _errors(self, parts: Sequence[_Part]) -> tuple[float, bool]:
        return self._hybrid.errors({unit for part in parts for unit in part}, self._tolerance)

    def _measure(self, parts: list[_Part]) -> dict[_Part, float]:
        """Where there is no time for all, groups are tried first, and then the members of the best."""
        order = sorted(parts, key=lambda part: -self._own[part[0]][0])
        if len(parts) > 2 * _GROUPS and len(parts) * self._run_seconds / 2 > _SHARE_FOR_RANKING * self._seconds:
            self._progress("Restoring groups of nodes")
            size = -(-len(parts) // _GROUPS)
            groups = [parts[at : at + size] for at in range(0, len(parts), size)]
            groups.sort(
                key=lambda group: self._errors(group)[0] if self._has_time(_SHARE_FOR_RANKING / 2) else math.inf
            )
            order = list(dict.fromkeys([*order[:_GROUPS], *(part for group in groups for part in group)]))
        left: dict[_Part, float] = {}
        for part in order:
            if left and not self._has_time(_SHARE_FOR_RANKING):
                break
            self._progress(f"Restoring node {len(left) + 1} of {len(parts)}")
            left[part] = self._errors([part])[0]
        return left

    def _suspect(self, part: _Part, left: float | None) -> Sensitivity:
        main, made = _main(part[0].reference.calls), _main(part[0].candidate.calls)
        assert main is not None
        gain = None if left is None else self._gain(left)
        own, overflow = self._own[part[0]], self._hybrid.overflows(part[0])
        return Sensitivity(main.origins[0], main.op, _origins([part]), (made or main).name, gain, left, *own, overflow)

    def _gain(self, left: float) -> float:
        return 1 - min(left / self._base, 2) if 0 < self._base < math.inf else float(left < self._base)

    def _restoration(self, top: Sequence[_Part], left: dict[_Part, float]) -> Ablation:
        # Adding variances would count twice what errors share, and soon predicts none at all.
        remaining = math.prod(min(left.get(part, self._base) / self._base, 1) for part in top)
        return Ablation(len(top), remaining * self._base, self._errors(top)[0])

    def _keep(self, ranked: list[_Part]) -> tuple[str, ...] | None:
        """The shortest start of the ranking that passes, less each part that it can then do without."""
        self._progress("Looking for the nodes to keep")
        if not ranked or not self._errors(ranked)[1]:
            return None
        failing, passing = 0, len(ranked)
        while passing - failing > 1 and (self._has_time() or passing > 2 * failing + 2):
            middle = min((failing + passing) // 2, 2 * failing + 1)
            failing, passing = (failing, middle) if self._errors(ranked[:middle])[1] else (middle, passing)
        kept = ranked[:passing]
        for part in kept[-2::-1]:
            if self._has_time() and self._errors(rest := [each for each in kept if each is not part])[1]:
                kept = rest
        return _origins(kept)


def _main(calls: Sequence[Call]) -> Call | None:
    layers = (call for call in calls if call.operator.kind in (Kind.CONVOLUTION, Kind.MATMUL))
    return next(layers, next((call for call in reversed(calls) if call.op != "Cast"), calls[-1] if calls else None))


def _origins(parts: Sequence[_Part]) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(n for part in parts for unit in part for call in unit.reference.calls for n in call.origins)
    )
