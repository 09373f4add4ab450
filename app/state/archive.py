"""Every step and result of the open model, filed under what it was made from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxscope.app.state.backends import BackendKey
from onnxscope.app.state.results import Results
from onnxscope.app.state.steps import Lineage, PassKey, StepState
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.steps import PassChoice, PassInfo, StepInfo, Verification
from onnxscope.views.graph.layout.topology import Figure

# Of the graphs that are not in the list of steps, the latest are kept up to these limits.
_MAX_SPARE_NODES = 50_000
_MAX_SPARE_STEPS = 200

# A step, on the inputs with this digest and these options.
_OnInputs = tuple[str, str, Lineage]


@dataclass(frozen=True, eq=False)
class InputSet:
    """One choice of inputs."""

    options: InputOptions = field(default_factory=InputOptions)
    infos: tuple[InputInfo, ...] = ()
    digest: str = ""  # of the values, because the same options give others once a file has changed


@dataclass(eq=False)
class GraphResults:
    """The results of one graph on one set of inputs, with how the graph was first made."""

    inputs: InputSet
    passes: tuple[PassChoice, ...]
    effective: tuple[PassChoice, ...]  # those of the passes that changed something
    by_backend: dict[BackendKey, Results] = field(default_factory=lambda: defaultdict(Results))


@dataclass(frozen=True)
class _AppliedPass:
    info: StepInfo
    figure: Figure | None  # None where the pass changed nothing


class Archive:
    """Makes the window's steps, and brings them back when the pipeline or the inputs return to what they were.

    Measurements are kept until the model is closed. Graphs are large, and can be made again, so old ones are dropped.
    """

    def __init__(self) -> None:
        self.inputs = InputSet()
        self._applied: dict[Lineage, _AppliedPass] = {}  # the least recently used first
        self._verdicts: dict[tuple[_OnInputs, tuple[int, ...]], Verification] = {}
        self._edited_inputs: dict[_OnInputs, tuple[InputInfo, ...]] = {}
        self._results: dict[tuple[str, Lineage], GraphResults] = {}

    def __iter__(self) -> Iterator[GraphResults]:
        return iter(self._results.values())

    def original(self, info: StepInfo, figure: Figure) -> StepState:
        return StepState(info, figure, self._results_of((), (), ()))

    def add(
        self,
        earlier: Sequence[StepState],
        choice: PassChoice,
        kind: PassInfo | None,
        info: StepInfo,
        figure: Figure | None,
    ) -> StepState:
        """Files what a pass made of the last of the `earlier` steps. `figure` is None where it changed nothing."""
        before = earlier[-1]
        pass_key = self._pass_key(choice, kind)
        key = (*before.lineage, pass_key)
        self._applied[key] = _AppliedPass(info, figure)
        step = replace(before, info=info, choice=choice, key=key)
        # Even without a rewrite, such a pass can bear on the later passes or on their verdicts.
        leaves_a_mark = bool(choice.options) or kind is None or kind.lossy or kind.freezes_shapes
        if figure is not None or leaves_a_mark:
            step.lineage = key
        if figure is not None:
            step.figure = figure
            step.graph_key = (*before.graph_key, replace(pass_key, log_hash=hash(info.rewrites)))
            if info.effect:
                step.edit_numbers = (*before.edit_numbers, len(earlier))
            history = [*earlier, step]
            passes = tuple(each.choice for each in history if each.choice)
            effective = tuple(each.choice for each in history if each.choice and each.info.rewrites)
            step.results = self._results_of(step.graph_key, passes, effective)
        return step

    def recall(self, earlier: Sequence[StepState], choice: PassChoice, kind: PassInfo | None) -> StepState | None:
        """The step that this pass made of the same graph before, with its verdict on the current inputs."""
        key = (*earlier[-1].lineage, self._pass_key(choice, kind))
        applied = self._applied.get(key)
        if applied is None:
            return None
        step = self.add(earlier, choice, kind, applied.info, applied.figure)
        step.info = replace(applied.info, verification=self._verdicts.get(self._verdict_key(step)))
        return step

    def add_verdict(self, step: StepState, verification: Verification) -> None:
        self._verdicts[self._verdict_key(step)] = verification

    def add_edited_inputs(self, edit: StepState, infos: tuple[InputInfo, ...]) -> None:
        self._edited_inputs[self._on_inputs(edit.key)] = infos

    def edited_inputs(self, edit: StepState) -> tuple[InputInfo, ...]:
        """What the current inputs have become after this edit. Empty until the worker has said so."""
        return self._edited_inputs.get(self._on_inputs(edit.key), ())

    def trim(self, in_use: Sequence[StepState]) -> list[Figure]:
        """Drops what can be worked out again and is not in use, and returns the graphs among that."""
        used_results = {id(step.results) for step in in_use}
        for graph in self:
            if id(graph.by_backend) not in used_results:
                for results in graph.by_backend.values():
                    results.drop_derived()

        # A step can be recalled only through those before it, so the later ones must go first.
        used_keys = [step.key for step in reversed(in_use) if step.key in self._applied]
        for key in used_keys:
            self._applied[key] = self._applied.pop(key)
        spare = [key for key in self._applied if key not in used_keys]
        dropped = []
        nodes = 0
        for count, key in enumerate(reversed(spare), 1):
            applied = self._applied[key]
            if applied.figure is not None:
                nodes += applied.info.nodes_after
            if nodes > _MAX_SPARE_NODES or count > _MAX_SPARE_STEPS:
                dropped.append(self._applied.pop(key).figure)
        return [figure for figure in dropped if figure is not None]

    def clear(self) -> list[Figure]:
        """Forgets everything, and returns the graphs."""
        figures = [applied.figure for applied in self._applied.values() if applied.figure is not None]
        self._applied.clear()
        self._verdicts.clear()
        self._edited_inputs.clear()
        self._results.clear()
        return figures

    def _pass_key(self, choice: PassChoice, kind: PassInfo | None) -> PassKey:
        shapes = tuple(info.shape for info in self.inputs.infos) if kind and kind.freezes_shapes else ()
        has_own_samples = choice.budget is not None and choice.budget.inputs is not None
        reads_inputs = kind is not None and kind.calibrates and not has_own_samples
        return PassKey.of(choice, shapes, self.inputs.digest if reads_inputs else "")

    def _verdict_key(self, step: StepState) -> tuple[_OnInputs, tuple[int, ...]]:
        # After an edit, a verdict names other steps by their numbers.
        return self._on_inputs(step.key), step.edit_numbers

    def _on_inputs(self, key: Lineage) -> _OnInputs:
        # The options count too, since they decide which other shapes a verification tries.
        return self.inputs.digest, repr(self.inputs.options), key

    def _results_of(
        self, graph_key: Lineage, passes: tuple[PassChoice, ...], effective: tuple[PassChoice, ...]
    ) -> dict[BackendKey, Results]:
        key = (self.inputs.digest, graph_key)
        return self._results.setdefault(key, GraphResults(self.inputs, passes, effective)).by_backend
