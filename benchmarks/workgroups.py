"""How well the kernels for hardware would fill a card: python benchmarks/workgroups.py FOLDER...

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated. It counts the dispatches of
`profile --kernels hardware --passes default`, and times nothing, so a software adapter serves.
"""

import sys
from pathlib import Path

from folders import open_folder

from onnxscope.engine import RunOptions

ENOUGH_WORKGROUPS = 48


def row(folder: Path) -> str:
    document = open_folder(folder)
    document.optimize("default", verify=False)
    kernels = document.profile(RunOptions(backend="wgpu", kernels="hardware"), warmup=0, runs=1).kernels
    flops = sum(kernel.flops for kernel in kernels)
    in_wide_dispatches = sum(kernel.flops for kernel in kernels if kernel.workgroups >= ENOUGH_WORKGROUPS)
    return f"| {folder.name} | {len(kernels)} | {in_wide_dispatches / flops:.1%} |"


if __name__ == "__main__":
    print(f"| Model | Dispatches | FLOPs in {ENOUGH_WORKGROUPS} workgroups or more |")
    print("| --- |" + " ---: |" * 2)
    for each in sys.argv[1:]:
        print(row(Path(each)), flush=True)
