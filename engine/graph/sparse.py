"""Keeps sparse weights sparse, from the file that is read through the passes to the file that is written.

onnx-ir has no sparse tensors. So in a message that it reads or writes, a dense tensor with a token stands for each.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.protos import graphs_in, nodes_in
from onnxscope.engine.graph.values import Array, SparseWeight, stored_bytes, stored_tensor, values_of
from onnxscope.engine.graph.wire import Tokens
from onnxscope.engine.limits import MEMORY

# Below this size a new weight is not worth storing sparse, and may be a shape that tools must be able to read.
_MIN_SPARSE_BYTES = 2**12


def sparse_weight(values: Array, indices: Array, shape: Sequence[int], name: str | None) -> SparseWeight:
    """Builds the weight. `indices` are flat positions, or a row of coordinates for each value."""
    MEMORY.check(math.prod(shape) * values.itemsize, f"The sparse weight '{name}' needs")
    if values.dtype.kind == "O" or values.ndim != 1 or indices.shape[:1] != values.shape or indices.min(initial=0) < 0:
        raise ValueError("it needs one index of at least 0 for each number")
    dense = np.zeros(tuple(shape), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    dense.setflags(write=False)
    return SparseWeight(dense, values, indices, name)


def take_sparse_weights(proto: onnx.ModelProto, taken: Tokens[onnx.SparseTensorProto]) -> None:
    """Replaces each sparse tensor in the message with a dense one that holds a token."""

    def stand_in(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        own = onnx.SparseTensorProto()
        own.CopyFrom(sparse)
        values = own.values
        return onnx.TensorProto(name=values.name, data_type=values.data_type, dims=own.dims, raw_data=taken.add(own))

    for graph in graphs_in(proto):
        graph.initializer.extend(map(stand_in, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    for attribute in _constant_attributes(proto, "sparse_value"):
        attribute.CopyFrom(onnx.helper.make_attribute("value", stand_in(attribute.sparse_tensor)))


def restore_sparse_weights(proto: onnx.ModelProto, weights: Mapping[bytes, SparseWeight]) -> None:
    """Replaces each dense tensor that holds one of these tokens with its sparse tensor."""

    def restored(stand_in: onnx.TensorProto) -> onnx.SparseTensorProto:
        weight = weights[stand_in.raw_data]
        values = onnx.numpy_helper.from_array(weight.values, stand_in.name)
        return onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(weight.indices), stand_in.dims)

    for graph in graphs_in(proto):
        stand_ins = [each for each in graph.initializer if each.raw_data in weights]
        graph.sparse_initializer.extend(map(restored, stand_ins))
        # onnx-ir annotates each weight as a dense tensor, which ONNX's checker would hold against a sparse one.
        names = {each.name for each in stand_ins}
        for entries in (graph.initializer, graph.value_info):
            for at in reversed(range(len(entries))):
                if entries[at].name in names:
                    del entries[at]
    for attribute in _constant_attributes(proto, "value"):
        if attribute.t.raw_data in weights:
            attribute.CopyFrom(onnx.helper.make_attribute("sparse_value", restored(attribute.t)))


def keep_sparse(before: ir.Model, after: ir.Model) -> None:
    """Stores as sparse the weights that a pass made of sparse ones, by transposing, scaling or casting them.

    They are the new weights that have no more nonzero values than the sparse weights had in all.
    """
    old = [value for graph in before.graphs() for value in values_of(graph)]
    tensors = [tensor for tensor in map(stored_tensor, old) if tensor is not None]
    sparse = [tensor for tensor in tensors if isinstance(tensor, SparseWeight)]
    if not sparse:
        return
    max_values = sum(tensor.values.size for tensor in sparse)
    known = set(map(id, tensors))
    for graph in after.graphs():
        for weight in graph.initializers.values():
            tensor = weight.const_value
            if tensor is None or id(tensor) in known or not tensor.dtype.is_floating_point():
                continue
            array = tensor.numpy()
            if array.nbytes >= _MIN_SPARSE_BYTES and np.count_nonzero(array) <= max_values:
                indices = np.flatnonzero(array).astype(np.int64)
                smaller = sparse_weight(array.flat[indices], indices, array.shape, weight.name)
                if stored_bytes(smaller) < stored_bytes(tensor):
                    weight.const_value = smaller


def _constant_attributes(proto: onnx.ModelProto, name: str) -> Iterator[onnx.AttributeProto]:
    for node in nodes_in(proto):
        if node.op_type == "Constant":
            yield from (each for each in node.attribute if each.name == name and not each.ref_attr_name)
