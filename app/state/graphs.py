"""A graph that is on show."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxscope.app.state.results import Results
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.views.graph.layout.topology import Figure


@dataclass(frozen=True, eq=False)
class ShownGraph:
    """The current step's graph, or the earlier one on its left."""

    figure: Figure
    results: Results
    diff: GraphDiff | None  # from the earlier graph to the current one, in this graph's names
    counterparts: Mapping[str, str] | None = None  # its nodes' names in the other graph, if that is another file's
