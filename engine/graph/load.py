"""From a file or a ModelProto to a sorted, named, checked graph."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.identity import assign_identities
from onnxscope.engine.graph.values import name_of, subgraphs_of, values_of
from onnxscope.engine.graph.weights import WeightReader, densify
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.text import counted

OLDEST_OPSET = 7

_OTHER_FILES = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the model. Run `git lfs pull`.",
    b"PK\x03\x04": "this is a zip archive, such as a PyTorch checkpoint. Export the model to ONNX first.",
    b"\x80\x02": "this is a pickle, such as a PyTorch checkpoint. Export the model to ONNX first.",
}

# onnx-ir logs the faults that the checks below report as errors.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


@dataclass(frozen=True)
class LoadedModel:
    model: ir.Model
    path: Path
    sha256: str
    size_bytes: int
    warnings: tuple[str, ...]


def load(path: Path) -> LoadedModel:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}.") from error
    reader = WeightReader(path.absolute())
    try:
        model, warnings = from_proto(_parse(data), reader)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    return LoadedModel(model, path, hashlib.sha256(data).hexdigest(), len(data) + reader.external_bytes, warnings)


def from_proto(proto: onnx.ModelProto, reader: WeightReader) -> tuple[ir.Model, tuple[str, ...]]:
    """The model in memory, and what had to be assumed about it. Changes `proto`."""
    warnings: list[str] = []
    try:
        densify(proto.graph)
        model = ir.serde.deserialize_model(_with_known_opset(proto, warnings))
    except (ir.serde.SerdeError, ValueError, TypeError, IndexError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"the model is invalid: {str(cause)[:300]}") from error
    _restore_missing_names(proto.graph, model.graph)
    reader.read_all(model)
    _drop_weights_from_inputs(model, warnings)
    assign_identities(model)
    _check_defined(model.graph, set())
    try:
        model.graph.sort()
        for function in model.functions.values():
            function.sort()
    except ValueError as error:
        raise ModelError("the graph has a cycle, so no order can run its nodes.") from error
    return model, tuple(warnings)


def _parse(data: bytes) -> onnx.ModelProto:
    if not data:
        raise ModelError("the file is empty.")
    for start, message in _OTHER_FILES.items():
        if data.startswith(start):
            raise ModelError(message)
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModelError("this is not an ONNX model, or the file is cut short.") from error
    if not proto.graph.output:
        raise ModelError("this is not an ONNX model: it has no graph with outputs.")
    return proto


def _with_known_opset(proto: onnx.ModelProto, warnings: list[str]) -> onnx.ModelProto:
    if not proto.opset_import:
        if proto.ir_version >= 3:
            raise ModelError("the model names no opset; the file may be cut short.")
        proto.opset_import.add(version=1)
    for entry in proto.opset_import:
        if entry.domain == "ai.onnx":
            entry.domain = ""
    opset = next((entry.version for entry in proto.opset_import if entry.domain == ""), OLDEST_OPSET)
    if opset > (newest := onnx.defs.onnx_opset_version()):
        warnings.append(f"Opset {opset} is newer than this release knows; operators are read as in opset {newest}.")
    if opset >= OLDEST_OPSET:
        return proto
    try:
        # The converter silently drops local functions.
        converted = onnx.version_converter.convert_version(onnx.inliner.inline_local_functions(proto), OLDEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        warnings.append(f"Opset {opset} could not be converted to {OLDEST_OPSET}, so some nodes may not run.")
        return proto
    warnings.append(f"Converted from opset {opset} to {OLDEST_OPSET}, the oldest that the engine runs.")
    return converted


def _restore_missing_names(proto: onnx.GraphProto, graph: ir.Graph) -> None:
    """onnx-ir invents names that may clash with the model's own; `assign_identities` does not."""
    for stored, node in zip(proto.node, graph, strict=True):
        node.name = stored.name
        for attribute in stored.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _restore_missing_names(attribute.g, node.attributes[attribute.name].as_graph())


def _drop_weights_from_inputs(model: ir.Model, warnings: list[str]) -> None:
    inputs = [value for value in model.graph.inputs if value.const_value is None]
    if (weights := len(model.graph.inputs) - len(inputs)) and model.ir_version >= 4:
        warnings.append(f"{counted(weights, 'weight')} also listed as input: treated as constant.")
    model.graph.inputs.clear()
    model.graph.inputs.extend(inputs)
    # IR version 3 demands that every weight be an input.
    model.ir_version = max(model.ir_version, 4)


def _check_defined(graph: ir.Graph, outer: set[ir.Value]) -> None:
    defined = outer | set(values_of(graph))
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in defined:
                raise ModelError(f"node '{node.name}' ({node.op_type}) reads '{value.name}', which nothing produces.")
        for subgraph in subgraphs_of(node):
            _check_defined(subgraph, defined)
    for value in graph.outputs:
        if value not in defined:
            raise ModelError(f"nothing produces the output '{name_of(value)}'.")
