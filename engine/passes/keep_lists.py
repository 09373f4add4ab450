"""The lists of nodes that a lossy pass leaves alone."""

import onnx
import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.values import name_of
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.records.errors import UsageError


def kept_nodes(editor: Editor, keep: tuple[str, ...], option: str) -> set[ir.Node]:
    """Returns the nodes that the list names by operator, by name, or by the name of an original node."""
    labels = {node: {node.op_type, name_of(node), *origins_of(node)} for node in editor.nodes()}
    known = {label for each in labels.values() for label in each}
    names = {name if name in known or name in editor.earlier_node_names else name.strip() for name in keep} - {""}
    for name in sorted(names - known):
        if name in editor.earlier_node_names:
            note = f"'{name}' is on the list to keep, but an earlier pass has removed it."
            if note not in editor.notes:
                editor.notes.append(note)
        elif not onnx.defs.has(name):
            raise UsageError(f"{option} names '{name}', which is neither a node nor an operator.")
    return {node for node, own in labels.items() if own & names}
