"""Whether the profiler's numbers hold: python benchmarks/profiler.py FOLDER... | --compare [BACKEND]

With folders, each holding model.onnx and perhaps inputs.npz, it sets kernel times against an undisturbed run. With
--compare, it compares a model 20 times with itself, and 20 times with one that does 30% more of the same work.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import graphs
import onnx
from folders import open_folder

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.profile import timeline
from onnxscope.engine.profile.comparison import compare_profiles

TRIES = 20


def account(folder: Path) -> str:
    document = open_folder(folder)
    profile = document.profile(RunOptions(backend="wgpu"), runs=12)
    latency = profile.latency_ms.median
    parts = profile.latency_parts_ms
    gemm_flops = sum(kernel.flops for kernel in profile.kernels if kernel.op in ("Conv", "Gemm", "MatMul"))
    cells = (
        folder.name,
        f"{gemm_flops / 1e9:.2f}",
        f"{latency:.0f}",
        f"{sum(kernel.time_ms for kernel in profile.kernels) / profile.gpu_span_ms:.3f}",
        f"{parts[timeline.GPU_WORK] / latency:.1%}",
        f"{parts[timeline.OTHER_HOST_WORK] / latency:.2%}",
    )
    return f"| {' | '.join(cells)} |"


def compare(options: RunOptions, folder: Path) -> None:
    for layers in (10, 13):
        onnx.save(graphs.perceptron(layers), folder / f"{layers}.onnx")
    regressions: Counter[tuple[str, int]] = Counter()
    earlier = [Document(folder / "10.onnx").profile(options) for _ in range(TRIES)]
    for stored in earlier:
        baseline = Document(folder / "10.onnx")
        captures = {"Captures, seconds apart": baseline.profile(options), "Captures, minutes apart": stored}
        for layers in (10, 13):
            candidate = Document(folder / f"{layers}.onnx")
            profile = candidate.profile(options)
            for way, captured in captures.items():
                if compare_profiles(captured, profile).latency_ms.verdict == "more":
                    regressions[way, layers] += 1
            if candidate.compare(baseline, options).latency_ms.verdict == "more":
                regressions["Models, interleaved", layers] += 1
    print(f"| Regressions in {TRIES} tries | Against itself | 30% slower |\n| --- | ---: | ---: |")
    for way in ("Models, interleaved", *captures):
        print(f"| {way} | {regressions[way, 10]} | {regressions[way, 13]} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--compare"]:
        backend = sys.argv[2] if len(sys.argv) > 2 else "auto"
        with tempfile.TemporaryDirectory() as scratch:
            compare(RunOptions(backend=backend), Path(scratch))
    else:
        print("| Model | Conv and GEMM, GFLOP | Latency, ms | Kernels / GPU span | GPU work | In no named phase |")
        print("| --- |" + " ---: |" * 5)
        for each in sys.argv[1:]:
            print(account(Path(each)), flush=True)
