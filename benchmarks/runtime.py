"""How well the wgpu runtime plans: python benchmarks/runtime.py FOLDER...

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated.
"""

import sys
from pathlib import Path

from onnxscope.engine import Document, InputOptions, RunOptions


def row(folder: Path) -> str:
    document = Document(folder / "model.onnx")
    inputs = folder / "inputs.npz"
    document.set_inputs(InputOptions(sources=(str(inputs),) if inputs.exists() else ()))
    profile = document.profile(RunOptions(backend="wgpu"), warmup=0, runs=1)
    memory = profile.memory
    kernels = profile.kernels
    on_gpu = [kernel for kernel in kernels if kernel.device == "gpu"]
    gpu_share = sum(kernel.flops for kernel in on_gpu) / sum(kernel.flops for kernel in kernels)
    cells = (
        folder.name,
        f"{len(on_gpu):,}",
        len(kernels) - len(on_gpu),
        f"{gpu_share:.3%}",
        f"{memory.activation_bytes / memory.activation_lower_bound_bytes:.2f}",
        profile.descriptors.created_per_run,
    )
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print("| Model | Dispatches | CPU calls | FLOPs on the GPU | Activations / lower bound | Created per repeat run |")
    print("| --- |" + " ---: |" * 5)
    for each in sys.argv[1:]:
        print(row(Path(each)), flush=True)
