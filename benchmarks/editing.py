"""Peak memory of an edit: python benchmarks/editing.py [--mib 2560]

It builds a model with that much external data, renames its output with --no-verify, and reports the peak resident
memory of the command's largest process, in which mapped pages count. It needs Linux or macOS, and twice the size in
free disk space.
"""

import argparse
import filecmp
import multiprocessing
import sys
import tempfile
from pathlib import Path

from memory import MIB, peak_bytes

MAX_PEAK_BYTES = 500 * 10**6
WIDTH = 8192
LAYER_BYTES = WIDTH * WIDTH * 4


def build(path: Path, layers: int) -> None:
    """Saves a stack of matrix multiplications, and writes each weight straight to the data file."""
    import numpy as np
    import onnx
    from onnx import helper

    names = ["x", *(f"v{number}" for number in range(1, layers)), "y"]
    signature = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])] for name in "xy"]
    graph = helper.make_graph([], "stack", *signature)
    values = np.random.default_rng(0).random((WIDTH, WIDTH), np.float32) / WIDTH
    with path.with_name("weights").open("wb") as file:
        for number in range(layers):
            weight = graph.initializer.add(name=f"w{number}", data_type=onnx.TensorProto.FLOAT, dims=values.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": LAYER_BYTES}.items():
                weight.external_data.add(key=key, value=str(value))
            values[0, 0] = number
            values.tofile(file)
            graph.node.append(helper.make_node("MatMul", [names[number], weight.name], [names[number + 1]]))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=2560, help="the size of the external data")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        source = Path(name) / "model.onnx"
        output = Path(name) / "out.onnx"
        # In a process of its own, because a child's peak starts from its parent's.
        builder = multiprocessing.Process(target=build, args=(source, max(options.mib * MIB // LAYER_BYTES, 1)))
        builder.start()
        builder.join()
        peak = peak_bytes("edit", source, "-o", output, "--rename", "y=logits", "--weights", "external", "--no-verify")
        data = source.with_name("weights")
        print(f"With {data.stat().st_size / MIB:,.0f} MiB of external data, the peak is {peak / MIB:,.0f} MiB.")
        if not filecmp.cmp(data, output.with_name("out.onnx.data"), shallow=False):
            sys.exit("The weights that were written differ from the source's.")
    if peak > MAX_PEAK_BYTES:
        sys.exit(f"The target is at most {MAX_PEAK_BYTES / 10**6:,.0f} MB.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
