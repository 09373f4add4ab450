"""The editor that edits work through. Unlike a pass, an edit may change what a name means."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

import onnx_ir as ir

from onnxscope.engine.graph.identity import forget_name_in_file, origins_of, set_origins
from onnxscope.engine.graph.invalid_models import first_fault
from onnxscope.engine.graph.ordering import put_in_order
from onnxscope.engine.graph.shapes import Fact, Facts, infer_shapes
from onnxscope.engine.graph.values import Array, captures_of, is_op, is_used, name_of, subgraphs_of, values_of
from onnxscope.engine.passes.editor import Editor, remove_dead
from onnxscope.engine.passes.edits.declarations import redeclare
from onnxscope.engine.passes.edits.interface import InterfaceMap
from onnxscope.engine.passes.growth import GrowthBudget
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.text.wording import listed


class ModelEditor(Editor):
    """Edits a clone of one model. Raising Decline refuses the whole edit, and the clone is dropped."""

    def __init__(
        self, before: ir.Model, facts: Facts, budget: GrowthBudget, model: ir.Model, earlier_passes: tuple[str, ...]
    ) -> None:
        """`model` is the clone of `before`. `earlier_passes` are those that have rewritten it."""
        super().__init__(model, facts, {}, None, budget)
        self.interface = InterfaceMap()
        self.earlier_passes = earlier_passes
        self.array: Array | None = None  # the values in the file that the edit names
        self._before = before
        self._used_before = [value for value in self._values() if is_used(value)]
        self._resized: list[ir.Value] = []

    def node(self, name: str) -> ir.Node:
        """The node of this name, in the main graph or a subgraph."""
        nodes = {name_of(node): node for node in self.model.graph.all_nodes()}
        if name not in nodes:
            raise self._missing("node", name, nodes)
        return nodes[name]

    def tensor(self, name: str) -> ir.Value:
        """The input, weight or result of this name, in the main graph or a subgraph."""
        values = self.tensors()
        if name not in values:
            raise self._missing("tensor", name, values)
        return values[name]

    def tensors(self) -> dict[str, ir.Value]:
        return {name_of(value): value for value in self._values() if value.name}

    def input(self, name: str) -> ir.Value:
        return _among("input", name, self.model.graph.inputs)

    def output(self, name: str) -> ir.Value:
        return _among("output", name, self.model.graph.outputs)

    def new_node(
        self,
        op: str,
        inputs: Sequence[ir.Value],
        attributes: Mapping[str, int],
        *,
        name: str,
        result: str = "",
        outputs: int = 1,
    ) -> ir.Node:
        """Adds a standard node just after its first input is made. It gets free names like these."""
        node = ir.node(op, inputs, attributes, num_outputs=outputs, name=self.fresh_node_name(name))
        for value in node.outputs:
            value.name = self.fresh_value_name(result or f"{node.name}.out")
        graph = inputs[0].graph
        assert isinstance(graph, ir.Graph)
        producer = inputs[0].producer()
        if producer is not None:
            graph.insert_after(producer, node)
        elif len(graph):
            graph.insert_before(graph[0], node)
        else:
            graph.append(node)
        # Its time counts towards a neighbour's module. Random numbers are drawn by the first origin, which is its own.
        neighbour = producer or next((each for each in inputs[0].consumers() if each is not node), None)
        set_origins(node, [name_of(node), *(origins_of(neighbour) if neighbour else ())])
        self.model.opset_imports.setdefault("", self.opset)
        return node

    def rename_value(self, value: ir.Value, name: str) -> None:
        """Renames a value, which keeps its facts."""
        fact = self.facts.pop(name_of(value), None)
        self.facts.pop(name, None)
        if fact is not None:
            self.facts[name] = fact
        value.name = name
        forget_name_in_file(value)

    def take_over_output(self, old: ir.Value, new: ir.Value, name: str) -> ir.Value:
        """Makes `new` the output that `old` was, with its declaration and under this name. Returns it."""
        graph = old.graph
        assert graph is not None
        new.name = name
        new.type = old.type
        new.shape = None if old.shape is None else old.shape.copy()
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
        for position, output in enumerate(list(graph.outputs)):
            if output is old:
                graph.outputs[position] = new
        return new

    def infer_again_from(self, value: ir.Value) -> None:
        """Says that the value may have another type or shape now, and so may all that is computed from it."""
        self._resized.append(value)

    def infer_again_after(self, node: ir.Node) -> None:
        """`infer_again_from` for each result of a node that has changed."""
        self._resized += node.outputs

    def finish(self) -> Facts:
        """Removes what the edit left unused, and refuses it if the model is invalid now. Returns the new facts."""
        try:
            put_in_order(self.model.graph)
        except ModelError as error:
            raise Decline(str(error).removesuffix(".")) from error
        self._remove_unused()
        fault = first_fault(self.model)
        # Many models that the checker rejects run well enough, and an edit may be meant to repair one.
        if fault and first_fault(self._before) is None:
            raise Decline(f"the model would be invalid, as ONNX's checker says: {fault.removesuffix('.')}")
        return self._new_facts()

    def _remove_unused(self) -> None:
        """Removes the nodes and weights that only this edit has made useless."""
        unused = [value for value in self._used_before if not is_used(value)]
        removed = remove_dead(node for value in unused if (node := value.producer()))
        for value in self._used_before:
            if value.is_initializer() and not is_used(value) and isinstance(value.graph, ir.Graph):
                del value.graph.initializers[name_of(value)]
        if any(not is_op(node, "Constant") for node in removed):
            self.log(reversed(removed), (), (), "nothing needs them any more")

    def remove_unneeded(self) -> None:
        """Removes all that no output needs, also if it was of no use before this edit."""
        if removed := remove_dead(self.model.graph):
            self.log(removed[::-1], (), (), "no output needs them")
        self.drop_unused_weights()

    def _new_facts(self) -> Facts:
        """Infers shapes anew for all that follows a changed value, and brings its declarations in line."""
        affected = _affected(self.model.graph, self._resized)
        known = {name: self.facts[name] for name in self.tensors() if name in self.facts}
        for value in affected:
            old = known.pop(name_of(value), None)
            producer = value.producer()
            if old and producer is not None and producer.domain:
                # Inference may not know this operator, and then has only the earlier type to go by.
                known[name_of(value)] = Fact(old.type)
        facts = infer_shapes(self.model, known)
        resized = [value for value in self._resized if value.graph is not None and not self._is_as_before(value, facts)]
        redeclare(_affected(self.model.graph, resized), facts, self.model.graph)
        return facts

    def _is_as_before(self, value: ir.Value, facts: Facts) -> bool:
        """Whether the value has its old type and shape, and is none whose content could decide a shape."""
        old = self.facts.get(name_of(value))
        new = facts.get(name_of(value))
        if old is None or new is None or new.likely_shape is None or None in new.likely_shape:
            return False
        holds_data = len(new.likely_shape) > 1 and new.dtype is not None and new.dtype.kind not in "biu"
        return holds_data and old.type == new.type and old.likely_shape == new.likely_shape

    def _values(self) -> Iterator[ir.Value]:
        return (value for graph in self.model.graphs() for value in values_of(graph))

    def _missing(self, what: str, name: str, known: Mapping[str, object]) -> Decline:
        if "::" in name and self.model.functions:
            return Decline(f"'{name}' lies in a function, which all its calls share. Apply inline-functions first")
        return no_such(what, name, known)


def no_such(what: str, name: str, known: Iterable[str]) -> Decline:
    """The refusal for a name that the model lacks, with those that are close to it."""
    close = " or ".join(f"'{each}'" for each in get_close_matches(name, list(known), 2, cutoff=0.75))
    hint = f". Did you mean {close}?" if close else ""
    return Decline(f"the model has no {what} '{name}'{hint}")


def _among(what: str, name: str, values: Iterable[ir.Value]) -> ir.Value:
    by_name = {name_of(value): value for value in values}
    if name not in by_name:
        raise Decline(f"the model has no {what} '{name}'. Its {what}s are: {listed(list(by_name), 20) or 'none'}")
    return by_name[name]


def _affected(graph: ir.Graph, changed: Iterable[ir.Value]) -> set[ir.Value]:
    """These values and all that is computed from them. A node with subgraphs is affected as a whole."""
    found = set(changed)
    for node in graph:
        bodies = [each for subgraph in subgraphs_of(node) for each in (subgraph, *subgraph.subgraphs())]
        inner = [value for body in bodies for value in values_of(body)]
        if not found.isdisjoint((*node.inputs, *captures_of(node), *inner)):
            found.update(node.outputs, inner)
    return found
