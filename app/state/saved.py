"""Keeps track of which measurements are in a capture, and which would be lost."""

from collections.abc import Iterable

from onnxscope.app.state.archive import Archive
from onnxscope.app.state.steps import Steps


class SavedMeasurements:
    """The open model's measurements that have been written to a capture, or were read from one."""

    def __init__(self, steps: Steps, archive: Archive) -> None:
        self._steps = steps
        self._archive = archive
        self._saved: list[object] = []

    def all_measurements(self) -> list[object]:
        """All that were taken of this model, whichever pipeline and inputs they belong to."""
        graphs = (results for graph in self._archive for results in graph.by_backend.values())
        return [each for results in graphs for each in results.measurements]

    def current_measurements(self) -> list[object]:
        """Those of the listed steps on the current inputs, which is what a capture holds."""
        distinct = dict.fromkeys(results for step in self._steps for results in step.results.values())
        return [each for results in distinct for each in results.measurements]

    def count_unsaved(self, *, after_saving: bool = False) -> int:
        saved = [*self._saved, *self.current_measurements()] if after_saving else self._saved
        identities = set(map(id, saved))
        return len([each for each in self.all_measurements() if id(each) not in identities])

    def add(self, measurements: Iterable[object]) -> None:
        self._saved += measurements

    def clear(self) -> None:
        self._saved = []
