"""What the default pipeline gives and costs: python benchmarks/passes.py [FOLDER...]

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated. Without folders, it times the pipeline
on transformer-like graphs of 5,000 and 50,000 nodes, and prints the ratio.
"""

import sys
import tempfile
import time
from pathlib import Path

import onnx
from folders import open_folder
from graphs import transformer_like

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.passes.catalog import find_pass, parse_pipeline


def optimize(document: Document) -> float:
    start = time.perf_counter()
    for choice in parse_pipeline("default"):
        document.apply(choice.name)
    return time.perf_counter() - start


def row(folder: Path) -> str:
    document = open_folder(folder)
    seconds = optimize(document)
    exported = [step for step in document.steps[1:] if find_pass(step.name).kind == "standard"][-1]
    kernels = document.profile(RunOptions(backend="wgpu"), warmup=0, runs=1).kernels
    return f"| {folder.name} | {document.info.nodes:,} | {exported.nodes_after:,} | {len(kernels):,} | {seconds:.1f} |"


def scaling() -> None:
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for layers in (200, 2000):
            path = Path(folder) / "model.onnx"
            onnx.save(transformer_like(layers), path)
            document = Document(path)
            seconds.append(optimize(document))
            print(
                f"{document.info.nodes:,} → {document.steps[-1].nodes_after:,} nodes: {seconds[-1]:.1f} s", flush=True
            )
    print(f"10 times the nodes take {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        scaling()
    else:
        print(
            "| Model | Nodes | In the standard export | Kernels after all passes | Seconds |\n| --- |" + " ---: |" * 4
        )
        for each in sys.argv[1:]:
            print(row(Path(each)), flush=True)
