"""Compares any two models. Nodes are paired by content, then by name, by weights and by their neighbours."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest

import onnx
import onnx_ir as ir

from onnxscope.engine.graph.snapshot import attribute_text
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import (
    all_graphs,
    constant_of,
    content_key,
    is_op,
    name_of,
    named_subgraphs,
    root_graphs,
    subgraphs_of,
    to_array,
)
from onnxscope.engine.records.differences import ChangedNode, LoneNode, ModelDiff
from onnxscope.engine.text.wording import format_tensor


class Side:
    """One of the two models, with the keys by which its nodes are compared."""

    def __init__(self, model: ir.Model, left_out: Container[ir.Node] = ()) -> None:
        self.model = model
        nodes = (node for graph in root_graphs(model) for node in graph.all_nodes())
        self.nodes = [node for node in nodes if not is_op(node, "Constant") and node not in left_out]
        values = {value for node in self.nodes for value in node.inputs if value}
        values.update(value for root in root_graphs(model) for graph in all_graphs(root) for value in graph.outputs)
        self.weights = {value: content_key(array) for value in values if (array := constant_of(value)) is not None}
        self._input_places = {value: place for root in root_graphs(model) for value, place in _input_places(root, 0)}
        self.attributes = {node: self._attributes_of(node) for node in self.nodes}
        # Equal for nodes that compute the same from the same inputs, whatever anything is called.
        self.fingerprints: dict[ir.Node, int] = {}
        for node in self.nodes:
            sources = tuple(self.source(value, self.fingerprints.get) for value in node.inputs)
            self.fingerprints[node] = hash((node.op_type, frozenset(self.attributes[node].items()), sources))

    def operator(self, node: ir.Node) -> Hashable:
        """A key that is equal for nodes which can take each other's place."""
        return node.domain, node.op_type

    def predecessors(self, node: ir.Node) -> Sequence[ir.Node]:
        return node.predecessors()

    def successors(self, node: ir.Node) -> Sequence[ir.Node]:
        return node.successors()

    def ends(self, nodes: Iterable[ir.Node], inward: Callable[[ir.Node], Sequence[ir.Node]]) -> list[ir.Node]:
        """The graph's first or last nodes. One that is left out gives way to its `inward` neighbours."""
        return [end for node in nodes for end in ([node] if node in self.fingerprints else inward(node))]

    def source(self, value: ir.Value | None, identify: Callable[[ir.Node], Hashable]) -> Hashable:
        """A key for where a value comes from: a weight's content, a node as `identify` has it, or an input's place."""
        if value is None:
            return None
        if value in self.weights:
            return self.weights[value]
        if (producer := value.producer()) is not None:
            return identify(producer), value.index()
        return self._input_places.get(value)

    def weights_key(self, node: ir.Node) -> Hashable:
        """A key of the node's operator and weights, or None if it has no weights."""
        keys = tuple(self.weights[value] for value in node.inputs if value in self.weights and value)
        return (node.op_type, keys) if keys else None

    def _attributes_of(self, node: ir.Node) -> dict[str, Hashable]:
        """A key for each of the node's attributes that differs from its default."""
        opset = self.model.opset_imports.get(node.domain, 1)
        defaults = {}
        if onnx.defs.has(node.op_type, opset, node.domain):
            schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
            given = (each.default_value for each in schema.attributes.values() if each.default_value.type)
            defaults = {each.name: _attribute_key(ir.serde.deserialize_attribute(each)) for each in given}
        keys = {name: _attribute_key(each) for name, each in node.attributes.items()}
        return {name: key for name, key in keys.items() if key != defaults.get(name)}


def _input_places(graph: ir.Graph, depth: int) -> Iterator[tuple[ir.Value, Hashable]]:
    """The inputs of a graph and its subgraphs, each with a key of its graph's depth and its position."""
    for position, value in enumerate(graph.inputs):
        yield value, ("input", depth, position)
    for node in graph:
        for subgraph in subgraphs_of(node):
            yield from _input_places(subgraph, depth + 1)


def _attribute_key(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.GRAPH or attribute.is_ref():
        return attribute.ref_attr_name  # The nodes of subgraphs are compared one by one.
    if attribute.type == ir.AttributeType.TENSOR:
        return content_key(to_array(attribute.as_tensor()))
    return repr(attribute.value)


class Pairing:
    """Pairs the old model's nodes with the new one's, by the surest evidence first."""

    def __init__(self, old: Side, new: Side, known: Iterable[tuple[ir.Node, ir.Node]] = ()) -> None:
        self.old = old
        self.new = new
        self.pairs: dict[ir.Node, ir.Node] = {}
        self.taken: set[ir.Node] = set()
        self._fresh: deque[ir.Node] = deque()
        for before, after in known:
            self._pair(before, after)
        self._pair_by(old.nodes, new.nodes, lambda side, node: (side.fingerprints[node], node.name))
        self._pair_by(old.nodes, new.nodes, lambda side, node: side.fingerprints[node], unique=False)
        self._pair_by(old.nodes, new.nodes, Side.weights_key)
        # Names that only number the nodes say nothing once a node is added or removed.
        self._pair_by(old.nodes, new.nodes, lambda side, node: None if _is_numbered(node) else _named(side, node))
        for ends in (_last_nodes, _first_nodes):
            self._pair_by(ends(old), ends(new), _operator, unique=False)
        self._spread()
        self.pair_the_rest(_named)

    def pair_the_rest(self, key: Callable[[Side, ir.Node], Hashable], unique: bool = True) -> None:
        """Pairs the nodes that are still free by a key, and then their neighbours."""
        self._pair_by(self.old.nodes, self.new.nodes, key, unique)
        self._spread()

    def _pair_by(
        self,
        old: Iterable[ir.Node],
        new: Iterable[ir.Node],
        key: Callable[[Side, ir.Node], Hashable],
        unique: bool = True,
    ) -> None:
        """Pairs the nodes that are still free and have equal keys, in order. With `unique`, no key may repeat."""
        old_groups = _grouped(self.old, (node for node in old if node not in self.pairs), key)
        new_groups = _grouped(self.new, (node for node in new if node not in self.taken), key)
        for found, left in old_groups.items():
            right = new_groups.get(found, [])
            if unique and (len(left) != 1 or len(right) != 1):
                continue
            for before, after in zip(left, right, strict=False):
                self._pair(before, after)

    def _pair(self, before: ir.Node, after: ir.Node) -> None:
        self.pairs[before] = after
        self.taken.add(after)
        self._fresh.append(before)

    def _spread(self) -> None:
        """Pairs the neighbours of newly paired nodes by their operators, and theirs in turn."""
        while self._fresh:
            before = self._fresh.popleft()
            after = self.pairs[before]
            self._pair_by(self.old.predecessors(before), self.new.predecessors(after), _operator, unique=False)
            self._pair_by(self.old.successors(before), self.new.successors(after), _operator, unique=False)

    def have_same_source(self, before: ir.Value | None, after: ir.Value | None) -> bool:
        """Whether a value of the old model and one of the new come from equal weights, or paired nodes or inputs."""
        return self.old.source(before, self.pairs.get) == self.new.source(after, lambda node: node)

    def changes(self, before: ir.Node, after: ir.Node) -> Iterator[str]:
        """Describes each difference between two paired nodes."""
        for name in self.old.attributes[before] | self.new.attributes[after]:
            if self.old.attributes[before].get(name) != self.new.attributes[after].get(name):
                yield f"{name}: {_attribute_or_default(before, name)} → {_attribute_or_default(after, name)}"
        for index, (was_read, now_read) in enumerate(zip_longest(before.inputs, after.inputs)):
            if not self.have_same_source(was_read, now_read):
                yield f"input {index}: {self._input_change(was_read, now_read)}"
        new_subgraphs = dict(named_subgraphs(after))
        for name, subgraph in named_subgraphs(before):
            if name in new_subgraphs:
                yield from self.output_changes(name, subgraph, new_subgraphs[name])

    def output_changes(self, title: str, before: ir.Graph, after: ir.Graph) -> Iterator[str]:
        """Describes each difference in what two subgraphs, or two functions, return."""
        for index, (was, now) in enumerate(zip_longest(before.outputs, after.outputs)):
            # Equal nodes in two subgraphs may have been paired crosswise, which is no change.
            is_equal = self.old.source(was, self.old.fingerprints.get) == self.new.source(
                now, self.new.fingerprints.get
            )
            if not is_equal and not self.have_same_source(was, now):
                yield f"{title} output {index}: {self._input_change(was, now)}"

    def _input_change(self, was_read: ir.Value | None, now_read: ir.Value | None) -> str:
        if was_read not in self.old.weights or now_read not in self.new.weights:
            return f"'{name_of(was_read)}' → '{name_of(now_read)}', from another source"
        was = self.old.weights[was_read][:2]
        now = self.new.weights[now_read][:2]
        if was == now:
            return "its weight has other values"
        return f"its weight {format_tensor(*was)} → {format_tensor(*now)}"


def _grouped(
    side: Side, nodes: Iterable[ir.Node], key: Callable[[Side, ir.Node], Hashable]
) -> dict[Hashable, list[ir.Node]]:
    groups: dict[Hashable, list[ir.Node]] = defaultdict(list)
    for node in dict.fromkeys(nodes):
        if node in side.fingerprints and (found := key(side, node)) is not None:
            groups[found].append(node)
    return groups


def _attribute_or_default(node: ir.Node, name: str) -> str:
    return attribute_text(node.attributes[name]) if name in node.attributes else "default"


def _first_nodes(side: Side) -> list[ir.Node]:
    return side.ends((node for value in side.model.graph.inputs for node in value.consumers()), side.successors)


def _last_nodes(side: Side) -> list[ir.Node]:
    return side.ends((node for value in side.model.graph.outputs if (node := value.producer())), side.predecessors)


def _operator(side: Side, node: ir.Node) -> Hashable:
    return side.operator(node)


def _named(side: Side, node: ir.Node) -> Hashable:
    return side.operator(node), node.name


def _is_numbered(node: ir.Node) -> bool:
    """Whether the node's name is only a number, with or without its operator, as in Relu_12."""
    return name_of(node).rstrip("0123456789").strip("_.@/").removeprefix("node_") in ("", node.op_type, "node")


def compare_models(old: ir.Model, new: ir.Model) -> ModelDiff:
    """The differences between two models."""
    return match_models(old, new)[0]


def match_models(old: ir.Model, new: ir.Model) -> tuple[ModelDiff, dict[str, str]]:
    """The differences, and for each matched node of `old` its name in `new`."""
    pairing = Pairing(Side(old), Side(new))
    matched = [(node, pairing.pairs[node]) for node in pairing.old.nodes if node in pairing.pairs]
    compared = (ChangedNode(name_of(a), name_of(b), a.op_type, tuple(pairing.changes(a, b))) for a, b in matched)
    changed = tuple(each for each in compared if each.changes)
    differences = ModelDiff(
        interface=tuple(_interface_changes(pairing)),
        removed=tuple(LoneNode(name_of(n), n.op_type) for n in pairing.old.nodes if n not in pairing.pairs),
        added=tuple(LoneNode(name_of(n), n.op_type) for n in pairing.new.nodes if n not in pairing.taken),
        changed=changed,
        unchanged=len(matched) - len(changed),
        renamed=sum(1 for a, b in matched if a.name != b.name),
    )
    return differences, {name_of(a): name_of(b) for a, b in matched}


def _declaration(value: ir.Value | None) -> DeclaredValue | None:
    return None if value is None else declared(value)


def _describe(value: ir.Value | None) -> str:
    if value is None:
        return "none"
    record = declared(value).to_record()
    return f"'{value.name}' {format_tensor(record.dtype, record.shape)}"


def _interface_changes(pairing: Pairing) -> Iterator[str]:
    """Describes each difference in the models' inputs, outputs, functions' outputs and opsets."""
    old = pairing.old.model
    new = pairing.new.model
    for index, (before, after) in enumerate(zip_longest(old.graph.inputs, new.graph.inputs)):
        if _declaration(before) != _declaration(after):
            yield f"input {index}: {_describe(before)} → {_describe(after)}"
    for index, (before, after) in enumerate(zip_longest(old.graph.outputs, new.graph.outputs)):
        if _declaration(before) != _declaration(after):
            yield f"output {index}: {_describe(before)} → {_describe(after)}"
        elif not pairing.have_same_source(before, after):
            is_weight = before in pairing.old.weights and after in pairing.new.weights
            yield f"output {index}: '{before.name}' {'has other values' if is_weight else 'comes from another node'}"
    for identifier, function in old.functions.items():
        if identifier in new.functions:
            yield from pairing.output_changes(function.name, function.graph, new.functions[identifier].graph)
    for domain in {**old.opset_imports, **new.opset_imports}:
        was = old.opset_imports.get(domain)
        now = new.opset_imports.get(domain)
        if was != now:
            yield f"opset {domain or 'ai.onnx'}: {was or 'none'} → {now or 'none'}"
