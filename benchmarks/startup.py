"""How soon onnxscope starts, against another checkout: python benchmarks/startup.py OTHER_CHECKOUT [--rounds N]

The two sides are interleaved, and each figure is a median. Other work on the machine disturbs CPU time little. That of
`info` includes its worker's, and that of the window is the GUI thread's until the first paint.
With no display, start it with xvfb-run -s "-screen 0 1366x768x24".
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from onnxscope.resources import SAMPLES

_COMMAND = "from onnxscope.app.cli import main; main()"
# The same, with an event loop that ends once the window has been painted.
_WINDOW = f"""
import time
from PySide6.QtWidgets import QApplication

def run_until_painted(application):
    while not any(window.isExposed() for window in application.topLevelWindows()):
        application.processEvents()
        time.sleep(0.001)
    application.processEvents()
    print(time.time(), time.thread_time())
    return 0

QApplication.exec = run_until_painted
{_COMMAND}
"""


def run(folder: Path, code: str, *arguments: str) -> str:
    """Runs Python with the `onnxscope` in this folder, and returns its output."""
    environment = os.environ | {"PYTHONPATH": str(folder), "ONNXSCOPE_CONFIG_DIR": str(folder / "settings")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_info(folder: Path) -> tuple[float, float]:
    """Returns the seconds on the clock and on the CPU."""
    start = time.perf_counter()
    cpu_before = children_cpu_seconds()
    run(folder, _COMMAND, "info", str(SAMPLES[0].path))
    return time.perf_counter() - start, children_cpu_seconds() - cpu_before


def time_window(folder: Path) -> tuple[float, float]:
    """Returns the seconds on the clock and on the CPU."""
    start = time.time()
    painted_at, cpu_seconds = map(float, run(folder, _WINDOW).split())
    return painted_at - start, cpu_seconds


def importable(checkout: Path, folder: Path) -> Path:
    """Makes a folder in which `onnxscope` is this checkout."""
    folder.mkdir()
    (folder / "onnxscope").symlink_to(checkout.resolve())
    found = run(folder, "import onnxscope.app; print(onnxscope.app.__file__)").strip()
    if not Path(found).resolve().is_relative_to(checkout.resolve()):
        sys.exit(f"Python imports {found}, and not the checkout {checkout}.")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print("| Start | Clock, s | The other's | Ratio | CPU, s | The other's | Ratio |")
    print("| --- |" + " ---: |" * 6)
    with tempfile.TemporaryDirectory() as scratch:
        ours = importable(Path(__file__).resolve().parents[1], Path(scratch, "ours"))
        other = importable(arguments.other_checkout, Path(scratch, "other"))
        for title, measure in (("`info` on a sample", time_info), ("The window", time_window)):
            times = defaultdict(list)
            for _ in range(1 + arguments.rounds):
                for side in (ours, other):
                    times[side].append(measure(side))
            cells = [title]
            for clock in range(2):
                # The first round compiles the modules.
                our_time, other_time = (median(each[clock] for each in times[side][1:]) for side in (ours, other))
                cells += [f"{our_time:.2f}", f"{other_time:.2f}", f"{our_time / other_time:.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
