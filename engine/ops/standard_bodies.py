"""Operators that the engine has no function for: ONNX's own function bodies, and onnx.reference."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.old_opsets import OLDEST_OPSET
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.flatten import flatten_function
from onnxscope.engine.ops.maps import MapValue
from onnxscope.engine.ops.program import Call, Program, Value


@cache
def _schema(op: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, version, domain)
    except onnx.defs.SchemaError:
        return None


def schema_of(call: Call) -> onnx.defs.OpSchema | None:
    """ONNX's schema for the call's operator and opset, if it has one."""
    return _schema(call.op, call.version, call.domain)


def _usable_schema(call: Call) -> onnx.defs.OpSchema | None:
    """The call's schema, if ONNX's own code can be trusted to run the call."""
    if not call.domain and call.version < OLDEST_OPSET:
        return None  # onnx.reference would ignore their attributes, such as the axis of a broadcast.
    schema = schema_of(call)
    if schema is None or call.bodies or not call.attributes.keys() <= schema.attributes.keys():
        return None
    return schema


def has_function_body(call: Call) -> bool:
    schema: Any = _usable_schema(call)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def function_body(call: Call, operands: Sequence[Any]) -> Program | None:
    """The call decomposed into simpler operators, as the standard defines it for the operands' types and shapes."""
    if not has_function_body(call):
        return None
    schema: Any = _usable_schema(call)
    node_and_types: tuple[object, ...]
    if schema.has_function:
        versions = schema.function_opset_versions
        node_and_types = ()
        get_body = schema.get_function_with_opset_version
    else:
        versions = schema.context_dependent_function_opset_versions
        node_and_types = (
            node_proto(call, schema).SerializeToString(),
            [type_proto(each).SerializeToString() for each in operands],
        )
        get_body = schema.get_context_dependent_function_with_opset_version
    version = max((each for each in versions if each <= call.version), default=min(versions))
    proto = onnx.FunctionProto.FromString(get_body(version, *node_and_types))
    if not proto.node:
        return None
    del proto.output[len(call.outputs) :]  # The body lacks the nodes for outputs that the call leaves out.
    del proto.attribute[:]
    proto.attribute_proto.extend(each.default_value for each in schema.attributes.values() if each.default_value.type)
    try:
        return flatten_function(ir.serde.deserialize_function(proto), call)
    except ir.serde.SerdeError:  # A few of the standard's bodies define a value twice.
        return None


def is_newest_version(call: Call) -> bool:
    schema = schema_of(call)
    return schema is not None and schema.since_version == onnx.defs.get_schema(call.op, call.domain).since_version


def has_reference(call: Call) -> bool:
    """Whether onnx.reference can run the call."""
    return _usable_schema(call) is not None and _reference_exists(call.op, call.version, call.domain)


@cache
def _reference_exists(op: str, version: int, domain: str) -> bool:
    # Importing onnx.reference takes long, and most models never need it.
    from onnx.reference import ops
    from onnx.reference.ops import aionnx_preview, aionnx_preview_training, aionnxml

    packages: dict[str, Any] = {
        "": ops,
        "ai.onnx.ml": aionnxml,
        "ai.onnx.preview": aionnx_preview,
        "ai.onnx.preview.training": aionnx_preview_training,
    }
    try:
        packages[domain].load_op(domain, op, version)
    except (KeyError, NotImplementedError, RuntimeError, ValueError, TypeError):
        return False
    return True


def run_reference(call: Call, arguments: Sequence[Value]) -> list[Value]:
    """The call's results from onnx.reference, which has no typed error for a node that it refuses."""
    from onnx.reference import ReferenceEvaluator

    schema: Any = _usable_schema(call)
    feeds = {name: value for name, value in zip(call.inputs, arguments, strict=False) if name}
    try:
        evaluator = ReferenceEvaluator(node_proto(call, schema), opsets=dict(call.opsets))
        results = evaluator.run(list(call.outputs), feeds)
    except (ImportError, MemoryError, NotImplementedError):
        raise
    except Exception as error:
        raise InvalidNodeError(str(error)) from error
    return [_with_object_strings(result) for result in results]


def _with_object_strings(value: Value) -> Value:
    is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    return value.astype(object) if is_text else value


def node_proto(call: Call, schema: Any) -> onnx.NodeProto:
    """The call as a node, with the defaults of its own opset. onnx.reference would take the newest one's."""
    node = onnx.helper.make_node(call.op, call.inputs, call.outputs, domain=call.domain)
    for name, declared in schema.attributes.items():
        if name not in call.attributes and declared.default_value.type:
            node.attribute.append(declared.default_value)
    for name, value in call.attributes.items():
        content = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        attribute_type = schema.attributes[name].type.value if name in schema.attributes else None
        node.attribute.append(onnx.helper.make_attribute(name, content, attr_type=attribute_type))
    return node


def type_proto(value: Any) -> onnx.TypeProto:
    """The type of a tensor, of a sequence, of a map, or of an input that is left out."""
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, MapValue):
        key = onnx.helper.np_dtype_to_tensor_dtype(value.keys.dtype)
        one_map = onnx.helper.make_map_type_proto(key, type_proto(np.empty((), value.values.dtype)))
        return onnx.helper.make_sequence_type_proto(one_map) if value.is_sequence else one_map
    if isinstance(value, list):
        # A sequence's tensors may differ in shape, and an empty one does not tell their type.
        dtype = value[0].dtype if value else np.dtype(np.float32)
        item = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), None)
        return onnx.helper.make_sequence_type_proto(item)
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
