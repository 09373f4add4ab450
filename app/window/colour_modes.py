"""Turns a colour mode and a graph's results into the graph's colouring."""

from onnxscope.app.state.graphs import ShownGraph
from onnxscope.app.state.results import Results
from onnxscope.app.state.view import ColourMode
from onnxscope.views.graph import colouring
from onnxscope.views.graph.colouring import Colouring

_FROM_COSTS = {
    ColourMode.FLOPS: colouring.by_flops,
    ColourMode.MEMORY: colouring.by_memory,
    ColourMode.PLACEMENT: colouring.by_placement,
}
_ADVICE = {
    ColourMode.CHANGES: "Press Apply Next to apply a pass",
    ColourMode.TIME: "Press Profile to measure this step",
}


def needs_cost_estimate(mode: ColourMode, results: Results) -> bool:
    if mode not in _FROM_COSTS or (mode is ColourMode.PLACEMENT and results.placement_report):
        return False
    if results.shown_profile is None:
        return True
    # A profile on the CPU says nothing of which nodes a GPU would run.
    return mode is ColourMode.PLACEMENT and results.shown_profile.adapter is None


def colour_graph(mode: ColourMode, graph: ShownGraph, *, is_earlier: bool) -> Colouring:
    """Where the results lack what the mode shows, the graph is left uncoloured, with advice for its title."""
    found = _from_results(mode, graph, is_earlier=is_earlier)
    return found or colouring.uncoloured(graph.figure, _ADVICE.get(mode, "Not known for this graph"))


def _from_results(mode: ColourMode, graph: ShownGraph, *, is_earlier: bool) -> Colouring | None:
    figure = graph.figure
    results = graph.results
    match mode:
        case ColourMode.KIND:
            return colouring.by_kind(figure, results.shown_profile)
        case ColourMode.CHANGES:
            return None if graph.diff is None else colouring.by_change(figure, graph.diff, before=is_earlier)
        case ColourMode.TIME:
            return None if results.shown_profile is None else colouring.by_time(figure, results.shown_profile)
        case ColourMode.PRECISION:
            return colouring.by_precision(figure)
        case ColourMode.ERROR:
            return _by_error(graph)
        case ColourMode.PLACEMENT if report := results.placement_report:
            return colouring.by_partition(figure, report.partitions)
        case ColourMode.FLOPS | ColourMode.MEMORY | ColourMode.PLACEMENT:
            estimate = results.cost_estimate.value
            if not needs_cost_estimate(mode, results):
                return _FROM_COSTS[mode](figure, estimate, results.shown_profile)
            return None if estimate is None else _FROM_COSTS[mode](figure, estimate, None)


def _by_error(graph: ShownGraph) -> Colouring | None:
    results = graph.results
    if results.diagnosis and results.diagnosis.drift:
        reference = results.reference.name if results.reference else "the original"
        return colouring.by_error(graph.figure, dict(results.diagnosis.drift), f"Relative L2 error against {reference}")
    if results.node_errors.value is not None:
        return colouring.by_error(graph.figure, results.node_errors.value, "Error against the original on NumPy")
    return None
