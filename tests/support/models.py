"""Small models from ONNX's text format, and three ways to run them."""

import json

import numpy as np
import onnx
import onnxruntime

from onnxscope.engine.backends.onnxruntime.library import OPTIMIZATION_LEVELS
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.graph.load import from_proto
from onnxscope.engine.graph.weights import WeightReader
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.interpreter import Interpreter

onnxruntime.set_default_logger_severity(4)


def noise(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def make_model(body, inputs, weights=None, outputs="y", opset=17, shapes=None, functions=""):
    """A model from a graph's body. `shapes` overrides the inputs' declared shapes, as for named dimensions."""
    opsets = f'"" : {opset}, "com.microsoft" : 1, "custom" : 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{opsets}]> g () => ({outputs}) {{ {body} }} {functions}"
    )
    for name, array in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, (shapes or {}).get(name, array.shape)))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in (weights or {}).items())
    for index, node in enumerate(model.graph.node):
        node.name = node.name or node.output[0] or f"node{index}"
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    del model.graph.value_info[:]
    return model


def node_text(op, inputs, outputs="y", **attributes):
    listed = ", ".join(f"{name}={json.dumps(value)}" for name, value in attributes.items() if value is not None)
    if listed:
        return f"{outputs} = {op}<{listed}>({inputs})"
    return f"{outputs} = {op}({inputs})"


def save_model(folder, model, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def to_ir(model):
    return from_proto(onnx.ModelProto.FromString(model.SerializeToString()), WeightReader(None))[0]


def to_program(model):
    return flatten(to_ir(model))


def on_numpy(model, inputs):
    return Interpreter().run(to_program(model), list(inputs.values()))


def on_gpu(model, inputs, device, fallback=False):
    return WgpuSession(to_program(model), device, fallback).run(list(inputs.values()))


def on_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, inputs)


def assert_same(actual, expected, tolerance=None):
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        if isinstance(want, list):
            assert_same(got, want, tolerance)
            continue
        assert got.shape == want.shape
        assert got.dtype == want.dtype
        if want.dtype.kind == "f":
            allowed = tolerance or (1e-2 if want.dtype == np.float16 else 1e-4)
            np.testing.assert_allclose(got, want, rtol=allowed, atol=allowed)
        else:
            np.testing.assert_array_equal(got, want)


def named_like_modules(model):
    """Renames the nodes, so that one whose result is `a__b__c` is called `a/b/c`."""
    for node in model.graph.node:
        node.name = node.name.replace("__", "/")
    return model


def stack_of_blocks(count):
    """Blocks of 6 nodes that all read one mask. Shape and Abs compute sizes."""
    block = """
        net__block#__mix__MatMul = MatMul(IN, w#) net__block#__mix__Add = Add(net__block#__mix__MatMul, mask)
        net__block#__Shape = Shape(IN) net__block#__Abs = Abs(net__block#__Shape)
        net__block#__Reshape = Reshape(net__block#__mix__Add, net__block#__Abs)
        net__block#__Tanh = Tanh(net__block#__Reshape)
    """
    reads = ["x", *(f"net__block{at}__Tanh" for at in range(count))]
    body = "".join(block.replace("IN", reads[at]).replace("#", str(at)) for at in range(count))
    weights = {f"w{at}": noise(8, 8, seed=at) for at in range(count)}
    inputs = {"x": noise(4, 8), "mask": noise(8)}
    return named_like_modules(make_model(f"{body} y = Neg({reads[-1]})", inputs, weights))


def with_bodies():
    """An If whose branch calls a function."""
    body = """
        r = Relu(x)
        y = If(c) <then_branch = a () => (float[3] t) { t = custom.Twice(r) },
                   else_branch = b () => (float[3] e) { e = Cos(r) }>
    """
    function = '<domain: "custom", opset_import: ["" : 17]> Twice (p) => (q) { h = Exp(p) q = Add(h, h) }'
    return make_model(body, {"x": noise(3), "c": np.array(True)}, functions=function)


def profile_with_onnxruntime(path, inputs, level="all"):
    """The file that ONNX Runtime's own profiler writes of three runs."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(path.with_name("ort"))
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, OPTIMIZATION_LEVELS[level])
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    for _ in range(3):
        session.run(None, inputs)
    return type(path)(session.end_profiling())
