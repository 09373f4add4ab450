"""Hands out a program's intermediate values one call after another, so that only a few are in memory at once."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import Interpreter, require_supported
from onnxscope.engine.ops.program import Call, Program, Value, tensors_in

RunProgram = Callable[[Program, Feeds], list[Value]]
# Each call with its results by name.
Results = Iterator[tuple[Call, dict[str, Value]]]

# How much another backend is asked to return from one run.
_WINDOW_BYTES = 64 * 2**20


def run_reference(program: Program, feeds: Feeds) -> list[Value]:
    """Runs on the plain NumPy interpreter, which everything else is checked against."""
    require_supported(program)
    return Interpreter(feeds.seed).run(program, feeds.values)


def given_values(program: Program, feeds: Feeds) -> dict[str, Value]:
    """The constants and the inputs by name."""
    return {**program.constants, **dict(zip(program.inputs, feeds.values, strict=True))}


def results_on_numpy(program: Program, feeds: Feeds) -> Results:
    """Runs each call only when its results are asked for."""
    interpreter = Interpreter(feeds.seed)
    scope = given_values(program, feeds)
    for call, expiring in zip(program.calls, program.expiring, strict=True):
        results = dict(zip(call.outputs, interpreter.evaluate(call, scope), strict=True))
        scope.update(results)
        for name in expiring:
            del scope[name]
        results.pop("", None)
        yield call, results


def results_on_backend(program: Program, feeds: Feeds, run: RunProgram) -> Results:
    """Runs the program from its start for each window of calls, with the window's results as its outputs.

    The calls stay the same, so nothing is fused or unfused, and shape arithmetic stays off the device.
    """
    for window in _windows(program, feeds):
        names = [name for call in window for name in call.outputs if name]
        values = dict(zip(names, run(program.computing(names), feeds), strict=True))
        for call in window:
            yield call, {name: values.pop(name) for name in call.outputs if name}


def _windows(program: Program, feeds: Feeds) -> list[list[Call]]:
    """Splits the calls by the size of their results, which a run on NumPy tells."""
    windows: list[list[Call]] = [[]]
    size = 0
    for call, results in results_on_numpy(program, feeds):
        own = sum(array.nbytes for array in tensors_in(list(results.values())) if isinstance(array, np.ndarray))
        if size and size + own > _WINDOW_BYTES:
            windows.append([])
            size = 0
        windows[-1].append(call)
        size += own
    return windows if program.calls else []


class ReferenceValues:
    """The reference's values, each computed when it is first asked for and handed out once."""

    def __init__(self, program: Program, feeds: Feeds, wanted: Collection[str]) -> None:
        self._results = results_on_numpy(program, feeds)
        self._to_come = {name for call in program.calls for name in call.outputs if name in wanted}
        self._waiting = given_values(program, feeds)

    def take(self, names: Iterable[str]) -> dict[str, Value]:
        """Those of these values that the reference has."""
        taken = {}
        for name in names:
            while name in self._to_come:
                _, results = next(self._results)
                self._waiting.update((made, value) for made, value in results.items() if made in self._to_come)
                self._to_come -= results.keys()
            if name in self._waiting:
                taken[name] = self._waiting.pop(name)
        return taken
