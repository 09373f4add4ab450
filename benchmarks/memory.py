"""Peak memory: python benchmarks/memory.py [--mib 1024] [--model FOLDER --shape NAME=1x3x720x1280]

It builds models of that size, and reports the peak resident memory of `optimize`'s largest process over the model's
size. With a folder that holds model.onnx, it reports the peaks of `run` and `verify` instead. It needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 2**20
MAX_TIMES_THE_MODEL = 3.5
WIDTH = 1024
LAYER_MIB = WIDTH * WIDTH * 4 // MIB
COMMAND = Path(sys.executable).with_name("onnxscope")
# ru_maxrss counts bytes on macOS, and KiB elsewhere.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def build(path: Path, layers: int, rewritten: bool, external: bool) -> None:
    """Saves a stack of 1×1 convolutions. With `rewritten`, passes fold a norm and a scale into every weight."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    generator = np.random.default_rng(0)
    signature = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH, 2, 2])] for name in "xy"]
    graph = helper.make_graph([], "stack", *signature)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def weight(array: np.ndarray) -> str:
        name = f"w{len(model.graph.initializer)}"
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name

    def add(op: str, *inputs: str) -> str:
        name = f"v{len(model.graph.node)}"
        model.graph.node.append(helper.make_node(op, inputs, [name]))
        return name

    value = "x"
    for _ in range(layers):
        kernel = generator.standard_normal((WIDTH, WIDTH, 1, 1), np.float32) / (2 * WIDTH**0.5)
        value = add("Conv", value, weight(kernel))
        if rewritten:
            value = add("BatchNormalization", value, *(weight(generator.uniform(0.9, 1.1, WIDTH)) for _ in range(4)))
            value = add("Mul", value, weight(generator.uniform(0.9, 1.1, (WIDTH, 1, 1))))
        value = add("Identity", add("Tanh", value))
    model.graph.node[-1].output[0] = "y"
    onnx.save(model, path, save_as_external_data=external, location="weights")


def peak_bytes(*arguments: object) -> int:
    """Runs a command, and returns the peak resident memory of the largest of its processes."""
    process = subprocess.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"onnxscope {arguments[0]} exited with status {process.returncode}.")
    return usage.ru_maxrss * RSS_UNIT


def optimize_ratio(mib: int, rewritten: bool, external: bool) -> float:
    """Prints one model's row, and returns its peak over its size."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, because a child's peak starts from its parent's.
        arguments = (folder / "model.onnx", max(mib // LAYER_MIB, 1), rewritten, external)
        builder = multiprocessing.Process(target=build, args=arguments)
        builder.start()
        builder.join()
        size = sum(file.stat().st_size for file in folder.iterdir())
        peak = peak_bytes("optimize", folder / "model.onnx", "-o", folder / "out.onnx")
    storage = "external" if external else "embedded"
    changed = "all, twice" if rewritten else "none"
    print(f"| {storage} | {changed} | {size / MIB:,.0f} | {peak / MIB:,.0f} | {peak / size:.2f} |", flush=True)
    return peak / size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the built models")
    parser.add_argument("--model", type=Path, help="a folder that holds model.onnx")
    parser.add_argument("--shape", action="append", default=[], help="an input's shape for that model")
    parser.add_argument("--backend", default="numpy", help="the backend for that model")
    options = parser.parse_args()
    if options.model:
        shapes = [f"--shape={shape}" for shape in options.shape]
        print("| Command | Peak, MiB |\n| --- | ---: |")
        for command in ("run", "verify"):
            peak = peak_bytes(command, options.model / "model.onnx", "--backend", options.backend, *shapes)
            print(f"| {command} | {peak / MIB:,.0f} |", flush=True)
        return 0
    print("| Weights | Rewritten | Model, MiB | Peak, MiB | Peak / model |\n| --- | --- | ---: | ---: | ---: |")
    ratios = [
        optimize_ratio(options.mib, rewritten, external) for rewritten in (False, True) for external in (False, True)
    ]
    if max(ratios) > MAX_TIMES_THE_MODEL:
        print(f"The target is at most {MAX_TIMES_THE_MODEL} times the model.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
