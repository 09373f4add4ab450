"""onnxscope against ONNX Runtime, as a table: python benchmarks/peer.py [FOLDER...]

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated. Without folders it generates models.
Runs are interleaved, with upload and readback, on wgpu against the WebGPU execution provider.

It needs the dependency group `benchmark`.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median

import graphs
import numpy as np
import onnx
from folders import open_folder

from onnxscope.engine import Document, OnnxscopeError, RunOptions
from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime
from onnxscope.engine.backends.onnxruntime.providers import find_provider
from onnxscope.engine.backends.peaks import describe_machine
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.gpu.adapters import list_adapters
from onnxscope.engine.verify.metrics import compare

Run = Callable[[], list[np.ndarray]]
SECONDS = 6
MIN_ROUNDS = 5
TOLERANCE = 2e-3
GENERATED = {
    "residual CNN": graphs.residual_cnn,
    "encoder, 128 tokens": graphs.encoder,
    "encoder, 512 tokens": partial(graphs.encoder, tokens=512),
    "decoding step": partial(graphs.encoder, tokens=1, width=768),
}


def feeds_of(folder: Path) -> dict[str, np.ndarray]:
    document = open_folder(folder)
    return {each.name: document.tensor(each.name, RunOptions(backend="numpy")) for each in document.inputs}


def optimized(model: Path, passes: str = "default") -> Document:
    document = Document(model)
    document.optimize(passes, verify=False)
    return document


def ours(model: Path, feeds: dict[str, np.ndarray], options: RunOptions, passes: str = "default") -> Run:
    backend, _ = choose_backend(options, measuring=True)
    session = backend.open(optimized(model, passes)._workspace.steps[-1].program)
    return lambda: session.run(list(feeds.values()))


def theirs(model: Path, feeds: dict[str, np.ndarray], options: RunOptions) -> Run:
    settings = load_onnxruntime().SessionOptions()
    settings.log_severity_level = 3
    # Spinning threads would take the cores from whichever runs next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    provider = find_provider("cpu" if options.backend == "numpy" else "webgpu")
    session = provider.open_session(str(model), settings)
    return lambda: session.run(None, feeds)


def roofline_share(folder: Path, options: RunOptions) -> float:
    """The least time that the device's peaks allow for our GPU kernels, as a share of the time that they take."""
    document = optimized(folder / "model.onnx")
    document.set_inputs(arrays=feeds_of(folder))
    profile = document.profile(options, runs=MIN_ROUNDS)
    kernels = [kernel for kernel in profile.kernels if kernel.device == "gpu"]
    peaks = profile.ceilings
    if peaks is None or not kernels:
        return 0.0
    # Not `least_ms`, which would count the fixed cost of a dispatch as work at the peak.
    least_ms = sum(max(kernel.flops / peaks.gflops, kernel.bytes / peaks.gbps) / 1e6 for kernel in kernels)
    return least_ms / sum(kernel.time_ms for kernel in kernels)


def interleaved(peer: Run, *own: Run) -> list[float]:
    """The median milliseconds of each. It exits if their outputs disagree."""
    expected = peer()
    for run in own:
        errors = [compare("", got, want, TOLERANCE) for got, want in zip(run(), expected, strict=True)]
        if not all(each.passed for each in errors):
            sys.exit(f"The outputs disagree: {errors}")
    times: dict[Run, list[float]] = {run: [] for run in (peer, *own)}
    deadline = time.perf_counter() + SECONDS
    while len(times[peer]) < MIN_ROUNDS or time.perf_counter() < deadline:
        for run, samples in times.items():
            # The first run of each round finds cold caches, and the other side's threads still awake.
            repeats = 4 if samples and samples[-1] < 200 else 1
            for _ in range(repeats):
                start = time.perf_counter()
                run()
            samples.append(1000 * (time.perf_counter() - start))
    return [median(samples) for samples in times.values()]


def first_result(make: Callable[..., Run], model: Path, feeds: dict[str, np.ndarray], options: RunOptions) -> float:
    start = time.perf_counter()
    make(model, feeds, options)()
    return 1000 * (time.perf_counter() - start)


def measure(folder: Path, options: RunOptions, cold: bool) -> list[float]:
    arguments = folder / "model.onnx", feeds_of(folder), options
    if not cold:
        return interleaved(theirs(*arguments), ours(*arguments))
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return [pool.submit(first_result, make, *arguments).result() for make in (theirs, ours)]


def conv_transpose(folder: Path, options: RunOptions) -> None:
    model = folder / "model.onnx"
    onnx.save(graphs.conv_transpose(), model)
    arguments = model, feeds_of(folder), options
    peer, matmul, direct = interleaved(
        theirs(*arguments), ours(*arguments, "convtranspose-to-matmul"), ours(*arguments, "none")
    )
    for name, own in (("ConvTranspose as MatMul", matmul), ("ConvTranspose, direct", direct)):
        print(f"| {name} | {peer:,.1f} | {own:,.1f} | {peer / own:.2f} | |")


def generate(scratch: Path) -> list[Path]:
    for name, make in GENERATED.items():
        (scratch / name).mkdir()
        onnx.save(make(), scratch / name / "model.onnx")
    return [scratch / name for name in GENERATED]


def describe_setup(options: RunOptions) -> None:
    """Prints what ran where. The check of a new driver happens here, and so outside every timing."""
    backend, note = choose_backend(options, measuring=True)
    print(f"{describe_machine()}; ONNX Runtime {load_onnxruntime().__version__}; {backend.description}")
    peaks = backend.peaks()
    if backend.adapter and peaks:
        print(f"Driver: {backend.adapter.driver}. Peaks: {peaks.gflops:,.1f} GFLOP/s, {peaks.gbps:,.1f} GB/s.")
        if len(list_adapters()) > 1:
            print("ONNX Runtime chooses its own GPU. Make sure that it is the same one.")
    if note:
        print(note)
    print()


def print_table(arguments: argparse.Namespace, scratch: Path) -> None:
    options = RunOptions(backend="wgpu", adapter=arguments.adapter, kernels=arguments.kernels)
    if arguments.cpu:
        options = RunOptions(backend="numpy")
    describe_setup(options)
    print("| Model | ONNX Runtime, ms | onnxscope, ms | Speed-up | Share of the roofline |")
    print("| --- | ---: | ---: | ---: | ---: |")
    ratios = []
    for folder in arguments.folders or generate(scratch):
        peer_ms, own_ms = measure(folder, options, arguments.cold)
        ratios.append(peer_ms / own_ms)
        share = "" if arguments.cpu or arguments.cold else f"{roofline_share(folder, options):.0%}"
        print(f"| {folder.name} | {peer_ms:,.2f} | {own_ms:,.2f} | {ratios[-1]:.2f} | {share} |", flush=True)
    print(f"| Geometric mean | | | {geometric_mean(ratios):.2f} | |")
    if arguments.conv_transpose:
        conv_transpose(scratch, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", metavar="FOLDER")
    parser.add_argument("--adapter", help="Ours, by type or name.")
    parser.add_argument("--kernels", choices=("auto", "hardware", "software"), default="auto")
    parser.add_argument("--cpu", action="store_true", help="Set NumPy against the CPU execution provider.")
    parser.add_argument(
        "--cold", action="store_true", help="Time loading, the passes and the first run, without Mesa's shader cache."
    )
    parser.add_argument("--conv-transpose", action="store_true", help="Add both ways to run a ConvTranspose.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONNXSCOPE_CACHE_DIR"] = scratch  # So that no autotuning result is used.
        try:
            print_table(arguments, Path(scratch))
        except OnnxscopeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
