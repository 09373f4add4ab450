"""Checks attribution and sensitivity: python benchmarks/shipping.py FOLDER... | --against OLD_FOLDER NEW_FOLDER

With folders, each holding model.onnx and inputs.npz, it prints how much of ONNX Runtime's kernel time lands on nodes.
With --against, it ranks the new model's nodes, then disturbs one weight of the old, and then plants an overflow in it.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.records.profile import INSERTED
from onnxscope.engine.text.accuracy import describe_diagnosis, describe_remedy


def opened(model: Path, folder: Path) -> Document:
    document = Document(model)
    document.set_inputs(InputOptions(sources=(str(folder / "inputs.npz"),)))
    return document


def attribution(folder: Path) -> None:
    kernels = opened(folder / "model.onnx", folder).profile(RunOptions(backend="onnxruntime"), runs=5).kernels
    total = sum(kernel.time_ms for kernel in kernels)
    inserted = sum(kernel.time_ms for kernel in kernels if kernel.variant == INSERTED)
    placed = sum(kernel.time_ms for kernel in kernels if kernel.nodes)
    print(f"{folder.name}: {placed / (total - inserted):.1%} on nodes; inserted kernels take {inserted / total:.1%}")


def rank(title: str, new: Document, old: Document | None, seconds: float = 60) -> None:
    start = time.perf_counter()
    found = new.diagnose(old, seconds=seconds)
    first = found.culprits[0]
    print(f"{title}: {time.perf_counter() - start:.0f} s, first {first.node} ({first.cause}, {first.gain:.0%})")
    print(f"  {describe_diagnosis(found)} {describe_remedy(found)}")


def plant(folder: Path, scratch: Path) -> None:
    model = onnx.load(folder / "model.onnx")
    weights = {each.name: each for each in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type in ("MatMul", "Conv") and node.input[1] in weights]
    target = layers[len(layers) // 2]
    right = onnx.numpy_helper.to_array(weights[target.input[1]])

    def with_weight(array: np.ndarray) -> Document:
        weights[target.input[1]].CopyFrom(onnx.numpy_helper.from_array(array, target.input[1]))
        onnx.save(model, scratch / "planted.onnx")
        return opened(scratch / "planted.onnx", folder)

    print(f"The planted fault is in {target.name}")
    noise = np.random.default_rng(0).standard_normal(right.shape, np.float32)
    rank("Disturbed", with_weight(right + 0.2 * right.std() * noise), opened(folder / "model.onnx", folder))
    # The same function, but for a detour through values that float16 cannot hold.
    result = target.output[0]
    target.output[0] = "scaled"
    scale = np.float32(6e4 / max(np.abs(right).max(), 1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(scale, "scale"))
    model.graph.node.insert(
        list(model.graph.node).index(target) + 1, onnx.helper.make_node("Div", ["scaled", "scale"], [result])
    )
    document = with_weight(right * scale)
    document.apply("to-float16")
    rank("Overflow", document, None, seconds=20)


if __name__ == "__main__":
    if sys.argv[1] == "--against":
        old, new = map(Path, sys.argv[2:])
        rank(new.name, opened(new / "model.onnx", old), opened(old / "model.onnx", old))
        with tempfile.TemporaryDirectory() as scratch:
            plant(old, Path(scratch))
    else:
        for each in sys.argv[1:]:
            attribution(Path(each))
