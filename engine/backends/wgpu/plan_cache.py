"""Decides which plans a session keeps, for its graph and all its subgraphs together."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from onnxscope.engine.backends.wgpu.planner import Segment

# Each graph's latest plan is kept whatever its size. The others share this many bytes, on the device and the host.
MAX_SPARE_BYTES = 128 * 2**20
# For each graph.
MAX_PLANS = 8
# A loop whose shapes change needs a plan for each iteration, and would otherwise plan them anew in every run.
_MAX_PLANS_IN_USE = 512


@dataclass(frozen=True)
class _Plan:
    path: Sequence[Segment]  # from its graph's root
    last_run: int

    @property
    def root(self) -> Segment:
        return self.path[0]


class PlanCache:
    """The plans that are kept. Past a limit, those go that were used longest ago."""

    def __init__(self) -> None:
        self._plans: OrderedDict[Segment, _Plan] = OrderedDict()  # by last segment; the oldest comes first
        self._latest: dict[Segment, _Plan] = {}  # by root
        self._counts: Counter[Segment] = Counter()  # of plans, by root
        self._segments: dict[Segment, None] = {}  # an ordered set
        self._bytes = 0

    def segments(self) -> Iterator[Segment]:
        return iter(self._segments)

    @property
    def spare_bytes(self) -> int:
        """What the plans hold, beyond the latest of each graph."""
        return self._bytes - sum(segment.own_bytes for plan in self._latest.values() for segment in plan.path)

    def remember(self, path: Sequence[Segment], run: int) -> None:
        """Keeps the plan that a graph has just taken, in the run with this number."""
        plan = _Plan(path, run)
        is_new = path[-1] not in self._plans
        self._plans[path[-1]] = plan
        self._plans.move_to_end(path[-1])
        self._latest[plan.root] = plan
        if is_new:
            self._counts[plan.root] += 1
            self._bytes += sum(segment.own_bytes for segment in path if segment not in self._segments)
            self._segments |= dict.fromkeys(path)
            self._trim(run)

    def _trim(self, run: int) -> None:
        spare_bytes = self.spare_bytes
        for plan in list(self._plans.values()):
            if plan is self._latest[plan.root]:
                continue
            is_in_use = plan.last_run >= run - 1
            allowed = _MAX_PLANS_IN_USE if is_in_use else MAX_PLANS
            if spare_bytes > MAX_SPARE_BYTES or self._counts[plan.root] > allowed:
                self._drop(plan)
                spare_bytes = self.spare_bytes

    def _drop(self, plan: _Plan) -> None:
        """Forgets a plan, and those of its segments that no other plan takes."""
        del self._plans[plan.path[-1]]
        self._counts[plan.root] -= 1
        for parent, child in reversed(list(pairwise(plan.path))):
            if child.children or child in self._plans:
                return
            parent.children.remove(child)
            del self._segments[child]
            self._bytes -= child.own_bytes
