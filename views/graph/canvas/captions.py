"""The text on each box of a laid-out graph."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from string import digits
from typing import NamedTuple

import numpy as np

from onnxscope.engine.records.graph import Dim, NodeInfo, Shape, TensorInfo
from onnxscope.engine.text.wording import counted, format_bytes, format_shape
from onnxscope.views.graph.layout.compound import Layout
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.graph.layout.topology import Figure

# In characters.
_MAX_SHAPE_LENGTH = 34
_MAX_DIM_LENGTH = 8
_MAX_PREVIEW_LENGTH = 20

_MIN_WEIGHT_BYTES_SHOWN = 1024
_MAX_GROUP_PRODUCERS = 3


class Caption(NamedTuple):
    """A box's three lines of text, and the output shapes that are written under it."""

    title: str
    subtitle: str = ""
    detail: str = ""
    shapes: str = ""


class Captions:
    """The captions of one layout's boxes. Each is worded when it is first asked for."""

    def __init__(self, figure: Figure, layout: Layout) -> None:
        self._graph = figure.index.graph
        self._topology = figure.topology
        self._layout = layout
        self._cache: dict[int, Caption] = {}

    def of(self, box: int) -> Caption:
        if box not in self._cache:
            shapes = (self._graph.tensors[name].shape for name in self.outputs(box))
            texts = dict.fromkeys(_shape_text(shape) for shape in shapes if shape is not None)
            self._cache[box] = self._without_shapes(box)._replace(shapes=", ".join(texts))
        return self._cache[box]

    def outputs(self, box: int) -> Sequence[str]:
        """Returns the tensors whose shapes are written under a box."""
        item = int(self._layout.items[box])
        if item < self._topology.vertices:
            return list(self._vertex_outputs(item))
        if self._layout.is_frame[box]:
            return ()
        boxes, vertices = self._group_producers
        producers = vertices[boxes == box][-_MAX_GROUP_PRODUCERS:]
        return [name for vertex in producers.tolist() for name in self._vertex_outputs(vertex)]

    def _without_shapes(self, box: int) -> Caption:
        topology = self._topology
        item = int(self._layout.items[box])
        if item < topology.nodes:
            return self._node_caption(self._graph.nodes[item])
        if item < topology.vertices:
            return Caption(topology.terminals[item - topology.nodes].name)
        group = topology.groups[item - topology.vertices]
        size = counted(group.nodes, "node")
        if topology.weight_bytes[item] >= _MIN_WEIGHT_BYTES_SHOWN:
            size += f" · {format_bytes(topology.weight_bytes[item])} weights"
        return Caption(group.label, size)

    def _node_caption(self, node: NodeInfo) -> Caption:
        name = node.name
        if node.scope and self._layout.has_groups:
            # Inside a group, the scope goes without saying.
            _, _, name = name.rpartition("/".join(node.scope) + "/")
        inputs = [self._graph.tensors[tensor] for tensor in node.inputs if tensor]
        constants = "  ".join(_constant_text(tensor) for tensor in inputs if tensor.constant)
        return Caption(node.op, name, constants)

    def _vertex_outputs(self, vertex: int) -> Iterator[str]:
        if vertex < self._topology.nodes:
            yield from filter(None, self._graph.nodes[vertex].outputs)
        else:
            terminal = self._topology.terminals[vertex - self._topology.nodes]
            if terminal.role == "input":
                yield terminal.name

    @cached_property
    def _group_producers(self) -> tuple[Ints, Ints]:
        """For each link that leaves a folded group, except from shape arithmetic: the group's box, and the vertex."""
        topology = self._topology
        producers = topology.links[:, 0]
        sources, targets = self._layout.box_of[topology.links].T
        starts_in_group = self._layout.items[sources] >= topology.vertices
        is_leaving = starts_in_group & (sources != targets) & (targets >= 0) & ~topology.is_shape[producers]
        return np.asarray(sources[is_leaving]), producers[is_leaving]


def _shape_text(shape: Shape) -> str:
    text = format_shape(shape)
    if len(text) <= _MAX_SHAPE_LENGTH:
        return text
    return format_shape([_short_dim(dim) for dim in shape])


def _short_dim(dim: Dim) -> Dim:
    """Shortens a long symbolic name or formula, so that the sizes after it still fit."""
    if not isinstance(dim, str) or len(dim) <= _MAX_DIM_LENGTH:
        return dim
    if any(sign in dim for sign in "+-*/("):
        return "(…)"
    trailing_number = dim.removeprefix(dim.rstrip(digits))
    return f"{dim[:5]}…{trailing_number}"


def _constant_text(tensor: TensorInfo) -> str:
    if 0 < len(tensor.preview) <= _MAX_PREVIEW_LENGTH:
        return tensor.preview
    return f"⟨{format_shape(tensor.shape)}⟩"
