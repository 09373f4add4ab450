"""Summarizes a model file, and a run's outputs, as records."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import count_nodes
from onnxscope.engine.graph.load import LoadedModel
from onnxscope.engine.graph.value_types import DeclaredValue, type_from_ir
from onnxscope.engine.graph.values import (
    Array,
    all_graphs,
    all_nodes,
    declared_shape,
    default_of,
    name_of,
    root_graphs,
    stored_bytes,
    stored_tensor,
    values_of,
)
from onnxscope.engine.records.graph import ModelInfo, OutputSummary


class _Packing(NamedTuple):
    """Which of an operator's inputs hold several weights in each byte, and which only help to decode them."""

    weight_inputs: tuple[int, ...]
    scale_inputs: tuple[int, ...]


_PACKINGS = {
    "MatMulNBits": _Packing((1,), (2, 3, 4)),
    "MatMulBnb4": _Packing((1,), (2,)),
    "GatherBlockQuantized": _Packing((0,), (2, 3)),
    "QMoE": _Packing((2, 5, 8), (3, 6, 9, 11, 12, 13)),
}


def weights_of(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """The tensors of all initializers and Constant nodes, in subgraphs and functions too, and inputs' defaults."""
    return (tensor for _, tensor in _stored_values(model))


def _stored_values(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    graphs = [graph for root in root_graphs(model) for graph in all_graphs(root)]
    for graph in graphs:
        for value in values_of(graph):
            if (tensor := stored_tensor(value)) is not None:
                yield value, tensor
            elif value.is_graph_input() and (default := default_of(value)) is not None:
                yield value, default


def _parameters_in(weight: ir.Value, tensor: ir.TensorProtocol) -> int:
    """A weight's elements. A packed weight counts as the numbers that it stands for, without its scales."""
    for node, index in weight.uses():
        packing = _PACKINGS.get(node.op_type) if node.domain == "com.microsoft" else None
        if packing is None:
            continue
        if index in packing.scale_inputs:
            return 0
        if index not in packing.weight_inputs or tensor.dtype != ir.DataType.UINT8:
            continue
        if node.op_type == "GatherBlockQuantized":
            return tensor.size * 8 // max(node.attributes.get_int("bits", 4), 1)
        if node.op_type == "QMoE":
            own_bits = node.attributes.get_int(f"fc{packing.weight_inputs.index(index) + 1}_expert_weight_bits", 0)
            return tensor.size * 8 // max(own_bits or node.attributes.get_int("expert_weight_bits", 4), 1)
        # A matmul's last block may be padded.
        return node.attributes.get_int("K", 0) * node.attributes.get_int("N", 0) or tensor.size
    return tensor.size


def declared(value: ir.Value) -> DeclaredValue:
    """What the model's annotations say of a value."""
    return DeclaredValue(name_of(value), type_from_ir(value.type), declared_shape(value))


def metadata_of(item: ir.Model | ir.Graph | ir.Node) -> dict[str, str]:
    """The item's metadata properties, with its doc string as "description"."""
    description = {"description": item.doc_string} if item.doc_string else {}
    return description | item.metadata_props


def summarize(loaded: LoadedModel) -> ModelInfo:
    """Counts a model's nodes and weights, and lists its interface and metadata."""
    model = loaded.model
    operators = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in all_nodes(model.graph))
    weights = list(_stored_values(model))
    header = {"graph": model.graph.name, "domain": model.domain, "version": model.model_version}
    given = {name: str(entry) for name, entry in header.items() if entry}
    return ModelInfo(
        path=str(loaded.path),
        sha256=loaded.sha256,
        size_bytes=loaded.size_bytes,
        producer=f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        inputs=tuple(declared(value).to_record() for value in model.graph.inputs),
        outputs=tuple(declared(value).to_record() for value in model.graph.outputs),
        operators=dict(operators.most_common()),
        nodes=count_nodes(model),
        parameters=sum(_parameters_in(value, tensor) for value, tensor in weights),
        parameter_bytes=sum(stored_bytes(tensor) for _, tensor in weights),
        warnings=loaded.warnings,
        metadata=given | metadata_of(model.graph) | metadata_of(model),
        data_files=loaded.data_files,
    )


def summarize_output(name: str, array: Array) -> OutputSummary:
    """An output's type and shape, with the range and the mean of its finite values if they are real numbers."""
    if array.dtype.kind in "OU":
        return OutputSummary(name, "string", array.shape)
    if array.dtype.kind == "c":
        return OutputSummary(name, array.dtype.name, array.shape)
    finite = array[np.isfinite(array)].astype(np.float64)
    if not finite.size:
        return OutputSummary(name, array.dtype.name, array.shape, non_finite=array.size)
    return OutputSummary(
        name,
        array.dtype.name,
        array.shape,
        minimum=float(finite.min()),
        maximum=float(finite.max()),
        mean=float(finite.mean()),
        non_finite=array.size - finite.size,
    )
