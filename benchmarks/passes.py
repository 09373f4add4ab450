"""What the default pipeline gives and costs: python benchmarks/passes.py [FOLDER...]

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated. Without folders, it times the pipeline
on transformer-like graphs of 5,000 and 50,000 nodes, and prints the ratio.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.passes.catalog import find_pass, parse_pipeline

# 25 nodes, in which most passes find work. # is the layer's number, and @ the next one's.
LAYER = """
    m# = ReduceMean<axes=[-1]>(x#) d# = Sub(x#, m#) s# = Mul(d#, d#) v# = ReduceMean<axes=[-1]>(s#) e# = Add(v#, half)
    r# = Sqrt(e#) n# = Div(d#, r#) k# = Transpose<perm=[0,2,1]>(n#) a# = MatMul(n#, k#) b# = Add(a#, mask)
    p# = Softmax(b#) o# = MatMul(p#, n#) z# = Shape(o#) i# = Reshape(o#, z#) t# = Transpose(w#) u# = MatMul(i#, t#)
    c# = Add(u#, bias)
    f# = Div(c#, root) g# = Erf(f#) h# = Add(g#, one) j# = Mul(c#, h#) l# = Mul(j#, half) q# = Identity(l#)
    y# = Tanh(q#) x@ = Add(y#, x#)
"""


def transformer_like(layers: int) -> onnx.ModelProto:
    body = "".join(LAYER.replace("#", str(at)).replace("@", str(at + 1)) for at in range(layers))
    signature = f"(float[b,n,8] x0, float[b,1,n] mask) => (float[b,n,8] x{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 14]> g {signature} {{ {body} }}')
    random = np.random.default_rng(0)
    weights = {"half": 0.5, "one": 1, "root": 2**0.5, "bias": random.normal(size=8)}
    weights |= {f"w{at}": random.normal(size=(8, 8)) for at in range(layers)}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(each), name) for name, each in weights.items()
    )
    return model


def optimize(document: Document) -> float:
    start = time.perf_counter()
    for choice in parse_pipeline("default"):
        document.apply(choice.name)
    return time.perf_counter() - start


def row(folder: Path) -> str:
    document, inputs = Document(folder / "model.onnx"), folder / "inputs.npz"
    document.set_inputs(InputOptions(sources=(str(inputs),) if inputs.exists() else ()))
    seconds = optimize(document)
    exported = [step for step in document.steps[1:] if find_pass(step.name).kind == "standard"][-1]
    kernels = document.profile(RunOptions(backend="wgpu"), warmup=0, runs=1).kernels
    return f"| {folder.name} | {document.info.nodes:,} | {exported.nodes_after:,} | {len(kernels):,} | {seconds:.1f} |"


def scaling() -> None:
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for layers in (200, 2000):
            onnx.save(transformer_like(layers), path := Path(folder) / "model.onnx")
            seconds.append(optimize(document := Document(path)))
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
