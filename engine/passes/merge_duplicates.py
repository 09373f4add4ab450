"""Common subexpression elimination, and the same for equal weights."""

from collections import ChainMap, defaultdict
from collections.abc import Hashable

import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of, set_origins
from onnxscope.engine.graph.values import Array, constant_of, content_key, is_op, is_used, subgraphs_of, to_array
from onnxscope.engine.ops.flatten import call_of
from onnxscope.engine.ops.interpreter import implementation_of, is_random
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.text.wording import counted, format_bytes

_MergedOrigins = dict[ir.Node, list[str]]  # for each node that stays, the origins of those merged into it


@graph_pass(
    "merge-duplicates", "standard", "Eliminate duplicate weights and common subexpressions", removes_kernels=True
)
def merge_duplicates(editor: Editor) -> None:
    """a = f(x); b = f(x) → b = a. Equal weights merge first, so that the nodes which read them match too."""
    for graph in editor.model.graphs():
        _merge_weights(editor, graph)
    merged_origins: _MergedOrigins = defaultdict(list)
    try:
        _merge_nodes(editor, editor.model.graph, ChainMap(), merged_origins)
    finally:
        for node, origins in merged_origins.items():
            set_origins(node, [*origins_of(node), *origins])


def _merge_weights(editor: Editor, graph: ir.Graph) -> None:
    alike: dict[Hashable, list[tuple[ir.Value, Array]]] = defaultdict(list)
    for value in (*graph.initializers.values(), *(node.outputs[0] for node in graph if is_op(node, "Constant"))):
        is_interface = value.is_graph_input() or value.is_graph_output()
        if not value.uses() or is_interface:
            continue
        if (array := constant_of(value)) is not None:
            # A cheap first sieve, so that large weights are hashed only if they are likely duplicates.
            alike[array.dtype, array.shape, content_key(array.flat[:16])].append((value, array))
    equal: dict[Hashable, list[ir.Value]] = defaultdict(list)
    sizes: dict[ir.Value, int] = {}
    for group in alike.values():
        if len(group) > 1:
            for value, array in group:
                equal[content_key(array)].append(value)
                sizes[value] = array.nbytes
    for kept, *copies in equal.values():
        if copies:
            editor.begin()
            changed = [node for copy in copies for node in copy.consumers()]
            for copy in copies:
                copy.replace_all_uses_with(kept)
            saved = format_bytes(sizes[kept] * len(copies))
            reason = f"'{kept.name}' has {counted(len(copies), 'copy', 'copies')}, of {saved} in all"
            editor.log(removed=(), added=(), changed=changed, reason=reason)


def _merge_nodes(
    editor: Editor, graph: ir.Graph, seen: ChainMap[Hashable, ir.Node], merged_origins: _MergedOrigins
) -> None:
    for node in list(graph):
        for subgraph in subgraphs_of(node):
            _merge_nodes(editor, subgraph, seen.new_child(), merged_origins)
        if node.graph is None or is_op(node, "Constant") or list(subgraphs_of(node)):
            continue
        named_outputs = tuple(bool(value.name) for value in node.outputs)
        attributes = frozenset((name, _attribute_key(attribute)) for name, attribute in node.attributes.items())
        earlier = seen.setdefault((node.op_identifier(), tuple(node.inputs), attributes, named_outputs), node)
        if earlier is not node and earlier.graph is not None and any(map(is_used, node.outputs)):
            _merge(editor, node, earlier, merged_origins)


def _merge(editor: Editor, node: ir.Node, earlier: ir.Node, merged_origins: _MergedOrigins) -> None:
    call = call_of(node, editor.model)
    if is_random(call) or implementation_of(call) is None:
        editor.decline(node, f"it equals '{earlier.name}', but may give other results each time")
    elif is_op(node, "Identity") and node.outputs[0].is_graph_output():
        editor.decline(node, "its output is a graph output, which needs a node to give it its name")
    else:
        editor.substitute(node, earlier.outputs, f"it computes the same as '{earlier.name}'")
        merged_origins[earlier] += origins_of(node)


def _attribute_key(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.TENSOR:
        return content_key(to_array(attribute.as_tensor()))
    return repr(attribute.value)
