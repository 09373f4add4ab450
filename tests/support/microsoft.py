"""ONNX Runtime's schemas of its own operators."""

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

SCHEMAS = {schema.name: schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft"}


def default_attributes(op):
    """The attributes for which the operator's schema has a default, at that default."""
    protos = (onnx.AttributeProto.FromString(each._default_value) for each in SCHEMAS[op].attributes.values())
    return {proto.name: proto for proto in protos if proto.type}


def with_defaults_spelled_out(model):
    """A copy in which each com.microsoft node has every attribute that has a default."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        if node.domain == "com.microsoft":
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(each for name, each in default_attributes(node.op_type).items() if name not in given)
    return model
