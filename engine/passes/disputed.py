"""Keeps rewrites away from the nodes that ONNX Runtime and the standard read differently."""

import onnx_ir as ir

from onnxscope.engine.graph.values import attribute_values, constant_of, is_op
from onnxscope.engine.ops.disputes import DISPUTES, KnownNode, dispute_of
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline


def require_undisputed(editor: Editor, node: ir.Node) -> None:
    """Declines to rewrite a node whose result depends on the runtime."""
    if not any(is_op(node, *dispute.operators) for dispute in DISPUTES):
        return
    shapes = [editor.shape(value) for value in node.inputs]
    constants = [constant_of(value) for value in node.inputs]
    dispute = dispute_of(node.op_type, KnownNode(attribute_values(node), shapes, constants))
    if dispute is not None:
        raise Decline(f"ONNX Runtime and the standard disagree on {dispute.case}")
