"""ONNX Runtime's schemas of its own operators, and models of one such node."""

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnxscope.engine.graph.shapes import infer_shapes
from support.models import assert_same, on_gpu, on_numpy, on_onnxruntime, to_ir
from support.nodes import one_node

SCHEMAS = {schema.name: schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft"}


def default_attributes(op):
    """The attributes for which the operator's schema has a default, at that default."""
    protos = (onnx.AttributeProto.FromString(each._default_value) for each in SCHEMAS[op].attributes.values())
    return {proto.name: proto for proto in protos if proto.type}


def with_explicit_defaults(model):
    """A copy in which each com.microsoft node has every attribute that has a default."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        if node.domain == "com.microsoft":
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(each for name, each in default_attributes(node.op_type).items() if name not in given)
    return model


def node_model(op, inputs, weights=(), outputs=1, **attributes):
    """A model of one com.microsoft node, and its feeds. The operands at the positions `weights` are constants."""
    model, feeds = one_node(op, inputs, outputs=outputs, domain="com.microsoft", **attributes)
    for name in (f"x{index}" for index in weights):
        if name in feeds:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
            model.graph.input.remove(next(each for each in model.graph.input if each.name == name))
    return model, feeds


def check_everywhere(device, model, feeds, expected=None, tolerance=None):
    """Holds NumPy, the GPU and the inferred shapes against ONNX Runtime's results."""
    if expected is None:
        expected = on_onnxruntime(model, feeds)
    assert_same(on_numpy(with_explicit_defaults(model), feeds), expected, tolerance)
    assert_same(on_gpu(model, feeds, device), expected, tolerance)
    facts = infer_shapes(to_ir(model))
    for output, result in zip(model.graph.output, expected, strict=True):
        fact = facts[output.name]
        assert fact.dtype in (None, result.dtype)
        if fact.shape is not None:
            assert all(dim in (None, size) for dim, size in zip(fact.shape, result.shape, strict=True))
    assert facts["y0"].shape == expected[0].shape
