"""Models of one node, built with onnx.helper, and held against ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper

from onnxscope.engine.graph.shapes import infer_shapes
from support.models import assert_same, on_numpy, on_onnxruntime, to_ir

ML = "ai.onnx.ml"


def strings(*items):
    return np.array(items, object)


def int32(*values):
    return np.array(values, np.int32)


def packed(*shape):
    """Random bytes, which stand for packed quantized weights."""
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def tensor(values, dtype):
    return onnx.numpy_helper.from_array(np.array(values, dtype))


def input_like(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model_of(nodes, inputs, outputs, opsets):
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def one_node(op, inputs, *, outputs=1, domain="", opset=1, **attributes):
    """The model, and its inputs by name. An input or an attribute that is None is left out."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    feeds = {name: array for name, array in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op, names, results, name="node", domain=domain, **attributes)
    declared = [input_like(name, array) for name, array in feeds.items()]
    untyped = [onnx.ValueInfoProto(name=name) for name in results]
    return model_of([node], declared, untyped, {"": 17, domain: opset}), feeds


def check_node(op, inputs, *, tolerance=None, **options):
    """Asserts that the engine gives ONNX Runtime's results, and returns them."""
    model, feeds = one_node(op, inputs, **options)
    expected = on_onnxruntime(model, feeds)
    actual = on_numpy(model, feeds)
    assert_same(actual, expected, tolerance)
    # Rewrites rely on what inference claims.
    facts = infer_shapes(to_ir(model))
    for output, result in zip(model.graph.output, actual, strict=True):
        fact = facts[output.name]
        assert fact.dtype is None or fact.dtype == result.dtype
        if fact.shape is not None:
            assert len(fact.shape) == result.ndim, fact.shape
            assert all(dim in (None, size) for dim, size in zip(fact.shape, result.shape, strict=True)), fact.shape
    return actual
