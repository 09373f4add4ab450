"""Chooses the graph's colouring, and keeps it for as long as what it rests on stays the same."""

from collections.abc import Callable
from functools import partial

from onnxscope.app.window.steps import Results
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.views.graph import colouring as c
from onnxscope.views.graph.layout.topology import Figure

COLOUR_MODES = ("Kind", "Changes", "Time", "FLOPs", "Memory", "Error", "Placement")
_FROM_COSTS = {"FLOPs": c.by_flops, "Memory": c.by_memory, "Placement": c.by_placement}


def needs_forecast(mode: str, results: Results) -> bool:
    # A profile on NumPy says nothing of what a GPU would take on.
    return mode in _FROM_COSTS and not (results.profile and (results.profile.adapter or mode != "Placement"))


class Colourer:
    def __init__(self, *, before: bool) -> None:
        self._before = before
        self._grounds: tuple[object, ...] = ()
        self._colouring: c.Colouring | None = None

    def colouring(self, mode: str, figure: Figure, results: Results, diff: GraphDiff | None) -> c.Colouring:
        grounds = mode, figure.topology, results.profile, results.forecast, results.errors, results.diagnosis, diff
        if self._colouring is None or any(a is not b for a, b in zip(grounds, self._grounds, strict=True)):
            self._grounds, self._colouring = grounds, self._choose(mode, results, diff)(figure)
        return self._colouring

    def _choose(self, mode: str, results: Results, diff: GraphDiff | None) -> Callable[[Figure], c.Colouring]:
        profile = results.profile
        if mode == "Kind":
            return partial(c.by_kind, profile=profile)
        if mode == "Changes" and diff is not None:
            return partial(c.by_change, diff=diff, before=self._before)
        if mode == "Time" and profile is not None:
            return partial(c.by_time, profile=profile)
        if mode == "Error" and results.diagnosis and results.diagnosis.drift:
            against = results.reference.name if results.reference else "the original"
            return partial(
                c.by_error, errors=dict(results.diagnosis.drift), title=f"Relative L2 error against {against}"
            )
        if mode == "Error" and results.errors is not None:
            return partial(c.by_error, errors=results.errors, title="Error against the original on NumPy")
        if mode in _FROM_COSTS and (results.forecast or not needs_forecast(mode, results)):
            return partial(
                _FROM_COSTS[mode], estimate=results.forecast, profile=None if needs_forecast(mode, results) else profile
            )
        advice = {"Changes": "Press Step to apply a pass", "Time": "Press Profile to measure this step"}
        return partial(c.uncoloured, advice=advice.get(mode, "Not known for this graph"))
