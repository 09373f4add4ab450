"""The graph editor that passes work through. Every change is a logged, numbered rewrite."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import NameScope, origins_of, set_origins
from onnxscope.engine.graph.old_opsets import OLDEST_OPSET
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
from onnxscope.engine.passes.growth import GrowthBudget, array_bytes, freed_bytes, node_bytes
from onnxscope.engine.passes.matching import Decline, graph_of
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.records.steps import Declined, NewerOpset, Rewrite


class LimitReached(Exception):
    """The pass has made as many rewrites as it was allowed."""


class Editor:
    """Reads and rewrites one model for one pass, and keeps the log.

    A value that keeps its name keeps its meaning, so the shapes known before the pass stay true.
    """

    def __init__(
        self,
        model: ir.Model,
        facts: Facts,
        input_shapes: Mapping[str, tuple[int, ...]],
        limit: int | None,
        budget: GrowthBudget,
    ) -> None:
        self.model = model
        self.input_shapes = input_shapes
        self.opset = model.opset_imports.get("", OLDEST_OPSET)
        self.facts = dict(facts)
        self.budget = budget
        self.rewrites: list[Rewrite] = []
        self.declined: dict[Declined, None] = {}
        self.notes: list[str] = []
        self.earlier_node_names: frozenset[str] = frozenset()  # of all steps so far, removed nodes included
        self.calibration: Calibration | None = None  # for the passes that ask for it
        self._limit = limit
        self._scopes: tuple[NameScope, NameScope] | None = None

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """Yields the standard nodes of these types, or all nodes, in order and subgraphs included.

        Nodes that are removed meanwhile are skipped, and those that are added are not visited.
        """
        for node in [node for node in self.model.graph.all_nodes() if not op_types or is_op(node, *op_types)]:
            if node.graph is not None:
                yield node

    @contextmanager
    def attempt(self, node: ir.Node) -> Iterator[None]:
        """Turns a Decline into a log entry for a skipped rewrite of this node."""
        try:
            yield
        except Decline as reason:
            self.decline(node, str(reason), reason.remedy)

    def decline(self, node: ir.Node, reason: str, remedy: NewerOpset | None = None) -> None:
        self.declined[Declined(name_of(node), reason, remedy)] = None

    def shape(self, value: ir.Value | None) -> Shape | None:
        if (array := constant_of(value)) is not None:
            return array.shape
        fact = self.facts.get(name_of(value))
        return fact.shape if fact else None

    def rank(self, value: ir.Value | None) -> int | None:
        shape = self.shape(value)
        return None if shape is None else len(shape)

    def dtype(self, value: ir.Value | None) -> str | None:
        """Returns the name of a tensor's element type. None if it is unknown, or the value is no tensor."""
        if (array := constant_of(value)) is not None:
            return array.dtype.name
        found = self.value_type(value)
        return str(found) if isinstance(found, TensorType) else None

    def value_type(self, value: ir.Value | None) -> ValueType | None:
        """Returns the proven type. A value that a rewrite made, and did not describe, has the one that it was given."""
        if (fact := self.facts.get(name_of(value))) is not None:
            return fact.type
        return None if value is None else type_from_ir(value.type)

    def scalar(self, value: ir.Value | None, beside: ir.Value) -> float | None:
        """Returns a constant's one element, if combining it with `beside` leaves that one's shape."""
        array = constant_of(value)
        if array is None or array.size != 1 or array.dtype.kind == "O":
            return None
        return float(array.item()) if array.ndim <= (self.rank(beside) or 0) else None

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
        """Puts one node in the place of a chain, with the last one's output. It is named after the first.

        Arrays become new weights, so the rewrite is declined if the file has no room for them.
        """
        if arrays := [x for x in inputs if isinstance(x, np.ndarray)]:
            kept = [x for x in inputs if isinstance(x, ir.Value)]
            added = sum(array_bytes(array, name_of(nodes[0])) for array in arrays)
            self.budget.spend(added - freed_bytes(nodes, kept) - sum(map(node_bytes, nodes[1:])))
        patch = self.patch(nodes[-1])
        node = patch.node(op, inputs, attributes, domain=domain, like=nodes[0])
        patch.commit({nodes[-1].outputs[0]: node.outputs[0]}, reason)
        return node

    def substitute(self, node: ir.Node, values: Sequence[ir.Value | Array | None], reason: str) -> None:
        """Replaces the node's outputs with values that exist, or with constants if the file has room for them."""
        pairs = {old: new for old, new in zip(node.outputs, values, strict=False) if new is not None and is_used(old)}
        if added := sum(array_bytes(new, name_of(old)) for old, new in pairs.items() if isinstance(new, np.ndarray)):
            self.budget.spend(added - freed_bytes([node]) - node_bytes(node))
        self.patch(node).commit(pairs, reason)

    def bypass(self, node: ir.Node, reason: str) -> None:
        """Removes a node whose first output equals its first input."""
        source = node.inputs[0]
        if is_op(node, "Identity") and source and node.outputs[0].is_graph_output() and not _can_rename(source, node):
            raise Decline("its output is a graph output, which needs a node to give it its name")
        self.substitute(node, [source], reason)

    def begin(self) -> None:
        """Counts a rewrite against the limit. Call it before the rewrite changes anything."""
        if len(self.rewrites) == self._limit:
            raise LimitReached

    def log(
        self, removed: Iterable[ir.Node], added: Iterable[ir.Node], changed: Iterable[ir.Node], reason: str
    ) -> None:
        """Records a rewrite. A node that was replaced by one of the same name counts as changed."""
        gone = _logged_names(removed)
        new = _logged_names(added)
        replaced = [name for name in new if name in gone]
        rewired = [name for name in _logged_names(changed) if name not in gone and name not in new]
        rewrite = Rewrite(
            removed=tuple(name for name in gone if name not in new),
            added=tuple(name for name in new if name not in gone),
            changed=(*replaced, *rewired),
            reason=reason,
        )
        self.rewrites.append(rewrite)

    def drop_unused_weights(self) -> None:
        for graph in self.model.graphs():
            for name, weight in list(graph.initializers.items()):
                if not is_used(weight) and not weight.is_graph_input():
                    del graph.initializers[name]
            graph.remove([node for node in graph if is_op(node, "Constant") and not is_used(node.outputs[0])])

    def _names(self) -> tuple[NameScope, NameScope]:
        """Returns the names in use for nodes and for values."""
        if self._scopes is None:
            nodes = list(self.model.graph.all_nodes())
            values = (name_of(value) for graph in self.model.graphs() for value in values_of(graph))
            # Names from earlier steps stay reserved too.
            used = chain(map(name_of, nodes), *map(origins_of, nodes))
            self._scopes = NameScope(used), NameScope(chain(values, self.facts))
        return self._scopes


class Patch:
    """One rewrite in the making: new nodes, inserted before the anchor.

    `commit` switches over to them, and removes what that leaves unused.
    """

    def __init__(self, editor: Editor, anchor: ir.Node) -> None:
        self.anchor = anchor
        self._editor = editor
        self._added: dict[ir.Node, ir.Node | None] = {}  # each with the node that it is modelled on

    def add(self, op: str, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        """Adds a standard node with one output, and returns that output."""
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
        """Adds a node, for which arrays become new weights.

        If `like` has the same operator and is removed, the new node inherits its name.
        """
        editor = self._editor
        stem = name_of(like or self.anchor)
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
        # A classical model may have had no standard node so far.
        editor.model.opset_imports.setdefault("", editor.opset)
        self._added[node] = like
        return node

    def with_axes(self, op: str, x: ir.Value, axes: Sequence[int], **attributes: Any) -> ir.Value:
        """Adds a node whose axes are an attribute in older opsets and an input in newer ones."""
        if self._editor.opset < (13 if op in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.add(op, x, axes=list(axes), **attributes)
        return self.add(op, x, np.array(axes, np.int64), **attributes)

    def weight(self, array: Array, name: str, beside: ir.Value | None = None) -> ir.Value:
        """Adds a weight to the anchor's graph, or to that of the value `beside`.

        Existing ones are never changed, because other nodes and earlier steps share them.
        """
        tensor = to_tensor(array)
        value = ir.val(self._editor.fresh_value_name(name), tensor.dtype, array.shape, const_value=tensor)
        home = beside.graph if beside is not None else None
        (home if isinstance(home, ir.Graph) else graph_of(self.anchor)).register_initializer(value)
        return value

    def describe(self, value: ir.Value, dtype: str | None, shape: Shape | None) -> ir.Value:
        """Records a new value's type and shape for later rewrites, and returns the value."""
        value_type = None if dtype is None else TensorType.of(object if dtype == "string" else dtype)
        self._editor.facts[name_of(value)] = Fact(value_type, shape, shape)
        return value

    def commit(self, replacements: Mapping[ir.Value, ir.Value | Array], reason: str) -> None:
        """Gives each old value's consumers the new value, removes dead nodes, and logs the rewrite."""
        maybe_dead = [self.anchor]
        changed: list[ir.Node] = []
        adopted: set[ir.Value] = set()
        for old, new in replacements.items():
            if producer := old.producer():
                maybe_dead.append(producer)
            changed += self._switch(old, new, adopted)
        removed = remove_dead([*maybe_dead, *self._added])
        added = [node for node in self._added if node.graph is not None]
        removed = [node for node in removed if node not in self._added]
        self._inherit(added, removed)
        for node in added:
            if node.domain == ENGINE_DOMAIN and (dtype := self._editor.dtype(node.outputs[0])):
                # Its definition needs the type, for constants of its own.
                node.outputs[0].type = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))
        self._editor.log(reversed(removed), added, (node for node in changed if node.graph is not None), reason)

    def _switch(self, old: ir.Value, new: ir.Value | Array, adopted: set[ir.Value]) -> Sequence[ir.Node]:
        """Puts the new value in the place of the old one, and returns the nodes that this rewires."""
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
            new = self.add("Identity", new)
            changed = ()
        if name_of(old) not in self._editor.facts and name_of(new) in self._editor.facts:
            self._editor.facts[name_of(old)] = self._editor.facts[name_of(new)]
        new.name = old.name
        new.type = old.type or new.type
        new.shape = old.shape
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        if any(is_used(sibling) for sibling in home.outputs):
            old.name = self._editor.fresh_value_name(name_of(new))
        adopted.add(new)
        return changed

    def _inherit(self, added: Sequence[ir.Node], removed: Sequence[ir.Node]) -> None:
        """Hands the removed nodes' names and origins to the new nodes that are modelled on them, or to the last."""
        gone = dict.fromkeys(node for node in removed if not is_op(node, "Constant"))
        for node in added:
            like = self._added[node]
            if like is not None and like in gone and like.op_identifier() == node.op_identifier():
                node.name = like.name
        claimed = {origin for node in added for origin in origins_of(node)}
        if added and not is_op(added[-1], "Constant"):
            others = (origin for node in reversed(gone) for origin in origins_of(node) if origin not in claimed)
            set_origins(added[-1], [*origins_of(added[-1]), *others])


def _logged_names(nodes: Iterable[ir.Node]) -> dict[str, None]:
    """Returns the nodes' names, once each. Constants count as weights, and so are left out."""
    return dict.fromkeys(name_of(node) for node in nodes if not is_op(node, "Constant"))


def _can_rename(value: ir.Value, beside: ir.Node) -> bool:
    producer = value.producer()
    return producer is not None and producer.graph is beside.graph and not value.is_graph_output()


def remove_dead(candidates: Iterable[ir.Node]) -> list[ir.Node]:
    """Removes the candidates that nothing reads, and then what only they read. Returns them, consumers first."""
    removed = []
    pending = list(candidates)
    while pending:
        node = pending.pop()
        if node.graph is None or any(map(is_used, node.outputs)):
            continue
        # Until they let go, the nodes of its subgraphs count as users of the values that they capture.
        for each in [node, *(inner for graph in subgraphs_of(node) for inner in graph.all_nodes())]:
            for index, value in enumerate(each.inputs):
                producer = value.producer() if value else None
                if producer is not None:
                    pending.append(producer)
                each.replace_input_with(index, None)
            graph_of(each).remove(each)
            removed.append(each)
    return removed
