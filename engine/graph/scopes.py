"""Each node's module, as exporters record it in metadata or in names, or else as the structure shows."""

import re
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from onnxscope.engine.graph.structure.dataflow import KindOf
from onnxscope.engine.graph.structure.hierarchy import structural_scopes
from onnxscope.engine.graph.values import is_op, name_of, subgraphs_of
from onnxscope.engine.records.graph import Scope, shared_scope

_MAX_DEPTH = 24
# A smaller graph is read at a glance, without groups.
_MIN_NODES_TO_GROUP = 40
_QUOTED = re.compile(r"'([^']*)'")


def scope_of(node: ir.Node) -> Scope:
    """The modules that a node lies in, outermost first."""
    metadata = node.metadata_props
    if "namespace" in metadata:
        modules = [part.partition(": ")[0] for part in metadata["namespace"].split("/")]
    elif "pkg.torch.onnx.name_scopes" in metadata:
        modules = _QUOTED.findall(metadata["pkg.torch.onnx.name_scopes"])
    else:
        return _scope_in_names(node)
    # Each module is named in full, and the last entry is the operator.
    modules = [module for module in modules[:-1] if module][:_MAX_DEPTH]
    return tuple(module.removeprefix(f"{outer}.") for outer, module in zip(["", *modules], modules, strict=False))


def _scope_in_names(node: ir.Node) -> Scope:
    """The path in a name such as /encoder/layer.0/MatMul: the node's, or else its first output's."""
    outputs = node.outputs
    for full_name in (name_of(node), name_of(outputs[0]) if outputs else ""):
        # TensorFlow's converter joins the names of nodes that it merged with semicolons.
        name = full_name.partition(";")[0]
        if "/" in name:
            modules = [module for module in name.split("/")[:-1] if module]
            return tuple(modules[:_MAX_DEPTH])
    return ()


def scopes_of(model: ir.Model, kind_of: KindOf) -> dict[str, Scope]:
    """Each node's scope, by its name. Equal scopes share one tuple, to save memory."""
    shared: dict[Scope, Scope] = {}
    return {name: shared.setdefault(scope, scope) for name, scope in _scopes_in(model.graph, (), kind_of)}


def _scopes_in(graph: ir.Graph, outer: Scope, kind_of: KindOf) -> Iterator[tuple[str, Scope]]:
    """The recorded scopes, and where most nodes have none, those of the graph's structure within `outer`."""
    recorded = {node: scope_of(node) for node in graph}
    working = [node for node in recorded if not is_op(node, "Constant")]
    unnamed = sum(1 for node in working if not recorded[node])
    needs_groups = unnamed >= _MIN_NODES_TO_GROUP and unnamed > len(working) / 2
    found = structural_scopes(graph, kind_of) if needs_groups else {}
    for node, own in recorded.items():
        structural = outer + found.get(node, ())
        yield name_of(node), own or structural
        for subgraph in subgraphs_of(node):
            yield from _scopes_in(subgraph, () if own else structural, kind_of)


def common_scope(origins: Sequence[str], scopes: Mapping[str, Scope]) -> Scope:
    """The innermost module that holds all of these original nodes, of those that name one."""
    if len(origins) == 1:
        return scopes.get(origins[0], ())
    return shared_scope([scope for origin in origins if (scope := scopes.get(origin))])
