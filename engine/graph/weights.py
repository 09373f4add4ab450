"""Turns a model's stored tensors into read-only arrays, mapping each external data file once."""

import mmap
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.errors import ModelError


class WeightReader:
    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._files: dict[Path, mmap.mmap | bytes] = {}

    @property
    def external_bytes(self) -> int:
        return sum(map(len, self._files.values()))

    def read_all(self, model: ir.Model) -> None:
        for root in (model.graph, *(function.graph for function in model.functions.values())):
            for graph in (root, *root.subgraphs()):
                for weight in graph.initializers.values():
                    if weight.const_value is not None:
                        weight.const_value = self._read(weight.const_value)
            for node in root.all_nodes():
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        node.attributes[name] = ir.AttrTensor(name, self._read(attribute.as_tensor()))

    def _read(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING:
            return tensor
        try:
            array = self._map(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor.numpy()
        except (ValueError, TypeError, AssertionError) as error:
            raise ModelError(f"the weight '{tensor.name}' is damaged: {error}") from error
        array.setflags(write=False)
        return ir.Tensor(array, tensor.dtype, name=tensor.name, doc_string=tensor.doc_string)

    def _map(self, tensor: ir.ExternalTensor) -> Array:
        path = self._locate(tensor)
        if path not in self._files:
            try:
                with path.open("rb") as file:
                    empty = path.stat().st_size == 0
                    self._files[path] = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError as error:
                raise ModelError(f"cannot read the external data '{tensor.location}': {error.strerror}") from error
        data, offset, shape = self._files[path], tensor.offset or 0, tensor.shape.numpy()
        stored = len(data) - offset if tensor.length is None else min(tensor.length, len(data) - offset)
        if offset < 0 or stored < tensor.nbytes:
            raise ModelError(
                f"the external data '{tensor.location}' is too short for the weight '{tensor.name}', "
                f"which needs {tensor.nbytes:,} bytes from byte {offset:,}. Copy or download it again."
            )
        raw = np.frombuffer(data, np.uint8, tensor.nbytes, offset)
        if tensor.dtype.bitwidth < 8:
            packed = onnx.TensorProto(data_type=tensor.dtype, dims=shape, raw_data=raw.tobytes())
            return onnx.numpy_helper.to_array(packed)
        return raw.view(tensor.dtype.numpy()).reshape(shape)

    def _locate(self, tensor: ir.ExternalTensor) -> Path:
        if self._model_path is None:
            raise ModelError(f"the weight '{tensor.name}' is external. Open the model from its file.")
        # The Hugging Face cache links both the model and its data into one folder of blobs.
        folders = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
        for folder in folders:
            path = (folder / tensor.location).resolve()
            if not any(path.is_relative_to(allowed) for allowed in folders):
                raise ModelError(f"the external data '{tensor.location}' points out of the model's folder.")
            if path.is_file():
                return path
        raise ModelError(f"the external data '{tensor.location}' is missing. Put it beside the model.")


def densify(graph: onnx.GraphProto) -> None:
    """Replace sparse weights, which onnx-ir does not read, with dense ones."""
    graph.initializer.extend(map(_dense, graph.sparse_initializer))
    del graph.sparse_initializer[:]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                densify(attribute.g)
            elif attribute.name == "sparse_value" and node.op_type == "Constant":
                attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
