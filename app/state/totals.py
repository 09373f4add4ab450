"""What a standard export gains over the original, and what the engine's own passes add to that."""

from math import prod

from onnxscope.app.state.archive import Archive
from onnxscope.app.state.backends import BackendKey
from onnxscope.app.state.events import Event, EventBus
from onnxscope.app.state.pipeline import Pipeline
from onnxscope.app.state.steps import Lineage, PassKey, Steps, StepState
from onnxscope.engine.records.steps import Gain, PassKind, TotalGain


class Totals:
    """The totals of the applied steps. A standard export applies the standard passes alone, in their order."""

    def __init__(self, events: EventBus, steps: Steps, pipeline: Pipeline, archive: Archive) -> None:
        self._events = events
        self._steps = steps
        self._pipeline = pipeline
        self._archive = archive
        self._gains: dict[tuple[str, BackendKey, Lineage, Lineage], Gain] = {}
        self._exported_nodes: dict[tuple[str, Lineage], int] = {}

    @property
    def is_replayed(self) -> bool:
        """Whether a standard pass ran on fused nodes, so that the export is a graph that no step shows."""
        return bool(self._late_standard_passes())

    @property
    def exported_nodes(self) -> int | None:
        """The nodes of the last step's standard export. One that is replayed must first be counted by the worker."""
        if self.is_replayed:
            return self._exported_nodes.get(self.export_key)
        return self._unfused()[-1].info.nodes_after

    @property
    def export_key(self) -> tuple[str, Lineage]:
        return self._archive.inputs.digest, (*self._unfused()[-1].graph_key, *self._late_standard_passes())

    @property
    def has_measurements(self) -> bool:
        return bool(self._gains)

    def to_measure(self) -> list[PassKind]:
        """The sides whose total is not simply one step's gain."""
        sides: list[PassKind] = ["standard", "engine"]
        return [side for side in sides if self.is_replayed or len(self.changing_steps(side)) > 1]

    def total(self, side: PassKind, backend: BackendKey) -> TotalGain | None:
        if gain := self._gains.get(self._gain_key(side, backend)):
            return TotalGain(gain.ratio, gain.beyond_noise, gain)
        steps = self.changing_steps(side)
        gains = [gain for step in steps if (gain := step.results[backend].gain)]
        if self.is_replayed or not gains or len(gains) < len(steps):
            return None
        only = gains[0] if len(gains) == 1 else None
        return TotalGain(prod(gain.ratio for gain in gains), any(gain.beyond_noise for gain in gains), only)

    def set_gain(self, side: PassKind, backend: BackendKey, gain: Gain) -> None:
        self._gains[self._gain_key(side, backend)] = gain
        self._events.emit(Event.TOTALS)

    def set_exported_nodes(self, key: tuple[str, Lineage], count: int) -> None:
        self._exported_nodes[key] = count
        self._events.emit(Event.TOTALS)

    def clear(self) -> None:
        self._gains.clear()
        self._exported_nodes.clear()

    def _gain_key(self, side: PassKind, backend: BackendKey) -> tuple[str, BackendKey, Lineage, Lineage]:
        digest, exported = self.export_key
        if side == "standard":
            return digest, backend, (), exported
        return digest, backend, exported, self._steps[-1].graph_key

    def _unfused(self) -> list[StepState]:
        """The steps before the first engine pass that changed something."""
        steps = []
        for step in self._steps:
            if step.choice and step.info.rewrites and not self._pipeline.is_standard(step.choice):
                break
            steps.append(step)
        return steps

    def _late_standard_passes(self) -> list[PassKey]:
        later = list(self._steps)[len(self._unfused()) :]
        return [step.key[-1] for step in later if step.choice and self._pipeline.is_standard(step.choice)]

    def changing_steps(self, side: PassKind) -> list[StepState]:
        unfused = self._unfused()
        steps = unfused if side == "standard" else list(self._steps)[len(unfused) :]
        return [step for step in steps if step.info.rewrites]
