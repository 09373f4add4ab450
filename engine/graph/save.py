"""Writes models and arrays."""

import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.data_files import data_of, new_data_name, remove_replaced_data
from onnxscope.engine.graph.forms import form_for
from onnxscope.engine.graph.map_types import restore_maps
from onnxscope.engine.graph.protos import graphs_in
from onnxscope.engine.graph.sparse import restore_sparse_weights
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.graph.values import Array, SparseWeight, VarintWeight, default_of, set_default, stored_bytes
from onnxscope.engine.graph.weights import replace_tensors
from onnxscope.engine.graph.wire import Tokens, write_weight, write_with_weights

# Protobuf stops at 2 GiB; the rest is room for the graph.
EMBEDDED_WEIGHT_LIMIT = 1800 * 2**20
# How many times larger a weight is in the text forms.
_TEXT_GROWTH = 6
# Smaller weights stay in the message, where shape inference can read them.
_MAX_EMBEDDED_BYTES = 1024
# Of a weight in a data file, so that it can be computed on where it is mapped.
_ALIGNMENT = 64
_EXTERNAL = "onnxscope.external_data"

_log = logging.getLogger("onnxscope")


class _StandIn(ir.LazyTensor):
    """A tensor with another's name, type and shape, which is serialized with a token in the place of its bytes."""

    def __init__(self, tensor: ir.TensorProtocol, token: bytes) -> None:
        shape = ir.Shape(tensor.shape.numpy())
        super().__init__(lambda: tensor, tensor.dtype, shape, name=tensor.name, doc_string=tensor.doc_string)
        self._token = token

    def tobytes(self) -> bytes:
        return self._token


def choose_storage(model: ir.Model, *, external: bool) -> None:
    """Sets whether `save` writes the weights as external data even if they would fit into the file."""
    model.graph.meta[_EXTERNAL] = external


def save(model: ir.Model, staged: StagedFile) -> None:
    """Writes the model in the form that the target's name implies, with external data if it needs or asks for it."""
    form = form_for(staged.target)
    limit = EMBEDDED_WEIGHT_LIMIT if form == "protobuf" else EMBEDDED_WEIGHT_LIMIT // _TEXT_GROWTH
    model = _with_defaults_as_initializers(model)
    sparse: Tokens[SparseWeight] = Tokens()
    large: Tokens[ir.TensorProtocol] = Tokens()
    data_path = None
    if model.graph.meta.get(_EXTERNAL) or sum(map(stored_bytes, weights_of(model))) > limit:
        data_path = staged.path.with_name(new_data_name(staged.target))

    def stand_in(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, SparseWeight):
            # ONNX's textual syntax cannot write a sparse tensor.
            return tensor if form == "onnxtxt" else _StandIn(tensor, sparse.add(tensor))
        if tensor.dtype == ir.DataType.STRING or tensor.nbytes <= _MAX_EMBEDDED_BYTES:
            return tensor
        if data_path is not None:
            return _appended(tensor, data_path)
        if isinstance(tensor, VarintWeight):
            return _as_varints(tensor)
        return _StandIn(tensor, large.add(tensor)) if form == "protobuf" else tensor

    replace_tensors(model, stand_in)
    proto = ir.serde.serialize_model(model)
    restore_maps(proto)
    if sparse.items:
        restore_sparse_weights(proto, sparse.items)
    _drop_weight_annotations(proto)
    if form == "protobuf":
        with staged.path.open("wb") as file:
            write_with_weights(proto, large.items, file)
    else:
        onnx.save(proto, staged.path, format=form)


def commit_model(staged: StagedFile, *, keep_old_data: bool = False) -> Path | None:
    """Moves a saved model into place, and removes the data of the model that it replaces. Returns its data file."""
    old_data = set() if keep_old_data else data_of(staged.target)
    new_data = [staged.target.with_name(file.name) for file in staged.companions]
    staged.commit()
    remove_replaced_data(staged.target, old_data)
    return new_data[0] if new_data else None


def _with_defaults_as_initializers(model: ir.Model) -> ir.Model:
    """A copy in which each input's default value is an initializer of that name, as ONNX stores it."""
    model = model.clone()
    for value in model.graph.inputs:
        if (default := default_of(value)) is not None:
            value.const_value = default
            set_default(value, None)
            model.graph.register_initializer(value)
    return model


def _drop_weight_annotations(proto: onnx.ModelProto) -> None:
    """Removes the value_info that onnx-ir writes for each weight, where it only repeats the weight's type and shape."""
    for graph in graphs_in(proto):
        weights = {tensor.name for tensor in graph.initializer}
        kept = [each for each in graph.value_info if each.name not in weights or each.doc_string or each.metadata_props]
        del graph.value_info[:]
        graph.value_info.extend(kept)


def _as_varints(tensor: VarintWeight) -> ir.TensorProtocol:
    array = tensor.numpy()
    proto = onnx.helper.make_tensor(tensor.name or "", tensor.dtype, array.shape, array)
    if tensor.doc_string:
        proto.doc_string = tensor.doc_string
    return ir.serde.TensorProtoTensor(proto)


def _appended(tensor: ir.TensorProtocol, data_path: Path) -> ir.TensorProtocol:
    """Adds the tensor to the data file, and returns the reference to it."""
    with data_path.open("ab") as file:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        offset = file.tell()
        write_weight(tensor, file)
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor(data_path.name, offset, tensor.nbytes, tensor.dtype, shape=shape, name=tensor.name or "")


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes arrays as an .npz file.

    NumPy's own writer would take names such as "file" for its arguments, and would pickle strings.
    """
    with StagedFile(path) as staged:
        with zipfile.ZipFile(staged.path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _storable(name, array), allow_pickle=False)
        staged.commit()


def _storable(name: str, array: Array) -> Array:
    """The array in a type that NumPy's files can hold without pickling."""
    if array.dtype.kind == "O":
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    wider = np.dtype(np.float32 if ir.DataType.from_numpy(array.dtype).is_floating_point() else np.int8)
    _log.warning("NumPy's files have no %s, so '%s' is saved as %s, which holds it exactly.", array.dtype, name, wider)
    return array.astype(wider)


def save_array(path: Path, name: str, array: Array) -> None:
    """Writes one array as an .npy file."""
    with StagedFile(path) as staged:
        with staged.path.open("wb") as file:
            np.lib.format.write_array(file, _storable(name, array), allow_pickle=False)
        staged.commit()
