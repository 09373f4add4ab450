"""Finds the longest context that a graph can take, for a model that comes without its settings."""

import onnx_ir as ir

from onnxscope.engine.graph.values import stored_tensor
from onnxscope.engine.inputs.generated import rows_picked

# For each operator with a rotary embedding, the place of its cosines, which have a row for each position.
# The sines come next.
ROTARY_TABLES = {"GroupQueryAttention": 7, "RotaryEmbedding": 2, "SparseAttention": 9}


def positions_in_tables(model: ir.Model) -> int | None:
    """The number of positions that the model's rotary or learned position tables cover. None if it has none."""
    rows: list[int] = []
    for node in model.graph:
        place = ROTARY_TABLES.get(node.op_type) if node.domain == "com.microsoft" else None
        table = node.inputs[place] if place is not None and place < len(node.inputs) else None
        if table is not None and (tensor := stored_tensor(table)) is not None:
            rows += tensor.shape.numpy()[:1]
    for value in model.graph.inputs:
        if value.name == "position_ids":
            rows += rows_picked(value, {})
    return min(rows, default=None)
