"""Cuts sets of nodes out of a graph as models of their own, which are fed with the reference's values."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.value_types import SequenceType, tensor_dtype
from onnxscope.engine.graph.values import Array, constant_of, name_of, stored_tensor, to_tensor
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.errors import UnsupportedError
from onnxscope.engine.records.faults import Enclosure
from onnxscope.engine.verify.cut import called_functions, reads_of, type_of
from onnxscope.engine.verify.faults.runner import Runner
from onnxscope.engine.verify.random_values import random_nodes

Nodes = tuple[ir.Node, ...]


@dataclass(frozen=True)
class Part:
    """Some nodes as a model that stands alone, with the values of its inputs."""

    nodes: Nodes  # as the whole model has them
    program: Program
    arguments: tuple[Value, ...]

    @property
    def model(self) -> ir.Model:
        assert self.program.model is not None
        return self.program.model

    @property
    def inputs(self) -> dict[str, Value]:
        return dict(zip(self.program.inputs, self.arguments, strict=True))


class Cutter:
    """Makes the parts of one graph or subgraph."""

    def __init__(self, program: Program, graph: ir.Graph, facts: Callable[[], Facts], fixed_shapes: bool) -> None:
        """Without `fixed_shapes`, a part's inputs have only the sizes that the whole model is known to give them."""
        assert program.model is not None
        self.program = program
        self.model = program.model
        self._facts = facts
        self._fixed_shapes = fixed_shapes
        self._graph = graph
        self._reads = {node: tuple(dict.fromkeys(reads_of(node))) for node in graph}
        self._position = {node: index for index, node in enumerate(graph)}
        live = self.ancestors(graph.outputs, lambda value: True)
        self._readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
        # The nodes that depend on no input. Runtimes fold or fuse them, as the DequantizeLinear of a weight.
        self._constant: set[ir.Node] = set()
        random = random_nodes(program)
        for node in live:
            for value in self._reads[node]:
                self._readers[value].append(node)
            if node.name not in random and all(map(self.is_constant, self._reads[node])):
                self._constant.add(node)
        # The nodes to search among. Each runtime draws its own random numbers, so those come from the reference.
        self.searched = tuple(node for node in live if node.name not in random and not self._only_makes_weights(node))
        self._latest: tuple[object, Program] | None = None

    def for_subgraph(self, graph: ir.Graph) -> "Cutter":
        return Cutter(self.program, graph, self._facts, self._fixed_shapes)

    def is_constant(self, value: ir.Value) -> bool:
        return stored_tensor(value) is not None or value.producer() in self._constant

    def in_order(self, nodes: Iterable[ir.Node]) -> Nodes:
        return tuple(sorted(set(nodes), key=self._position.__getitem__))

    def ancestors(self, values: Iterable[ir.Value], follow: Callable[[ir.Value], bool]) -> Nodes:
        """The nodes of this graph that compute the values, through those values for which `follow` holds."""
        found: set[ir.Node] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            node = value.producer()
            if node is None or node in found or node not in self._reads:
                continue
            if stored_tensor(value) is None and follow(value):
                found.add(node)
                pending.extend(self._reads[node])
        return self.in_order(found)

    def with_weights(self, nodes: Nodes) -> Nodes:
        """The nodes with those that compute their weights, since a fusion may span both."""
        return self.in_order((*nodes, *self.ancestors(self.inputs_of(nodes), self.is_constant)))

    def inputs_of(self, nodes: Nodes) -> list[ir.Value]:
        """What the nodes read from outside, weights included."""
        inside = set(nodes)
        reads = dict.fromkeys(value for node in nodes for value in self._reads[node])
        return [value for value in reads if value.producer() not in inside]

    def results_of(self, nodes: Nodes) -> list[ir.Value]:
        """All of their results that the model uses."""
        return [value for node in nodes for value in node.outputs if self._readers[value] or value.is_graph_output()]

    def outputs_of(self, nodes: Nodes) -> list[ir.Value]:
        """The results that the rest of the model needs. Any further output could break a fusion."""
        inside = set(nodes)

        def leaves(value: ir.Value) -> bool:
            if value.is_graph_output():
                return True
            if self.is_constant(value):
                return inside.isdisjoint(self._readers[value])
            return not inside.issuperset(self._readers[value])

        return list(filter(leaves, self.results_of(nodes)))

    def cut(self, nodes: Nodes, outputs: Sequence[ir.Value], values: Mapping[ir.Value, Value]) -> Part:
        """The nodes as a model with these outputs. `values` has their inputs, and any weights that are not stored."""
        reads = self.inputs_of(nodes)
        weights = [value for value in reads if self._is_weight(value, values.get(value))]
        inputs = [value for value in reads if value not in weights]
        # A loop's iterations mostly agree in all of this, and then share a program and its sessions.
        stand_ins = {value: self._stand_in(value, values[value]) for value in inputs}
        key = nodes, tuple(outputs), [(each.type, str(each.shape)) for each in stand_ins.values()]
        has_own_weights = not values.keys().isdisjoint(weights)
        if has_own_weights or self._latest is None or self._latest[0] != key:
            for value in weights:
                tensor = to_tensor(values[value] if value in values else _stored(value))
                stand_ins[value] = ir.val(name_of(value), tensor.dtype, tensor.shape.numpy(), const_value=tensor)
            program = flatten(self._model_of(nodes, outputs, stand_ins))
            self._latest = None if has_own_weights else (key, program)
        else:
            _, program = self._latest
        return Part(nodes, program, tuple(values[value] for value in inputs))

    def _only_makes_weights(self, node: ir.Node) -> bool:
        return node in self._constant and not any(value.is_graph_output() for value in node.outputs)

    def _is_weight(self, value: ir.Value, content: Value) -> bool:
        return stored_tensor(value) is not None or (self.is_constant(value) and isinstance(content, np.ndarray))

    def _model_of(self, nodes: Nodes, outputs: Sequence[ir.Value], stand_ins: Mapping[ir.Value, ir.Value]) -> ir.Model:
        view = ir.GraphView(list(stand_ins), outputs, nodes=nodes, opset_imports=dict(self.model.opset_imports))
        graph = view.clone()
        graph.name = "part"
        for copy, stand_in in zip(graph.inputs, stand_ins.values(), strict=True):
            for reader, index in copy.uses():
                reader.replace_input_with(index, stand_in)
        graph.inputs.clear()
        for stand_in in stand_ins.values():
            if stand_in.const_value is None:
                graph.inputs.append(stand_in)
            else:
                graph.register_initializer(stand_in)
        for node in graph:
            for value in node.outputs:
                value.shape = None  # The file's own sizes may be stale.
        functions = called_functions(self.model, graph.all_nodes())
        return ir.Model(graph, ir_version=self.model.ir_version, producer_name="onnxscope", functions=functions)

    def _stand_in(self, value: ir.Value, content: Value) -> ir.Value:
        """An input of the part, in the place of a value from outside it."""
        name = name_of(value)
        if isinstance(content, np.ndarray):
            return ir.Value(name=name, type=type_of(content), shape=ir.Shape(self._sizes(name, content)))
        if isinstance(content, list) and (item := content[0] if content else self._empty_item(name)) is not None:
            return ir.Value(name=name, type=ir.SequenceType(type_of(item)))
        if value.type is None:
            raise UnsupportedError(f"The type of '{name}' is unknown, so the model cannot be cut there.")
        return ir.Value(name=name, type=value.type, metadata_props=dict(value.metadata_props))

    def _sizes(self, name: str, array: Array) -> Sequence[int | str | None]:
        if self._fixed_shapes:
            return array.shape
        known = self._facts().get(name, Fact()).shape
        return known if known is not None and len(known) == array.ndim else [None] * array.ndim

    def _empty_item(self, name: str) -> Array | None:
        """An array of the type that an empty sequence would hold."""
        known = self._facts().get(name, Fact()).type
        dtype = tensor_dtype(known.item) if isinstance(known, SequenceType) else None
        return None if dtype is None else np.empty(0, dtype)


def _stored(value: ir.Value) -> Array:
    array = constant_of(value)
    assert array is not None
    return array


class Scope:
    """One run of a graph, such as one iteration of a loop's body, with the reference's values as they become known.

    The reference computes a value when a part first needs it, so only the tensors at the cuts are ever held.
    """

    def __init__(
        self, cutter: Cutter, given: Mapping[str, Value], reference: Runner, seed: int, inside: tuple[Enclosure, ...]
    ) -> None:
        self.cutter = cutter
        self.reference = reference
        self.seed = seed
        self.inside = inside
        self._known = dict(given)

    def values_of(self, values: Collection[ir.Value]) -> dict[ir.Value, Value]:
        """The reference's values, without those that are stored weights."""
        computed = [value for value in values if stored_tensor(value) is None]
        if missing := list(dict.fromkeys(filter(self._is_unknown, computed))):
            part = self.cut(self.cutter.ancestors(missing, self._is_unknown), missing)
            self.remember(part, self.reference.run(part.program, part.arguments, self.seed))
        return {value: self._known[name_of(value)] for value in computed}

    def all_values_of(self, values: Collection[ir.Value]) -> dict[ir.Value, Value]:
        """The reference's values, with those that are stored weights."""
        computed = self.values_of(values)
        return {value: computed[value] if value in computed else _stored(value) for value in values}

    def cut(self, nodes: Nodes, outputs: Sequence[ir.Value], replaced: Mapping[ir.Value, Value] | None = None) -> Part:
        """The nodes as a part, fed with the reference's values except for the `replaced` ones."""
        values = self.values_of(self.cutter.inputs_of(nodes))
        return self.cutter.cut(nodes, outputs, {**values, **(replaced or {})})

    def remember(self, part: Part, outputs: Sequence[Value]) -> None:
        """Keeps what the reference made of a part, which the parts after it will need."""
        for name, value in zip(part.program.outputs, outputs, strict=True):
            self._known.setdefault(name, value)

    def _is_unknown(self, value: ir.Value) -> bool:
        return name_of(value) not in self._known
