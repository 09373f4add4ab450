"""The module that each node came from, as exporters record it in metadata or in names."""

import re
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxscope.engine.graph.values import name_of
from onnxscope.engine.records.graph import Scope, shared_scope

_DEEPEST = 24
_QUOTED = re.compile(r"'([^']*)'")


def scope_of(node: ir.Node) -> Scope:
    metadata = node.metadata_props
    if "namespace" in metadata:
        modules = [part.partition(": ")[0] for part in metadata["namespace"].split("/")]
    elif "pkg.torch.onnx.name_scopes" in metadata:
        modules = _QUOTED.findall(metadata["pkg.torch.onnx.name_scopes"])
    else:
        # TensorFlow's converter joins the names of nodes that it merged with semicolons.
        names = (name.partition(";")[0] for name in (name_of(node), *map(name_of, node.outputs[:1])))
        return tuple(filter(None, next((name for name in names if "/" in name), "").split("/")[:-1]))[:_DEEPEST]
    # Each module is named in full, and the last entry is the operator.
    modules = [module for module in modules[:-1] if module][:_DEEPEST]
    return tuple(module.removeprefix(f"{outer}.") for outer, module in zip(["", *modules], modules, strict=False))


def scopes_of(model: ir.Model) -> dict[str, Scope]:
    shared: dict[Scope, Scope] = {}
    found = ((name_of(node), scope_of(node)) for node in model.graph.all_nodes())
    return {name: shared.setdefault(scope, scope) for name, scope in found}


def common_scope(origins: Sequence[str], scopes: Mapping[str, Scope]) -> Scope:
    """The innermost module that holds all of these original nodes, of those that name one."""
    return shared_scope([scope for origin in origins if (scope := scopes.get(origin))])
