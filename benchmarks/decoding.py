"""Decoding on wgpu against ONNX Runtime's WebGPU provider: python benchmarks/decoding.py QUANTIZED FLOAT

The arguments are the folders of one language model, in 4 bits and in float32. All sides read the same made-up prompt,
and their steps are interleaved. onnxscope has the default passes and no fallback. ONNX Runtime has the file as it is,
and its KV cache passes through the host. The exit status is 1 if a target is missed.

It needs the dependency group `benchmark`.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from peer import describe_setup, optimized

from onnxscope.engine import Document, OnnxscopeError, RunOptions
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.backends.wgpu.backend import WgpuBackend
from onnxscope.engine.records.generation import GenerationRequest
from onnxscope.engine.workflows.language_model import LanguageModel

STEPS = 12
PREFILLS = 2
LONG_RUN = 256
MIB = 2**20
# What the process may gain in a long run besides the cache, since allocators keep some of what they have freed.
MEMORY_MARGIN_MIB = 8


class Side:
    """One model on one backend, whose steps can be interleaved with those of others."""

    def __init__(self, document: Document, options: RunOptions, context: int, tokens: int) -> None:
        workspace = document._workspace
        model = LanguageModel(workspace.at(len(workspace.steps) - 1, lambda _: None))
        request = GenerationRequest(context=context, tokens=tokens)
        self.workload = model.workload(model.prompt(request), tokens, request.inputs)
        self.backend, _ = choose_backend(options, measuring=True)
        self.decoder = self.backend.open_decoder(self.workload.graph)
        self.tokens: list[int] = []

    def first_token(self) -> None:
        self.tokens = []
        self.decoder.start(self.workload.start_inputs({}), len(self.workload.prompt) + self.workload.max_tokens)
        self.next_token()

    def next_token(self) -> None:
        self.tokens.append(self.decoder.step(self.workload.inputs_after(self.tokens)).token)


@dataclass
class Table:
    """Prints rows, and remembers whether one missed its target."""

    has_missed: bool = False

    def add(self, what: str, found: str, target: str, is_met: bool) -> None:
        self.has_missed |= not is_met
        print(f"| {what} | {found} | {target} | {'met' if is_met else 'missed'} |", flush=True)

    def add_speed_up(self, what: str, theirs: float, ours: float, least: float) -> None:
        found = f"{theirs / ours:.2f}× ({theirs * 1000:,.1f} ms and {ours * 1000:,.1f} ms)"
        self.add(what, found, f"{least:g}×", theirs / ours >= least)


def interleaved(runs: list[Callable[[], None]], rounds: int, clock: Callable[[], float]) -> list[float]:
    """The median seconds of each."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, times in zip(runs, samples, strict=True):
            start = clock()
            run()
            times.append(clock() - start)
    return [median(times) for times in samples]


def compare(table: Table, sides: list[Side], context: int, clock: Callable[[], float]) -> None:
    """The sides are ONNX Runtime, our quantized model and our float model."""
    peer, quantized, _ = sides
    for side in sides:
        side.first_token()
        side.next_token()
    theirs, ours = interleaved([peer.first_token, quantized.first_token], PREFILLS, clock)
    table.add_speed_up(f"First token at {context:,}, against ONNX Runtime", theirs, ours, 1)
    theirs, ours, floats = interleaved([side.next_token for side in sides], STEPS, clock)
    table.add_speed_up(f"Decoding at {context:,}, against ONNX Runtime", theirs, ours, 2)
    table.add_speed_up(f"Decoding at {context:,}, against float32", floats, ours, 1)
    same = sum(own == other for own, other in zip(quantized.tokens, peer.tokens, strict=True))
    table.add(f"Tokens at {context:,} that equal ONNX Runtime's", f"{same} of {STEPS + 1}", "all", same == STEPS + 1)


def long_run(table: Table, side: Side) -> None:
    process = psutil.Process()
    side.first_token()
    first = side.decoder.usage
    side.next_token()
    second = side.decoder.usage
    assert isinstance(side.backend, WgpuBackend)
    # All of the device's, since a leaked buffer would belong to no plan.
    buffers = side.backend.device.buffers
    live_bytes = buffers.live_bytes
    resident = [process.memory_info().rss]
    for _ in range(LONG_RUN - 2):
        side.next_token()
        resident.append(process.memory_info().rss)
    last = side.decoder.usage
    table.add("Plans, with the prompt's", str(last.plans_created), "2", last.plans_created <= 2)
    moved = (last.transfer_bytes - first.transfer_bytes) / (LONG_RUN - 1)
    table.add("Transfers for each token", f"{moved:,.0f} B", "512 KiB", moved < 512 * 1024)
    cache = (last.cache_bytes - second.cache_bytes) / MIB
    device = (buffers.live_bytes - live_bytes) / MIB
    # From the lowest point so far, so that memory which loading frees late cannot hide a leak.
    grown = np.max(resident - np.minimum.accumulate(resident)) / MIB
    target = f"the cache's {cache:.1f} MiB"
    table.add(f"Growth of the device's buffers in {LONG_RUN} tokens", f"{device:.1f} MiB", target, device <= cache)
    is_met = grown <= cache + MEMORY_MARGIN_MIB
    table.add(
        f"Growth of the process in {LONG_RUN} tokens", f"{grown:.1f} MiB", f"{target} + {MEMORY_MARGIN_MIB}", is_met
    )


def print_table(arguments: argparse.Namespace) -> bool:
    """Returns whether every target was met."""
    own = RunOptions(backend="wgpu", adapter=arguments.adapter, kernels=arguments.kernels, fallback=False)
    describe_setup(own)
    print("| Measure | Found | Target | Verdict |")
    print("| --- | ---: | ---: | --- |")
    quantized = optimized(arguments.quantized / "model.onnx")
    peer = RunOptions(backend="onnxruntime", provider="webgpu")
    models = [
        (Document(arguments.quantized / "model.onnx"), peer),
        (quantized, own),
        (optimized(arguments.float / "model.onnx"), own),
    ]
    table = Table()
    long_run(table, Side(quantized, own, 16, LONG_RUN))
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    for context in arguments.contexts:
        compare(table, [Side(document, options, context, STEPS + 2) for document, options in models], context, clock)
    return not table.has_missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quantized", type=Path, metavar="QUANTIZED")
    parser.add_argument("float", type=Path, metavar="FLOAT")
    parser.add_argument("--contexts", type=int, nargs="*", default=[128, 1024], metavar="N")
    parser.add_argument("--adapter", help="Ours, by type or name.")
    parser.add_argument("--kernels", choices=("auto", "hardware", "software"), default="auto")
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="Count the process's CPU time, for a software adapter on a busy machine.",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONNXSCOPE_CACHE_DIR"] = scratch  # So that no autotuning result is used.
        try:
            sys.exit(0 if print_table(arguments) else 1)
        except OnnxscopeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
