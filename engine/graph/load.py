"""Loads a file or a ModelProto as a sorted, named and checked graph."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxscope.engine.graph.files import reading, sha256_of
from onnxscope.engine.graph.forms import read_proto
from onnxscope.engine.graph.identity import assign_identities
from onnxscope.engine.graph.map_types import hide_maps
from onnxscope.engine.graph.old_opsets import OLDEST_OPSET, upgraded
from onnxscope.engine.graph.ordering import put_in_order
from onnxscope.engine.graph.sparse import take_sparse_weights
from onnxscope.engine.graph.validate import validate
from onnxscope.engine.graph.values import has_placeholder_size, name_of, root_graphs, set_default
from onnxscope.engine.graph.weights import WeightReader
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.graph import DataFile
from onnxscope.engine.text.wording import counted, listed

# onnx-ir logs the faults that the checks below report as errors.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


@dataclass(frozen=True)
class LoadedModel:
    """A model in memory, with what is known of its file."""

    model: ir.Model
    path: Path
    sha256: str
    size_bytes: int
    warnings: tuple[str, ...]
    data_files: tuple[DataFile, ...]


def load(path: Path, keep_initializer_inputs: bool = False, known: Iterable[ir.TensorProtocol] = ()) -> LoadedModel:
    """Reads a model from its file. Any fault in it is a ModelError that names the file.

    A weight that is also listed as an input becomes a constant, or with `keep_initializer_inputs` that input's default.
    A weight that equals one of the `known` tensors takes no memory of its own.
    """
    reader = WeightReader(path.absolute(), known)
    with reading(path, ModelError) as file:
        try:
            model, warnings = from_proto(read_proto(file, path, reader.embedded), reader, keep_initializer_inputs)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        sha256 = sha256_of(file)
        size = file.tell() + reader.external_bytes
    return LoadedModel(model, path, sha256, size, warnings, tuple(reader.data_files))


def from_proto(
    proto: onnx.ModelProto, reader: WeightReader, keep_initializer_inputs: bool = False
) -> tuple[ir.Model, tuple[str, ...]]:
    """The model in memory, and what had to be assumed about it. Changes `proto`."""
    warnings: list[str] = []
    validate(proto)
    try:
        take_sparse_weights(proto, reader.sparse)
        proto = _with_known_opset(proto, warnings)
        hide_maps(proto)
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError, TypeError, LookupError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"the model is invalid: {str(cause)[:300]}") from error
    _restore_missing_names(proto.graph, model.graph)
    reader.read_all(model)
    if keep_initializer_inputs:
        _turn_weights_into_defaults(model.graph)
    else:
        _drop_weights_from_inputs(model, warnings)
    # IR version 3 demands that every weight be an input.
    model.ir_version = max(model.ir_version, 4)
    if shared := assign_identities(model):
        warnings.append(f"Nodes share a name, so all but the first get a suffix: {listed(shared, 3)}.")
    if odd := [name_of(value) for value in model.graph.inputs if has_placeholder_size(value)]:
        warnings.append(f"Sizes such as -1 or ? are taken as dynamic, in: {listed(odd, 3)}.")
    for root in root_graphs(model):
        if put_in_order(root):
            warnings.append("The nodes were not in running order, and have been sorted.")
    return model, tuple(dict.fromkeys(warnings))


def _with_known_opset(proto: onnx.ModelProto, warnings: list[str]) -> onnx.ModelProto:
    """The model at an opset that the engine runs, converted if it is too old."""
    if not proto.opset_import:
        if proto.ir_version >= 3:
            raise ModelError("the model names no opset; the file may be cut short.")
        proto.opset_import.add(version=1)
    for entry in proto.opset_import:
        if entry.domain == "ai.onnx":
            entry.domain = ""
    opset = next((entry.version for entry in proto.opset_import if entry.domain == ""), OLDEST_OPSET)
    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        warnings.append(f"Opset {opset} is newer than this release knows; operators are read as in opset {newest}.")
    if opset >= OLDEST_OPSET:
        return proto
    try:
        converted = upgraded(proto, opset)
    except (UnsupportedError, RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        warnings.append(f"Opset {opset} could not be converted to {OLDEST_OPSET}, so some nodes may not run: {error}.")
        return proto
    warnings.append(f"Converted from opset {opset} to {OLDEST_OPSET}, the oldest that the engine runs.")
    return converted


def _restore_missing_names(proto: onnx.GraphProto, graph: ir.Graph) -> None:
    """Gives the nodes their stored names again, even empty ones.

    onnx-ir invents names that may clash with the model's own; `assign_identities` does not.
    """
    for stored, node in zip(proto.node, graph, strict=True):
        node.name = stored.name
        for attribute in stored.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _restore_missing_names(attribute.g, node.attributes[attribute.name].as_graph())


def _drop_weights_from_inputs(model: ir.Model, warnings: list[str]) -> None:
    inputs = [value for value in model.graph.inputs if value.const_value is None]
    weights = len(model.graph.inputs) - len(inputs)
    if weights and model.ir_version >= 4:
        warnings.append(f"{counted(weights, 'weight')} also listed as input: treated as constant.")
    model.graph.inputs.clear()
    model.graph.inputs.extend(inputs)


def _turn_weights_into_defaults(graph: ir.Graph) -> None:
    """Makes plain inputs of those that are weights too, so that no pass can take them for constants."""
    for value in graph.inputs:
        if (default := value.const_value) is not None:
            del graph.initializers[name_of(value)]
            value.const_value = None
            value.type = value.type or ir.TensorType(default.dtype)
            set_default(value, default)
