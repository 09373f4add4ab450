"""How the steps' graphs are presented: with which shapes, and with the user's own groups."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.results import OnDemand
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.views.graph.layout.grouping import GroupEdits
from onnxscope.views.graph.layout.topology import Figure, Topology


@dataclass(eq=False)
class Variants:
    """What the workers have made of one step's figure."""

    actual: OnDemand[GraphIndex] = field(default_factory=OnDemand)  # with the shapes at the current inputs
    regrouped: Topology | None = None
    requested_edits: GroupEdits = field(default_factory=GroupEdits)
    presented: Figure | None = None


class Presentation:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.shows_actual_shapes = True
        self.group_edits = GroupEdits()
        self._variants: WeakKeyDictionary[Figure, Variants] = WeakKeyDictionary()
        events.subscribe(Event.INPUTS, self._drop_actual_shapes)
        events.subscribe(Event.MODEL_OPENED, self._drop_group_edits)

    def variants_of(self, figure: Figure) -> Variants:
        return self._variants.setdefault(figure, Variants())

    def figure_of(self, figure: Figure) -> Figure:
        """A step's figure as it is shown. It is the same object for as long as nothing changes."""
        variants = self.variants_of(figure)
        index = figure.index
        if self.shows_actual_shapes and variants.actual.value is not None:
            index = variants.actual.value
        topology = variants.regrouped or figure.topology
        if index is figure.index and topology is figure.topology:
            return figure
        shown = variants.presented
        if shown is None or shown.index is not index or shown.topology is not topology:
            shown = Figure(index, topology)
            variants.presented = shown
        return shown

    def toggle_actual_shapes(self) -> None:
        self.shows_actual_shapes = not self.shows_actual_shapes
        self._events.emit(Event.SHAPES)

    def set_actual_shapes(self, result: OnDemand[GraphIndex], index: GraphIndex) -> None:
        result.finish(index)
        self._events.emit(Event.SHAPES)

    def set_group_edits(self, edits: GroupEdits) -> None:
        self.group_edits = edits
        self._events.emit(Event.GROUPS)

    def set_regrouped(self, variants: Variants, topology: Topology) -> None:
        variants.regrouped = topology
        self._events.emit(Event.GROUPS)

    def _drop_actual_shapes(self) -> None:
        for variants in self._variants.values():
            variants.actual = OnDemand()
        self._events.emit(Event.SHAPES)

    def _drop_group_edits(self) -> None:
        self.group_edits = GroupEdits()
