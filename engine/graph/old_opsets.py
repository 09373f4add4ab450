"""Rewrites a model of an opset before 7 as opset 7, with the meaning that its own opset gave each node.

ONNX's converter is no help here. It knows few of the old operators, and keeps PRelu's slopes as they are.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from onnxscope.engine.graph.identity import NameScope
from onnxscope.engine.graph.protos import graphs_in
from onnxscope.engine.records.errors import UnsupportedError

OLDEST_OPSET = 7

_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
# Hints for Caffe2, and switches for what opset 7 always does.
_OBSOLETE_ATTRIBUTES = ("broadcast", "consumed_inputs", "is_test", "output_sequence")

_Sizes = tuple[int | None, ...]


@dataclass(frozen=True)
class _Alignment:
    """A node whose second operand lines up with the first from `axis` on, where opset 7 lines up their last axes."""

    graph: onnx.GraphProto
    node: onnx.NodeProto
    operand: str
    axis: int


def upgraded(original: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy of the model in opset 7. Raises UnsupportedError, with a clause, if a node has no form there."""
    model = onnx.inliner.inline_local_functions(original)
    for entry in model.opset_import:
        if not entry.domain:
            entry.version = OLDEST_OPSET
    # IR version 3 demands that every weight be an input, and has inference overlook the others.
    model.ir_version = max(model.ir_version, 4)
    graphs = list(graphs_in(model))
    names = NameScope(name for graph in graphs for name in _value_names(graph))
    nodes = [(graph, node) for graph in graphs for node in graph.node if not node.domain]

    alignments = []
    for graph, node in nodes:
        axis = _aligned_axis(node)
        if axis is not None:
            alignments.append(_Alignment(graph, node, node.input[1], axis))
            # The result has the first operand's shape, and this way inference finds that.
            node.input[1] = node.input[0]
        _upgrade_attributes(graph, node, opset, names)

    shapes = _inferred_shapes(model)
    for _, node in nodes:
        # With one value per channel, a BatchNormalization is a spatial one whatever it says.
        if node.op_type == "BatchNormalization" and any(len(shapes.get(name, ())) == 1 for name in node.input[1:]):
            _take(node, "spatial")
    for alignment in alignments:
        _align(alignment, shapes, names)
    return model


def _aligned_axis(node: onnx.NodeProto) -> int | None:
    """Takes from the node the axis at which its second operand starts, if it has one."""
    if len(node.input) != 2:
        return None
    if node.op_type == "PRelu":
        return 1
    axis = _take(node, "axis") if node.op_type in _BROADCASTING else None
    return None if axis is None else axis.i


def _upgrade_attributes(graph: onnx.GraphProto, node: onnx.NodeProto, opset: int, names: NameScope) -> None:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if given.get("is_test") == 0:
        raise _no_form(node, "is in training mode")
    for name in _OBSOLETE_ATTRIBUTES:
        _take(node, name)

    match node.op_type:
        case "BatchNormalization" if given.get("is_test"):
            del node.output[1:]  # In opset 7 they would select training.
        case "Cast" if isinstance(given.get("to"), bytes):
            _set(node, "to", onnx.TensorProto.DataType.Value(given["to"].decode()))
        case "Concat" if "axis" not in given:
            _set(node, "axis", 1)
        case "GlobalLpPool" | "LpPool" if isinstance(given.get("p"), float):
            if not given["p"].is_integer():
                raise _no_form(node, "has a fractional p")
            _set(node, "p", int(given["p"]))
        case "Pad" if "paddings" in given:
            _take(node, "paddings")
            _set(node, "pads", given["paddings"])
        case "Reshape" if "shape" in given:
            _take(node, "shape")
            node.input.append(names.fresh("shape"))
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(given["shape"], np.int64), node.input[-1]))
        case "Selu" if opset < 6:
            _set(node, "alpha", given.get("alpha", 1.6732))
            _set(node, "gamma", given.get("gamma", 1.0507))
        case "Split" if len(node.input) > 1:
            raise _no_form(node, "takes its sizes as an input")
        case "Tile" if opset < 6:
            raise _no_form(node, "takes its axis as an input")
        case "Upsample" if "scales" not in given:
            _take(node, "height_scale")
            _take(node, "width_scale")
            _set(node, "scales", [1.0, 1.0, given["height_scale"], given["width_scale"]])
            if given.get("mode") == b"bilinear":
                _set(node, "mode", "linear")


def _align(alignment: _Alignment, shapes: Mapping[str, _Sizes], names: NameScope) -> None:
    """Gives the second operand trailing axes of size 1, so that it broadcasts as it did."""
    node = alignment.node
    node.input[1] = alignment.operand
    first = shapes.get(node.input[0])
    second = shapes.get(alignment.operand)
    if second is not None:
        is_single = all(size == 1 for size in second)
        # Slopes that are not a vector have been shaped for broadcasting already.
        if is_single or (node.op_type == "PRelu" and len(second) > 1):
            return
    if first is None or second is None:
        raise _no_form(node, "broadcasts along an axis, and the ranks of its inputs are unknown")
    axis = alignment.axis + len(first) if alignment.axis < 0 else alignment.axis
    new_axes = list(range(len(second), len(first) - axis))
    if not new_axes:
        return
    node.input[1] = names.fresh(f"{alignment.operand}_aligned")
    unsqueeze = helper.make_node("Unsqueeze", [alignment.operand], [node.input[1]], axes=new_axes)
    alignment.graph.node.insert(list(alignment.graph.node).index(node), unsqueeze)


def _inferred_shapes(model: onnx.ModelProto) -> dict[str, _Sizes]:
    """The shapes of the values whose rank is known."""
    shapes: dict[str, _Sizes] = {}
    for graph in graphs_in(onnx.shape_inference.infer_shapes(model)):
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.type.tensor_type.HasField("shape"):
                shapes[value.name] = tuple(dim.dim_value or None for dim in value.type.tensor_type.shape.dim)
        shapes.update((weight.name, tuple(weight.dims)) for weight in graph.initializer)
    return shapes


def _value_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.input)
    yield from (weight.name for weight in graph.initializer)
    yield from (name for node in graph.node for name in node.output)


def _take(node: onnx.NodeProto, name: str) -> onnx.AttributeProto | None:
    """Removes the attribute and returns it, if the node has it."""
    for index, attribute in enumerate(node.attribute):
        if attribute.name == name:
            taken: onnx.AttributeProto = node.attribute.pop(index)
            return taken
    return None


def _set(node: onnx.NodeProto, name: str, value: object) -> None:
    _take(node, name)
    node.attribute.append(helper.make_attribute(name, value))


def _no_form(node: onnx.NodeProto, why: str) -> UnsupportedError:
    return UnsupportedError(f"one of its {node.op_type} nodes {why}")
