"""Small models and folders of samples for the tests of quantization."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

from support.models import ints, make_model, noise, save_model


def cnn(opset=17):
    """A stem, a residual block and a classifier, with an input for it."""
    body = """
        stem = Conv<pads=[1,1,1,1]>(x, w0, b0)  r0 = Relu(stem)  pool = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r0)
        first = Conv<pads=[1,1,1,1], group=2>(pool, w1, b1)  r1 = Relu(first)
        middle = Conv(r1, w2, b2)  r2 = Relu(middle)
        last = Conv(r2, w3)  sum = Add(last, pool)  r3 = Relu(sum)
        mean = GlobalAveragePool(r3)  flat = Flatten(mean)  y = Gemm<transB=1>(flat, w4, b4)
    """
    weights = {
        "w0": noise(16, 3, 3, 3) / 5,
        "w1": noise(16, 8, 3, 3) / 8,
        "w2": noise(16, 16, 1, 1) / 4,
        "w3": noise(16, 16, 1, 1, seed=1) / 4,
        "w4": noise(10, 16) / 4,
        "b4": noise(10),
        **{f"b{number}": noise(16, seed=number) / 4 for number in range(3)},
    }
    inputs = {"x": noise(1, 3, 12, 12)}
    return make_model(body, inputs, weights, opset=opset), inputs


def mlp(width=64, fragile=None):
    """Four matmuls with biases. The one numbered `fragile` has a huge weight in each column that meets only zeros."""
    lines = []
    weights = {"mask": np.float32([0, *[1] * (width - 1)])}
    source = "x"
    for number in range(4):
        result = "y" if number == 3 else f"a{number}"
        lines.append(
            f"in{number} = Mul({source}, mask)  layer{number} = MatMul(in{number}, w{number}) "
            f"biased{number} = Add(layer{number}, b{number})  {result} = Tanh(biased{number})"
        )
        weights[f"w{number}"] = noise(width, width, seed=number) / np.float32(width**0.5)
        weights[f"b{number}"] = noise(width, seed=number) / 10
        source = result
    if fragile is not None:
        weights[f"w{fragile}"][0] = 20
    inputs = {"x": noise(1, 8, width)}
    return make_model(" ".join(lines), inputs, weights), inputs


def tied(width=48):
    """An embedding whose table is also the output layer's weight."""
    body = "table = Transpose(w)  embedded = Gather(table, x)  hidden = Tanh(embedded)  y = MatMul(hidden, w)"
    inputs = {"x": ints(3, 0, 99, 41)}
    return make_model(body, inputs, {"w": noise(width, 100)}), inputs


def write_samples(folder, inputs, count=32, offset=0.0):
    folder.mkdir()
    for number in range(count):
        arrays = {name: noise(*x.shape, seed=100 + number) + np.float32(offset) for name, x in inputs.items()}
        np.savez(folder / f"{number:02}.npz", **arrays)
    return folder


def with_samples(folder, made, **options):
    """Saves a model, and writes samples for it. Returns both paths."""
    model, inputs = made
    return save_model(folder, model), write_samples(folder / "samples", inputs, **options)


def run_file(path, inputs, optimized=True):
    """The first output on a bare session of ONNX Runtime, and a count of the operators that it runs."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    settings.optimized_model_filepath = str(path.with_name("as_it_runs.onnx"))
    levels = onnxruntime.GraphOptimizationLevel
    settings.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if optimized else levels.ORT_DISABLE_ALL
    result = onnxruntime.InferenceSession(path, settings).run(None, inputs)[0]
    return result, Counter(node.op_type for node in onnx.load(settings.optimized_model_filepath).graph.node)


def relative_error(got, want):
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))
