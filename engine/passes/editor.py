"""What a pass works with: it reads the graph here, and every change it makes here is a logged, numbered rewrite."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import NameScope, origins_of, set_origins
from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.value_types import TensorType, ValueType, type_from_ir
from onnxscope.engine.graph.values import (
    ENGINE_DOMAIN,
    Array,
    constant_of,
    is_op,
    is_used,
    name_of,
    subgraphs_of,
    to_tensor,
    values_of,
    without_trailing_gaps,
)
from onnxscope.engine.passes.matching import Decline, graph_of
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.records.steps import Declined, Rewrite


class LimitReached(Exception):
    """The pass has made as many rewrites as it was allowed."""


class Editor:
    """A value that keeps its name keeps its meaning, so the shapes known before the pass stay true."""

    def __init__(
        self, model: ir.Model, facts: Facts, input_shapes: Mapping[str, tuple[int, ...]], limit: int | None
    ) -> None:
        self.model = model
        self.input_shapes = input_shapes
        self.opset = model.opset_imports.get("", 1)
        self.facts = dict(facts)
        self.rewrites: list[Rewrite] = []
        self.declined: dict[Declined, None] = {}
        self.notes: list[str] = []
        self._limit = limit
        self._scopes: tuple[NameScope, NameScope] | None = None

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """The standard nodes of these types, or all nodes, in order and subgraphs included; never removed ones."""
        for node in [node for node in self.model.graph.all_nodes() if not op_types or is_op(node, *op_types)]:
            if node.graph is not None:
                yield node

    @contextmanager
    def attempt(self, node: ir.Node) -> Iterator[None]:
        try:
            yield
        except Decline as reason:
            self.decline(node, str(reason))

    def decline(self, node: ir.Node, reason: str) -> None:
        self.declined[Declined(name_of(node), reason)] = None

    def shape(self, value: ir.Value | None) -> Shape | None:
        if (array := constant_of(value)) is not None:
            return array.shape
        return fact.shape if (fact := self.facts.get(name_of(value))) else None

    def rank(self, value: ir.Value | None) -> int | None:
        return None if (shape := self.shape(value)) is None else len(shape)

    def dtype(self, value: ir.Value | None) -> str | None:
        """The name of a tensor's element type. None if it is unknown, or the value is no tensor."""
        if (array := constant_of(value)) is not None:
            return array.dtype.name
        found = self.value_type(value)
        return str(found) if isinstance(found, TensorType) else None

    def value_type(self, value: ir.Value | None) -> ValueType | None:
        """The inferred type, or else the declared one."""
        fact = self.facts.get(name_of(value))
        if fact is not None and fact.type is not None:
            return fact.type
        return None if value is None else type_from_ir(value.type)

    def scalar(self, value: ir.Value | None, beside: ir.Value) -> float | None:
        """A constant's one element, if combining it with `beside` leaves that one's shape."""
        array = constant_of(value)
        fits = array is not None and array.size == 1 and array.ndim <= (self.rank(beside) or 0)
        return float(array.item()) if array is not None and fits and array.dtype.kind != "O" else None

    def fresh_node_name(self, wanted: str) -> str:
        return self._names()[0].fresh(wanted)

    def fresh_value_name(self, wanted: str) -> str:
        return self._names()[1].fresh(wanted)

    def patch(self, anchor: ir.Node) -> "Patch":
        """Begins a rewrite. Nothing may decline it from here on."""
        self.begin()
        return Patch(self, anchor)

    def replace(
        self,
        nodes: Sequence[ir.Node],
        op: str,
        inputs: Sequence[ir.Value | Array | None],
        attributes: Mapping[str, Any],
        reason: str,
        *,
        domain: str = "",
    ) -> ir.Node:
        """Puts one node in the place of a chain, with the last one's output. It is named after the first."""
        patch = self.patch(nodes[-1])
        node = patch.node(op, inputs, attributes, domain=domain, like=nodes[0])
        patch.commit({nodes[-1].outputs[0]: node.outputs[0]}, reason)
        return node

    def substitute(self, node: ir.Node, values: Sequence[ir.Value | Array | None], reason: str) -> None:
        """Replaces the node's outputs with values that exist, or with constants."""
        pairs = {old: new for old, new in zip(node.outputs, values, strict=False) if new is not None and is_used(old)}
        self.patch(node).commit(pairs, reason)

    def bypass(self, node: ir.Node, reason: str) -> None:
        """Removes a node whose first output equals its first input."""
        source = node.inputs[0]
        if is_op(node, "Identity") and source and node.outputs[0].is_graph_output() and not _can_rename(source, node):
            raise Decline("its output is a graph output, which needs a node to give it its name")
        self.substitute(node, [source], reason)

    def begin(self) -> None:
        """To be called before each rewrite changes anything."""
        if len(self.rewrites) == self._limit:
            raise LimitReached

    def log(
        self, removed: Iterable[ir.Node], added: Iterable[ir.Node], changed: Iterable[ir.Node], reason: str
    ) -> None:
        gone, new, rewired = (
            dict.fromkeys(name_of(node) for node in nodes if not is_op(node, "Constant"))
            for nodes in (removed, added, changed)
        )
        kept = [name for name in new if name in gone] + [
            name for name in rewired if name not in gone and name not in new
        ]
        self.rewrites.append(
            Rewrite(tuple(n for n in gone if n not in new), tuple(n for n in new if n not in gone), tuple(kept), reason)
        )

    def drop_unused_weights(self) -> None:
        for graph in self.model.graphs():
            for name, weight in list(graph.initializers.items()):
                if not is_used(weight) and not weight.is_graph_input():
                    del graph.initializers[name]
            graph.remove([node for node in graph if is_op(node, "Constant") and not is_used(node.outputs[0])])

    def _names(self) -> tuple[NameScope, NameScope]:
        if self._scopes is None:
            nodes = list(self.model.graph.all_nodes())
            values = (name_of(value) for graph in self.model.graphs() for value in values_of(graph))
            # Names from earlier steps stay reserved too.
            used = chain(map(name_of, nodes), *map(origins_of, nodes))
            self._scopes = NameScope(used), NameScope(chain(values, self.facts))
        return self._scopes


class Patch:
    """New nodes, put before the anchor. `commit` switches over to them, and removes what that leaves unused."""

    def __init__(self, editor: Editor, anchor: ir.Node) -> None:
        self.anchor = anchor
        self._editor = editor
        self._added: dict[ir.Node, ir.Node | None] = {}  # each with the node that it is modelled on

    def add(self, op: str, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        return self.node(op, inputs, attributes).outputs[0]

    def node(
        self,
        op: str,
        inputs: Sequence[ir.Value | Array | None],
        attributes: Mapping[str, Any],
        *,
        domain: str = "",
        outputs: int = 1,
        like: ir.Node | None = None,
    ) -> ir.Node:
        """Arrays become new weights. If `like` has the same operator and goes away, this node inherits its name."""
        editor, stem = self._editor, name_of(like or self.anchor)
        given = [self.weight(x, f"{stem}.{at}") if isinstance(x, np.ndarray) else x for at, x in enumerate(inputs)]
        name = editor.fresh_node_name(f"{stem}/{op}")
        node = ir.node(op, without_trailing_gaps(given), attributes, domain=domain, num_outputs=outputs, name=name)
        node.metadata_props.update(like.metadata_props if like else {})
        for value in node.outputs:
            value.name = editor.fresh_value_name(f"{name}.out")
        graph_of(self.anchor).insert_before(self.anchor, node)
        set_origins(node, origins_of(like or self.anchor))
        if domain == ENGINE_DOMAIN:
            editor.model.opset_imports[domain] = 1
        self._added[node] = like
        return node

    def with_axes(self, op: str, x: ir.Value, axes: Sequence[int], **attributes: Any) -> ir.Value:
        """For the operators whose axes turned from an attribute into an input."""
        if self._editor.opset < (13 if op in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.add(op, x, axes=list(axes), **attributes)
        return self.add(op, x, np.array(axes, np.int64), **attributes)

    def weight(self, array: Array, name: str) -> ir.Value:
        """Existing weights are never changed, because other nodes and earlier steps share them."""
        tensor = to_tensor(array)
        value = ir.val(self._editor.fresh_value_name(name), tensor.dtype, array.shape, const_value=tensor)
        graph_of(self.anchor).register_initializer(value)
        return value

    def describe(self, value: ir.Value, dtype: str | None, shape: Shape | None) -> ir.Value:
        """Tells later rewrites about a new value."""
        value_type = None if dtype is None else TensorType.of(object if dtype == "string" else dtype)
        self._editor.facts[name_of(value)] = Fact(value_type, shape, shape)
        return value

    def commit(self, replacements: Mapping[ir.Value, ir.Value | Array], reason: str) -> None:
        suspects, changed = [self.anchor], list[ir.Node]()
        adopted: set[ir.Value] = set()
        for old, new in replacements.items():
            suspects += filter(None, [old.producer()])
            changed += self._switch(old, new, adopted)
        removed = _sweep([*suspects, *self._added])
        added = [node for node in self._added if node.graph is not None]
        removed = [node for node in removed if node not in self._added]
        self._inherit(added, removed)
        for node in added:
            if node.domain == ENGINE_DOMAIN and (dtype := self._editor.dtype(node.outputs[0])):
                # Its definition needs the type, for constants of its own.
                node.outputs[0].type = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))
        self._editor.log(reversed(removed), added, (node for node in changed if node.graph is not None), reason)

    def _switch(self, old: ir.Value, new: ir.Value | Array, adopted: set[ir.Value]) -> Sequence[ir.Node]:
        """Returns the nodes that now read or write under another name."""
        home = old.producer() or self.anchor
        if isinstance(new, np.ndarray):
            if not old.is_graph_output():
                weight = ir.val(old.name, to_tensor(new).dtype, new.shape, const_value=to_tensor(new))
                old.replace_all_uses_with(weight)
                graph_of(home).register_initializer(weight)
                return ()
            self.anchor = home
            new = self.add("Constant", value=to_tensor(new))
        producer = new.producer()
        if producer in self._added and new not in adopted and producer.graph is home.graph:
            changed: Sequence[ir.Node] = [each for each in new.consumers() if each not in self._added]
        elif not old.is_graph_output():
            changed = old.consumers()
            old.replace_all_uses_with(new)
            return changed
        elif producer is not None and _can_rename(new, home):
            changed = (producer, *new.consumers())
        else:
            self.anchor = home
            new, changed = self.add("Identity", new), ()
        if name_of(old) not in self._editor.facts and name_of(new) in self._editor.facts:
            self._editor.facts[name_of(old)] = self._editor.facts[name_of(new)]
        new.name, new.type, new.shape, new.doc_string = old.name, old.type or new.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        if any(is_used(sibling) for sibling in home.outputs):
            old.name = self._editor.fresh_value_name(name_of(new))
        adopted.add(new)
        return changed

    def _inherit(self, added: Sequence[ir.Node], removed: Sequence[ir.Node]) -> None:
        """The removed nodes' origins go to their namesakes, or else to the last new node."""
        gone = dict.fromkeys(node for node in removed if not is_op(node, "Constant"))
        for node in added:
            if (
                (like := self._added[node]) is not None
                and like in gone
                and like.op_identifier() == node.op_identifier()
            ):
                node.name = like.name
        claimed = {origin for node in added for origin in origins_of(node)}
        if added and not is_op(added[-1], "Constant"):
            others = (origin for node in reversed(gone) for origin in origins_of(node) if origin not in claimed)
            set_origins(added[-1], [*origins_of(added[-1]), *others])


def _can_rename(value: ir.Value, beside: ir.Node) -> bool:
    producer = value.producer()
    return producer is not None and producer.graph is beside.graph and not value.is_graph_output()


def _sweep(suspects: Iterable[ir.Node]) -> list[ir.Node]:
    """Removes those that nothing reads, and then what only they read. Consumers come before their producers."""
    removed, pending = [], list(suspects)
    while pending:
        node = pending.pop()
        if node.graph is None or any(map(is_used, node.outputs)):
            continue
        # Until they let go, the nodes of its subgraphs count as users of the values that they capture.
        for each in [node, *(inner for graph in subgraphs_of(node) for inner in graph.all_nodes())]:
            for index, value in enumerate(each.inputs):
                pending += filter(None, [value.producer() if value else None])
                each.replace_input_with(index, None)
            graph_of(each).remove(each)
            removed.append(each)
    return removed
