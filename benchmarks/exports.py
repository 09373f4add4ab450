"""What the default pipeline does to a model's speed on ONNX Runtime: python benchmarks/exports.py FOLDER...

Each folder holds model.onnx and inputs.npz. The original and its export run interleaved on the CPU execution provider.
Two sessions of one model differ by a percent or two, so the ratio is the median over several fresh pairs of sessions.
It exits 1 if an export is over 2% slower or over 1 MiB larger.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnx_ir as ir

from onnxscope.engine import Document
from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.profile.statistics import median_interval

Feeds = dict[str, np.ndarray]
Run = Callable[[], object]

MAX_RATIO = 1.02
MAX_GROWTH_BYTES = 2**20
WARMUP_RUNS = 2
MIN_ROUNDS = 4


def export(original: Path, folder: Path) -> Path:
    document = Document(original)
    document.optimize("default", verify=False)
    document.export(folder / "model.onnx", verify=False)
    return folder / "model.onnx"


def size_of(model: Path) -> int:
    """The bytes of the model's file and of its external data files."""
    weights = weights_of(ir.load(model))
    data = {Path(weight.path) for weight in weights if isinstance(weight, ir.ExternalTensor)}
    return sum(file.stat().st_size for file in {model, *data})


def fresh_session(model: Path, feeds: Feeds, threads: int) -> Run:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from whichever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    for _ in range(WARMUP_RUNS):
        session.run(None, feeds)
    return lambda: session.run(None, feeds)


def interleaved(runs: dict[Path, Run], seconds: float) -> dict[Path, list[float]]:
    """The milliseconds of each model in each round. The models take turns at going first."""
    times: dict[Path, list[float]] = {model: [] for model in runs}
    order = list(runs)
    deadline = time.perf_counter() + seconds
    while len(times[order[0]]) < MIN_ROUNDS or time.perf_counter() < deadline:
        for model in order:
            start = time.perf_counter()
            runs[model]()
            times[model].append(1000 * (time.perf_counter() - start))
        order.reverse()
    return times


def report(folder: Path, arguments: argparse.Namespace) -> bool:
    """Prints the model's row, and returns whether its export keeps to both limits."""
    original = folder / "model.onnx"
    with np.load(folder / "inputs.npz") as archive:
        feeds = dict(archive)
    latencies = []
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        exported = export(original, Path(scratch))
        growth = size_of(exported) - size_of(original)
        order = [original, exported]
        for _ in range(arguments.sessions):
            runs = {model: fresh_session(model, feeds, arguments.threads) for model in order}
            times = interleaved(runs, arguments.seconds)
            del runs
            latencies.append(median(times[original]))
            ratios.append(median(new / old for new, old in zip(times[exported], times[original], strict=True)))
            order.reverse()  # The session that is made first gets other memory.
    ratio = median(ratios)
    low, high = median_interval(ratios)
    passed = ratio <= MAX_RATIO and growth <= MAX_GROWTH_BYTES
    cells = (
        folder.name,
        f"{median(latencies):.2f}",
        f"{ratio:.3f}",
        f"{low:.3f} to {high:.3f}",
        f"{growth / 1024:+,.0f}",
        "passed" if passed else "failed",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--sessions", type=int, default=10, help="Fresh pairs of sessions for each model.")
    parser.add_argument("--seconds", type=float, default=1.5, help="Time for measuring each pair.")
    parser.add_argument("--threads", type=int, default=0, help="ONNX Runtime's intra-op threads (0 = its default).")
    arguments = parser.parse_args()
    print("| Model | Original, ms | Export / original | 95% interval | Growth, KiB | Verdict |")
    print("| --- |" + " ---: |" * 4 + " --- |")
    verdicts = [report(folder, arguments) for folder in arguments.folders]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
