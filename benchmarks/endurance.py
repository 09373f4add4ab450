"""What lasts and what ends, on Linux: python benchmarks/endurance.py cycles | large | interrupt MODEL

`cycles` opens, optimizes, profiles and closes a model 200 times, from Python and in the window. `large` views one
with 2.5 GB of external data. `interrupt` times Cancel and Ctrl-C. With no display, start it with xvfb-run.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from onnxscope.engine.records.measuring import MeasureOptions

CYCLES = 200
SETTLED_AFTER = 20


def megabytes(pid: int, field: str = "Rss") -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6


def children(pid: int) -> list[int]:
    return [
        int(each) for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
    ]


def gpu_objects(_: object = None) -> int:
    import wgpu

    return wgpu.diagnostics.object_counts.get_dict()["total"]["count"]


def small_model(folder: Path) -> Path:
    import graphs
    import onnx

    onnx.save(graphs.transformer_like(1), folder / "small.onnx")
    return folder / "small.onnx"


def cycles_from_python(path: Path) -> None:
    from onnxscope.engine import Document, RunOptions
    from onnxscope.engine.passes.catalog import parse_pipeline

    for cycle in range(1, CYCLES + 1):
        document = Document(path)
        for choice in parse_pipeline("default", []):
            document.apply(choice.name)
        document.profile(RunOptions(backend="wgpu"), runs=3)
        del document
        if cycle in (SETTLED_AFTER, CYCLES):
            print(f"| Python | {cycle} | {megabytes(os.getpid()):.0f} | {gpu_objects()} |", flush=True)


def cycles_in_the_window(path: Path, closing: bool) -> None:
    """Closing ends the engine's process, and opening another file does not."""
    from window import Bench

    from onnxscope.app.worker import workflows

    bench = Bench()
    window = bench.window
    state = window.state
    engine = window.controllers.workers.engine
    counts = []

    def profile() -> None:
        job = engine.run(state.current_recipe, workflows.profile_step, state.backends.options, MeasureOptions(runs=3))
        job.then(partial(state.set_profile, state.results))
        engine.call(gpu_objects).then(counts.append)

    for cycle in range(1, CYCLES + 1):
        for act in (lambda: window.open(path), window.action_by_id["run_all"].trigger, profile):
            bench.wait(lambda: window.is_settled, act)
        assert state.results.profile
        if cycle in (SETTLED_AFTER, CYCLES):
            total = sum(map(megabytes, (os.getpid(), *children(os.getpid()))))
            print(
                f"| Window, {'closing' if closing else 'replacing'} | {cycle} | {total:.0f} | {counts[-1]} |",
                flush=True,
            )
        if closing:
            bench.wait(lambda: window.is_settled, window.controllers.model.close)
    window.close()


def large_model(folder: Path) -> Path:
    import numpy as np
    import onnx

    layers = 150
    width = 2048
    body = " ".join(
        f"t{at} = Transpose(w{at}) m{at} = MatMul(x{at}, t{at}) x{at + 1} = Tanh(m{at})" for at in range(layers)
    )
    signature = f"(float[n,{width}] x0) => (float[n,{width}] x{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 14]> g {signature} {{ {body} }}')
    content = np.random.default_rng(0).standard_normal((width, width), np.float32).tobytes()
    with (folder / "large.data").open("wb") as file:
        for at in range(layers):
            weight = model.graph.initializer.add(name=f"w{at}", data_type=1, dims=[width, width], data_location=1)
            for key, value in {"location": "large.data", "offset": file.tell(), "length": len(content)}.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(content)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return folder / "large.onnx"


def view(path: Path) -> None:
    from window import Bench

    from onnxscope.views.selection import Selection

    bench = Bench()
    window = bench.window
    bench.open_unfolded(path)
    bench.wait(lambda: window.is_settled, lambda: window.state.select(Selection("MatMul_1")))
    processes = os.getpid(), *children(os.getpid())
    shares = [megabytes(pid, "Pss") for pid in processes]
    print(f"{window.state.model.size_bytes / 1e9:.2f} GB viewed, with a node inspected, in {sum(shares):.0f} MB")
    print(f"Resident in each process, shared libraries in each: {[round(megabytes(pid)) for pid in processes]} MB")
    window.close()


def interrupt(path: Path) -> None:
    from window import Bench

    arguments = [
        Path(sys.executable).with_name("onnxscope"),
        "profile",
        path,
        "--passes",
        "default",
        "--runs",
        "100000",
    ]
    times = []
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    for delay in (0.2, 1, 3, 8):
        with subprocess.Popen(arguments, start_new_session=True, preexec_fn=heed) as command:
            time.sleep(delay)
            os.killpg(command.pid, signal.SIGINT)
            start = time.perf_counter()
            assert command.wait() == 130
            times.append(time.perf_counter() - start)
    print(f"Ctrl-C, until the command and its worker have ended: at most {max(times):.2f} s")

    bench = Bench()
    window = bench.window
    times = []
    bench.open_unfolded(path)
    for delay in (0.2, 1, 3):
        until = time.perf_counter() + delay
        bench.wait(lambda until=until: time.perf_counter() > until, window.action_by_id["profile"].trigger)
        worker = window.controllers.workers.engine.worker
        start = time.perf_counter()
        assert window.action_by_id["cancel"].isEnabled()
        bench.wait(lambda worker=worker: not worker.alive, window.action_by_id["cancel"].trigger)
        times.append(time.perf_counter() - start)
    print(f"Cancel, until the worker has ended: at most {max(times):.2f} s")
    window.close()


def in_new_process(work: Callable[..., Path | None], *arguments: object) -> Path | None:
    """Calls `work` in a new process, so that what it allocates counts for nothing else."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONNXSCOPE_CONFIG_DIR"] = folder
        match sys.argv[1:]:
            case ["cycles"]:
                print("| From | Cycle | Resident, MB | GPU objects |\n| --- | ---: | ---: | ---: |", flush=True)
                small = in_new_process(small_model, Path(folder))
                in_new_process(cycles_from_python, small)
                for closing in (False, True):
                    in_new_process(cycles_in_the_window, small, closing)
            case ["large"]:
                view(in_new_process(large_model, Path(folder)))
            case ["interrupt", model]:
                interrupt(Path(model).absolute())
            case _:
                sys.exit(__doc__)
