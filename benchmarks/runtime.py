"""How well the wgpu runtime plans: python benchmarks/runtime.py [--passes default] FOLDER...

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated.
"""

import argparse
from pathlib import Path

from folders import open_folder

from onnxscope.engine import RunOptions


def row(folder: Path, passes: str | None) -> str:
    document = open_folder(folder)
    if passes:
        document.optimize(passes, verify=False)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", help="The passes to apply first.")
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    print("| Model | Dispatches | CPU calls | FLOPs on the GPU | Activations / lower bound | Created per repeat run |")
    print("| --- |" + " ---: |" * 5)
    for each in arguments.folders:
        print(row(each, arguments.passes), flush=True)
