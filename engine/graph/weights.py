"""Turns a model's stored tensors into read-only arrays, mapping each external data file once."""

import mmap
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph import file_system
from onnxscope.engine.graph.data_files import stamp
from onnxscope.engine.graph.sparse import sparse_weight
from onnxscope.engine.graph.staging import protect
from onnxscope.engine.graph.values import Array, VarintWeight, all_graphs, all_nodes, root_graphs, to_array
from onnxscope.engine.graph.wire import EmbeddedWeights, Tokens
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.graph import DataFile

# Windows lets no program write over a mapped file. So there, this much of a model's external data is read into memory,
# and the model can be exported again while it is open.
MAX_COPIED_BYTES = 2**30


class WeightReader:
    """Reads one model's weights. Without the model's path, external data cannot be found."""

    def __init__(self, model_path: Path | None, known: Iterable[ir.TensorProtocol] = ()) -> None:
        self._model_path = model_path
        self._files: dict[Path, mmap.mmap | bytes] = {}
        self.data_files: list[DataFile] = []
        # What was taken out of the message before onnx-ir read it.
        self.embedded = EmbeddedWeights(known)
        self.sparse: Tokens[onnx.SparseTensorProto] = Tokens()

    @property
    def external_bytes(self) -> int:
        return sum(map(len, self._files.values()))

    def read_all(self, model: ir.Model) -> None:
        """Replaces each stored tensor in the model with a checked and read-only one."""
        replace_tensors(model, self._read)

    def _read(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        try:
            if tensor.dtype == ir.DataType.STRING:
                to_array(tensor)
                return tensor
            token = tensor.raw.raw_data if isinstance(tensor, ir.serde.TensorProtoTensor) else b""
            if token in self.sparse.items:
                return self._read_sparse(self.sparse.items[token], tensor.name)
            data = self._map(tensor) if isinstance(tensor, ir.ExternalTensor) else self.embedded.items.get(token)
            if data is None:
                array = tensor.numpy()
            elif data.size != tensor.nbytes:
                raise ValueError(f"it has {data.size:,} bytes, and its shape needs {tensor.nbytes:,}")
            elif tensor.dtype.bitwidth < 8:
                # Unpacking takes memory, which only viewing the model should not.
                shape = tuple(tensor.shape.numpy())
                unpack = partial(_unpacked, data, tensor.dtype, shape)
                return ir.LazyTensor(unpack, tensor.dtype, ir.Shape(shape), cache=True, name=tensor.name)
            else:
                array = data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
        except (ValueError, TypeError, AssertionError, IndexError, ir.serde.SerdeError) as error:
            raise ModelError(f"the weight '{tensor.name}' is damaged: {error}") from error
        array.setflags(write=False)
        if isinstance(tensor, ir.serde.TensorProtoTensor) and _has_short_varints(tensor):
            return VarintWeight(array, tensor.raw.ByteSize(), tensor.name, tensor.doc_string)
        return ir.Tensor(array, tensor.dtype, name=tensor.name, doc_string=tensor.doc_string)

    def _read_sparse(self, sparse: onnx.SparseTensorProto, name: str | None) -> ir.TensorProtocol:
        values = self._read(ir.serde.deserialize_tensor(sparse.values))
        indices = self._read(ir.serde.deserialize_tensor(sparse.indices))
        return sparse_weight(to_array(values), to_array(indices), sparse.dims, name)

    def _map(self, tensor: ir.ExternalTensor) -> Array:
        """The bytes of an external tensor, as a view of its mapped file."""
        path = self._locate(tensor)
        if path not in self._files:
            self.data_files.append(stamp(path))
            room = MAX_COPIED_BYTES - self.external_bytes if file_system.IS_WINDOWS else 0
            self._files[path] = _map_file(path, str(tensor.location), room)
        data = self._files[path]
        offset = tensor.offset or 0
        stored = len(data) - offset if tensor.length is None else min(tensor.length, len(data) - offset)
        if offset < 0 or stored < tensor.nbytes:
            raise ModelError(
                f"the external data '{tensor.location}' is too short for the weight '{tensor.name}', "
                f"which needs {tensor.nbytes:,} bytes from byte {offset:,}. Copy or download it again."
            )
        return np.frombuffer(data, np.uint8, tensor.nbytes, offset)

    def _locate(self, tensor: ir.ExternalTensor) -> Path:
        """The path of an external tensor's file, which must lie in the model's folder."""
        if self._model_path is None:
            raise ModelError(f"the weight '{tensor.name}' is external. Open the model from its file.")
        # The Hugging Face cache links both the model and its data into one folder of blobs.
        folders = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
        for folder in folders:
            # A model that was written on Windows may have backslashes.
            path = Path(os.path.realpath(folder / str(tensor.location).replace("\\", "/")))
            if not any(path.is_relative_to(allowed) for allowed in folders):
                raise ModelError(f"the external data '{tensor.location}' points out of the model's folder.")
            if os.path.isfile(path):
                return path
        raise ModelError(f"the external data '{tensor.location}' is missing. Put it beside the model.")


def replace_tensors(model: ir.Model, replacement: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Replaces the tensor of each initializer and attribute, in subgraphs and functions too."""
    for root in root_graphs(model):
        for graph in all_graphs(root):
            for weight in graph.initializers.values():
                if weight.const_value is not None:
                    weight.const_value = replacement(weight.const_value)
        for node in all_nodes(root):
            for name, attribute in list(node.attributes.data.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, replacement(attribute.value), attribute.doc_string)


def _has_short_varints(tensor: ir.serde.TensorProtoTensor) -> bool:
    """Whether the file lists the tensor's integers one by one, in less room than their raw bytes would take."""
    is_listed = bool(tensor.raw.int32_data or tensor.raw.int64_data or tensor.raw.uint64_data)
    is_wide_integer = tensor.dtype.is_integer() and tensor.dtype.bitwidth > 8
    return is_listed and is_wide_integer and tensor.raw.ByteSize() < tensor.nbytes


def _map_file(path: Path, location: str, max_copied: int) -> mmap.mmap | bytes:
    """Maps a data file, or a copy if it has at most `max_copied` bytes, and protects it from being overwritten.

    `location` is the model's name for it.
    """
    try:
        with file_system.open_shared(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size == 0:
                return b""
            if size <= max_copied:
                mapped = mmap.mmap(-1, size)
                file.readinto(mapped)
            else:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ModelError(f"cannot read the external data '{location}': {error.strerror}.") from error
    if mapped[:23] == b"version https://git-lfs":
        raise ModelError(f"the external data '{location}' is a Git LFS pointer. Run `git lfs pull`.")
    protect(path, mapped)
    return mapped


def _unpacked(raw: Array, dtype: ir.DataType, shape: tuple[int, ...]) -> ir.TensorProtocol:
    """A tensor of under 8 bits, with a byte for each element."""
    array = onnx.numpy_helper.to_array(onnx.TensorProto(data_type=dtype, dims=shape, raw_data=raw.tobytes()))
    array.setflags(write=False)
    return ir.Tensor(array, dtype)
