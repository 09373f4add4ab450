"""Tells whose fault it is when a node fails: the model's, that of a missing feature, or ours.

Nothing is checked in advance, because that would slow every run, and ONNX rejects many nodes that run well enough.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import onnx

from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.maps import MapValue
from onnxscope.engine.ops.program import Call, Program, Value, map_tensors
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.ops.standard_bodies import has_reference, node_proto, run_reference, schema_of, type_proto
from onnxscope.engine.records.errors import (
    BUG_ADVICE,
    MEMORY_ADVICE,
    DeviceError,
    InternalError,
    RunError,
    UnsupportedError,
)
from onnxscope.engine.text.wording import format_tensor

# NumPy raises these for shapes, axes and values that do not fit, but a bug can raise them too.
_DATA_ERRORS = (ArithmeticError, LookupError, ValueError)
_UNFORESEEN = (*_DATA_ERRORS, AssertionError, AttributeError, NameError, RuntimeError, TypeError)
# ONNX's inference reads the values only of inputs that hold sizes, axes or scales.
_MAX_ELEMENTS_FOR_INFERENCE = 64


@contextmanager
def node_error_context(call: Call, arguments: Sequence[Any]) -> Iterator[None]:
    """Turns a failure inside an operator or a kernel into a typed error that names the node and its inputs."""
    try:
        yield
    except InvalidNodeError as error:
        raise _model_error(call, arguments, str(error)) from error
    except (ImportError, NotImplementedError) as error:
        raise UnsupportedError(f"{call.describe()} cannot run on {describe_values(arguments)}: {error}.") from error
    except MemoryError as error:
        message = f"{call.describe()} ran out of memory on {describe_values(arguments)}. {MEMORY_ADVICE}"
        raise DeviceError(message) from error
    except _UNFORESEEN as error:
        fault = _fault_of_node(call, [map_tensors(argument, _as_array) for argument in arguments], error)
        if fault is not None:
            raise _model_error(call, arguments, fault) from error
        place = f"{call.describe()} on {describe_values(arguments)}"
        raise InternalError(f"Internal error in {place}, {type(error).__name__}: {error}. {BUG_ADVICE}") from error


def describe_values(values: Sequence[Any]) -> str:
    """The types and shapes of a node's inputs or results."""

    def describe(value: Any) -> str:
        if isinstance(value, MapValue):
            return f"map of {describe(value.values)}"
        return f"sequence of {len(value)}" if isinstance(value, list) else format_tensor(value.dtype, value.shape)

    return ", ".join(describe(value) for value in values if value is not None) or "no inputs"


def _model_error(call: Call, arguments: Sequence[Any], fault: str) -> RunError:
    return RunError(
        f"{call.describe()} cannot run on {describe_values(arguments)}: {fault.strip().rstrip('.')}. "
        "Check the shapes and values of the model's inputs."
    )


def _as_array(tensor: Any) -> Value:
    """A GPU tensor's values are known only if it is constant. Zeros stand in for the others."""
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor)
    if tensor.constant is not None:
        return tensor.constant
    return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)


def _fault_of_node(call: Call, arguments: Sequence[Value], error: Exception) -> str | None:
    """What is wrong with the node or its inputs, or None if they are valid and so the error is our bug."""
    schema = schema_of(call)
    if schema is None:
        fault = _signature_fault(call, arguments)
    elif call.bodies:
        fault = _missing_input(schema, arguments) or _signature_fault(call, arguments)
    else:
        fault = _missing_input(schema, arguments) or _schema_fault(schema, call, arguments)
    if fault is None and isinstance(error, _DATA_ERRORS) and not _runs_on_reference(call, arguments):
        # ONNX's inference lets many wrong shapes through, so only a second implementation can clear the node.
        return str(error)
    return fault


def _missing_input(schema: onnx.defs.OpSchema, arguments: Sequence[Value]) -> str | None:
    """Finds a gap among variadic inputs, or an empty optional given for a tensor. ONNX's own check allows both."""
    for index, argument in enumerate(arguments):
        if argument is not None or not schema.inputs:
            continue
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        may_be_left_out = formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional
        takes_optionals = any(name.startswith("optional") for name in formal.types)
        if not may_be_left_out and not takes_optionals:
            return f"its input '{formal.name}' is missing"
    return None


def _schema_fault(schema: onnx.defs.OpSchema, call: Call, arguments: Sequence[Value]) -> str | None:
    """What ONNX's schema check and its type and shape inference hold against the node."""
    given = {name: value for name, value in zip(call.inputs, arguments, strict=False) if name}
    types = {name: type_proto(value) for name, value in given.items()}
    values = {
        name: onnx.numpy_helper.from_array(value, name)
        for name, value in given.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size <= _MAX_ELEMENTS_FOR_INFERENCE
    }
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in call.opsets.items()]
    try:
        onnx.shape_inference.infer_node_outputs(schema, node_proto(call, schema), types, values, opset_imports=opsets)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, *_UNFORESEEN) as error:
        return "ONNX's checker says: " + " ".join(str(error).split())[:400]
    return None


def _signature_fault(call: Call, arguments: Sequence[Value]) -> str | None:
    """How the node departs from its function's signature, which is the schema where ONNX cannot check one."""
    entry = OPERATORS.find(call)
    if entry is None:
        return None
    keywords = dict(call.attributes)
    if "context" in entry.parameters:
        keywords["context"] = None
    try:
        bound = inspect.signature(entry.function).bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)

    for name, value in bound.arguments.items():
        parameter = entry.parameters[name]
        if name in call.attributes:
            if not _has_type(value, parameter.annotation):
                return f"its attribute '{name}' has the wrong type"
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            if value is None and parameter.default is parameter.empty:
                return f"its input '{name}' is missing"
            if isinstance(value, list) and call.op != "SequenceMap":
                return f"its input '{name}' is a sequence, not a tensor"
    return None


def _has_type(attribute: object, annotation: Any) -> bool:
    if annotation is Program or isinstance(attribute, Program):
        return annotation is Program and isinstance(attribute, Program)
    try:
        msgspec.convert(attribute, annotation)
    except msgspec.ValidationError:
        return False
    return True


def _runs_on_reference(call: Call, arguments: Sequence[Value]) -> bool:
    if not has_reference(call):
        return False
    try:
        run_reference(call, arguments)
    except (ImportError, InvalidNodeError, MemoryError, NotImplementedError):
        return False
    return True
