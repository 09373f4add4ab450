"""The text on each box of a laid-out graph."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxscope.engine.text.shapes import ShapeLabels
from onnxscope.engine.text.wording import counted, format_bytes, format_tensor
from onnxscope.views.graph.layout.boxes import detail_of, name_within
from onnxscope.views.graph.layout.compound import Layout
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.graph.layout.topology import Figure

_MIN_WEIGHT_BYTES_SHOWN = 1024
_MAX_GROUP_PRODUCERS = 3


class Caption(NamedTuple):
    """A box's text, and the output shapes that are written under it."""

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
        self._shape_labels = ShapeLabels(self._graph)
        self._cache: dict[int, Caption] = {}

    def of(self, box: int) -> Caption:
        if box not in self._cache:
            labels = (self._shape_labels.of(self._graph.tensors[name]) for name in self.outputs(box))
            texts = dict.fromkeys(filter(None, labels))
            self._cache[box] = self._without_shapes(box)._replace(shapes=", ".join(texts))
        return self._cache[box]

    def describe_tensor(self, name: str) -> str:
        """Returns a tensor's name, type and shape in full, with what each alias in its label stands for."""
        tensor = self._graph.tensors[name]
        text = format_tensor(tensor.dtype, tensor.shape)
        aliases = [f"{alias} is {full}" for full, alias in self._shape_labels.aliases.items() if full in text]
        return "\n".join([name, text, *aliases])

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
            return self._node_caption(item)
        if item < topology.vertices:
            return Caption(topology.terminals[item - topology.nodes].label)
        group = topology.groups[item - topology.vertices]
        size = counted(int(topology.node_counts[item]), "node")
        if topology.weight_bytes[item] >= _MIN_WEIGHT_BYTES_SHOWN:
            size += f" · {format_bytes(topology.weight_bytes[item])} weights"
        return Caption(group.label, size)

    def _node_caption(self, number: int) -> Caption:
        node = self._graph.nodes[number]
        name = node.name
        if self._layout.has_groups:
            group = self._topology.group_of[number]
            name = name_within(node, self._topology.groups[group].scope if group >= 0 else ())
        return Caption(node.op, name, detail_of(node, self._graph.tensors))

    def _vertex_outputs(self, vertex: int) -> Iterator[str]:
        if vertex < self._topology.nodes:
            yield from filter(None, self._graph.nodes[vertex].outputs)
        else:
            terminal = self._topology.terminals[vertex - self._topology.nodes]
            if terminal.role == "input":
                yield terminal.names[0]

    @cached_property
    def _group_producers(self) -> tuple[Ints, Ints]:
        """For each link that leaves a folded group, except from shape arithmetic: the group's box, and the vertex."""
        topology = self._topology
        producers = topology.links[:, 0]
        sources, targets = self._layout.box_of[topology.links].T
        starts_in_group = self._layout.items[sources] >= topology.vertices
        is_leaving = starts_in_group & (sources != targets) & (targets >= 0) & ~topology.is_shape[producers]
        return np.asarray(sources[is_leaving]), producers[is_leaving]
