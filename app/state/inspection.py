"""What has been fetched for a closer look: one tensor, and the documentation of operators."""

from dataclasses import dataclass, field
from typing import NamedTuple

from onnxscope.app.state.events import Event, EventBus
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.tensors import TensorSlice, TensorStatistics
from onnxscope.engine.records.visualizations import Visualization, VisualizationOffer


@dataclass(eq=False)
class ShownTensor:
    name: str
    recipe: Recipe  # of the step that it comes from, which need not stay the current one
    options: RunOptions
    origin: str  # that, in words
    statistics: TensorStatistics
    slice: TensorSlice
    visualizations: VisualizationOffer = field(default_factory=VisualizationOffer)
    visualization: Visualization | None = None  # the latest that was asked for


class OperatorKey(NamedTuple):
    op: str
    domain: str
    opset: int


class Inspection:
    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.tensor: ShownTensor | None = None
        self.documentation: dict[OperatorKey, str | None] = {}  # None where ONNX has none

    def set_tensor(self, tensor: ShownTensor) -> None:
        self.tensor = tensor
        self._events.emit(Event.TENSOR_LOADED)

    def set_slice(self, tensor: ShownTensor, piece: TensorSlice) -> None:
        """Ignores the slice of a tensor that has since been replaced."""
        if tensor is self.tensor:
            tensor.slice = piece
            self._events.emit(Event.TENSOR_SLICE)

    def set_visualization(self, tensor: ShownTensor, visualization: Visualization) -> None:
        if tensor is self.tensor:
            tensor.visualization = visualization
            self._events.emit(Event.TENSOR_SLICE)

    def clear_tensor(self) -> None:
        self.tensor = None
        self._events.emit(Event.TENSOR_CLEARED)

    def set_documentation(self, operator: OperatorKey, text: str | None) -> None:
        self.documentation[operator] = text
        self._events.emit(Event.DOCUMENTATION)
