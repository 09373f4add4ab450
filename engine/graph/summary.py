"""What a model file holds, in numbers."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import count_nodes
from onnxscope.engine.graph.load import LoadedModel
from onnxscope.engine.graph.values import (
    Array,
    declared_dtype,
    declared_shape,
    name_of,
    stored_bytes,
    stored_tensor,
    values_of,
)
from onnxscope.engine.records.graph import ModelInfo, OutputSummary, TensorInfo


def weights_of(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        for value in values_of(graph):
            if (tensor := stored_tensor(value)) is not None:
                yield tensor


def declared(value: ir.Value) -> TensorInfo:
    return TensorInfo(name_of(value), declared_dtype(value), declared_shape(value))


def metadata_of(item: ir.Model | ir.Graph | ir.Node) -> dict[str, str]:
    return {**({"description": item.doc_string} if item.doc_string else {}), **item.metadata_props}


def summarize(loaded: LoadedModel) -> ModelInfo:
    model = loaded.model
    operators = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.all_nodes())
    weights = list(weights_of(model))
    facts = {"graph": model.graph.name, "domain": model.domain, "version": model.model_version}
    given = {name: str(fact) for name, fact in facts.items() if fact}
    return ModelInfo(
        path=str(loaded.path),
        sha256=loaded.sha256,
        size_bytes=loaded.size_bytes,
        producer=f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        inputs=tuple(map(declared, model.graph.inputs)),
        outputs=tuple(map(declared, model.graph.outputs)),
        operators=dict(operators.most_common()),
        nodes=count_nodes(model),
        parameters=sum(weight.size for weight in weights),
        parameter_bytes=sum(map(stored_bytes, weights)),
        warnings=loaded.warnings,
        metadata=given | metadata_of(model.graph) | metadata_of(model),
    )


def summarize_output(name: str, array: Array) -> OutputSummary:
    if array.dtype.kind in "OUc":
        return OutputSummary(name, "string" if array.dtype.kind != "c" else array.dtype.name, array.shape)
    finite = array[np.isfinite(array)].astype(np.float64)
    low, high, mean = (float(each(finite)) if finite.size else None for each in (np.min, np.max, np.mean))
    return OutputSummary(name, array.dtype.name, array.shape, low, high, mean, array.size - finite.size)
