"""The host's cost of encoding a dispatch, against another checkout: python benchmarks/encoding.py OTHER_CHECKOUT

Each side runs in a process of its own, and their rounds are interleaved. Times are the calling thread's CPU time, so
other work on the machine disturbs them little. "With submits" adds submitting and, on a GPU, polling for the result.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib.util import module_from_spec, spec_from_loader
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import onnx
from graphs import chain

_seconds_by_phase: Counter[str] = Counter()


def import_from(checkout: Path) -> None:
    """Makes `onnxscope` mean this checkout, and has its stopwatch count CPU time too."""
    spec = spec_from_loader("onnxscope", None, is_package=True)
    assert spec is not None
    spec.submodule_search_locations = [str(checkout)]
    sys.modules["onnxscope"] = module_from_spec(spec)
    from onnxscope.engine.gpu.stopwatch import Stopwatch

    enter = Stopwatch.enter
    current = ("host", 0.0)

    def enter_and_count(watch: Any, phase: Any, *rest: Any) -> float:
        nonlocal current
        now = time.thread_time()
        _seconds_by_phase[current[0]] += now - current[1]
        current = (phase, now)
        return enter(watch, phase, *rest)

    Stopwatch.enter = enter_and_count  # type: ignore[method-assign, assignment]


@cache
def opened(model: Path) -> Any:
    from onnxscope.engine import Document

    return Document(model)


def time_one_run(model: Path, kernels: str) -> tuple[float, float]:
    """The microseconds of encoding, without and with the submits."""
    from onnxscope.engine import RunOptions

    options = RunOptions(backend="wgpu")
    if hasattr(options, "kernels"):  # The first release has no such option.
        options = replace(options, kernels=kernels)  # type: ignore[arg-type]
    _seconds_by_phase.clear()
    opened(model).run(options)
    encoding = _seconds_by_phase["encode"]
    return 1e6 * encoding, 1e6 * (encoding + _seconds_by_phase["wait"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="The root of the checkout to compare with.")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--dispatches", type=int, nargs="+", default=[70, 500])
    parser.add_argument(
        "--operators", nargs="+", default=["Tanh", "Neg"], help="The operators that the chain cycles through."
    )
    parser.add_argument("--kernels", default="auto", help="'hardware' cuts submits as on a GPU.")
    arguments = parser.parse_args()
    if not (arguments.other / "engine").is_dir():
        parser.error(f"{arguments.other} is no checkout of onnxscope.")
    print("| Dispatches | Other, µs each | This, µs each | Share | With submits: other | this | Share |")
    print("| ---: " * 7 + "|")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), import_from, (checkout.resolve(),)))
            for checkout in (arguments.other, Path(__file__).parent.parent)
        ]
        for count in arguments.dispatches:
            model = scratch / f"chain-{count}.onnx"
            onnx.save(chain(count, arguments.operators), model)
            rounds = [
                [side.submit(time_one_run, model, arguments.kernels).result() for side in sides]
                for _ in range(arguments.rounds + 1)
            ]
            cells = [f"{count:,}"]
            for figure in range(2):
                # The first round plans and compiles.
                other, own = (median(each[side][figure] for each in rounds[1:]) / count for side in range(2))
                cells += [f"{other:.2f}", f"{own:.2f}", f"{own / other:.0%}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
