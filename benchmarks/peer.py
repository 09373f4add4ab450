"""onnxscope against ONNX Runtime: python benchmarks/peer.py [--cpu] [--cold] [--conv-transpose] FOLDER...

Each folder holds model.onnx, and inputs.npz unless the inputs can be generated. Runs are interleaved, with upload and
readback: on wgpu against the WebGPU execution provider, or with --cpu on NumPy against the CPU one. --cold times
loading, the passes and the first run instead, each in a new process without the driver's shader cache.

It needs the dependency group `benchmark`. On a software adapter, set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median

import graphs
import numpy as np
import onnx
import onnxruntime

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.verify.metrics import compare

Run = Callable[[], list[np.ndarray]]
SECONDS = 6
MIN_ROUNDS = 5
TOLERANCE = 2e-3


def feeds_of(folder: Path) -> dict[str, np.ndarray]:
    document = Document(folder / "model.onnx")
    given = folder / "inputs.npz"
    document.set_inputs(InputOptions(sources=(str(given),) if given.exists() else ()))
    return {each.name: document.tensor(each.name, RunOptions(backend="numpy")) for each in document.inputs}


def ours(model: Path, feeds: dict[str, np.ndarray], cpu: bool, passes: str = "default") -> Run:
    document = Document(model)
    document.optimize(passes, verify=False)
    backend, _ = choose_backend(RunOptions(backend="numpy" if cpu else "wgpu"), measuring=True)
    session = backend.open(document._workspace.steps[-1].program)
    return lambda: session.run(list(feeds.values()))


def theirs(model: Path, feeds: dict[str, np.ndarray], cpu: bool) -> Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Spinning threads would take the cores from whichever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not cpu:
        import onnxruntime_ep_webgpu as plugin

        if plugin.get_ep_name() not in {device.ep_name for device in onnxruntime.get_ep_devices()}:
            onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
        options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(str(model), options)
    if not cpu and "WebGpu" not in session.get_providers()[0]:
        sys.exit(f"The peer runs on {session.get_providers()}, and not on WebGPU.")
    return lambda: session.run(None, feeds)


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


def first_result(make: Callable[..., Run], model: Path, feeds: dict[str, np.ndarray], cpu: bool) -> float:
    start = time.perf_counter()
    make(model, feeds, cpu)()
    return 1000 * (time.perf_counter() - start)


def measure(folder: Path, cpu: bool, cold: bool) -> list[float]:
    arguments = folder / "model.onnx", feeds_of(folder), cpu
    if not cold:
        return interleaved(theirs(*arguments), ours(*arguments))
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return [pool.submit(first_result, make, *arguments).result() for make in (theirs, ours)]


def conv_transpose(folder: Path) -> None:
    model = folder / "model.onnx"
    onnx.save(graphs.conv_transpose(), model)
    arguments = model, feeds_of(folder), False
    peer, matmul, direct = interleaved(
        theirs(*arguments), ours(*arguments, "convtranspose-to-matmul"), ours(*arguments, "none")
    )
    for name, own in (("ConvTranspose as MatMul", matmul), ("ConvTranspose, direct", direct)):
        print(f"| {name} | {peer:,.1f} | {own:,.1f} | {peer / own:.2f} |")


if __name__ == "__main__":
    flags = {each for each in sys.argv[1:] if each.startswith("--")}
    folders = [Path(each) for each in sys.argv[1:] if each not in flags]
    ratios = []
    print("| Model | ONNX Runtime, ms | onnxscope, ms | Speed-up |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONNXSCOPE_CACHE_DIR"] = scratch  # So that no autotuning result is used.
        for folder in folders:
            peer_ms, own_ms = measure(folder, "--cpu" in flags, "--cold" in flags)
            ratios.append(peer_ms / own_ms)
            print(f"| {folder.name} | {peer_ms:,.1f} | {own_ms:,.1f} | {ratios[-1]:.2f} |", flush=True)
        if ratios:
            print(f"| Geometric mean | | | {geometric_mean(ratios):.2f} |")
        if "--conv-transpose" in flags:
            conv_transpose(Path(scratch))
