"""The sets of inputs that a step is verified on, each with the original's outputs."""

import math
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds, at_other_shapes
from onnxscope.engine.inputs.variations import Variation, branch_seeking_inputs, extreme_inputs
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.errors import suppress_expected_errors
from onnxscope.engine.text.wording import format_shape, listed
from onnxscope.engine.verify.coverage import ControlFlow, Subgraph, can_force
from onnxscope.engine.verify.metrics import named_arrays

# Each is a run of the original.
_MAX_BRANCH_GUESSES = 16
# A guess or a forced branch must not turn a short loop into an endless one.
_EXTRA_ITERATIONS = 100


@dataclass(frozen=True)
class Case:
    """One set of inputs, and what the original makes of it."""

    description: str  # empty for the inputs that were chosen
    feeds: Feeds
    expected: dict[str, Array]
    entered: Counter[Subgraph]  # how often each of the original's subgraphs ran
    forced: frozenset[Subgraph] = frozenset()  # those that ran whatever their conditions said
    tensors: tuple[str, ...] | None = None  # that are compared in place of the model's outputs

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(info.shape for info in self.feeds.infos)


def plain_inputs(model: ir.Model, feeds: Feeds) -> list[Variation]:
    """The chosen inputs, and generated ones of another shape where the model has dynamic dimensions."""
    variations = [Variation("", feeds)]
    with suppress_expected_errors():
        if other := at_other_shapes(model, feeds):
            shapes = listed([f"{info.name} {format_shape(info.shape)}" for info in other.infos])
            variations.append(Variation(f"a second shape ({shapes})", other))
    return variations


class Cases:
    """Finds the cases for one original. Making one raises if the original cannot run on the chosen inputs."""

    def __init__(self, model: ir.Model, original: Program, feeds: Feeds) -> None:
        start = time.perf_counter()
        self._model = model
        self._original = original
        self.flow = ControlFlow(original)
        self._forced: dict[tuple[int, frozenset[Subgraph], tuple[str, ...] | None], Case | None] = {}
        chosen, *others = plain_inputs(model, feeds)
        self._max_entries = math.inf
        # The cases that a user could give the model too, so that any runtime can run them.
        self.natural = [self._run(chosen)]
        # Many models declare a dimension dynamic, and run with one size only.
        self.natural += filter(None, map(self._try, others))
        longest = max((count for case in self.natural for count in case.entered.values()), default=0)
        self._max_entries = 2 * longest + _EXTRA_ITERATIONS
        if extreme := next(filter(None, map(self._try, extreme_inputs(model, feeds))), None):
            self.natural.append(extreme)
        self._seek_branches(feeds)
        self.seconds = time.perf_counter() - start

    def forced(
        self, base: Case, subgraphs: Collection[Subgraph], tensors: tuple[str, ...] | None = None
    ) -> Case | None:
        """The base case with these subgraphs forced to run. None if the original cannot run that way."""
        # One If cannot take both its branches, so the last that is wanted wins.
        by_node = {each.node: each for subgraph in subgraphs for each in self.flow.paths[subgraph]}
        forced = frozenset(each for each in by_node.values() if can_force(each) and not base.entered[each])
        key = id(base), forced, tensors
        if forced and key not in self._forced:
            description = f"{listed(sorted(each.describe() for each in forced), 3)} forced to run"
            self._forced[key] = self._try(Variation(description, base.feeds), forced, tensors)
        return self._forced.get(key)

    def _seek_branches(self, feeds: Feeds) -> None:
        """Adds inputs that reach subgraphs which no case has reached yet."""
        unreached = {each for each in self.flow.bodies if not any(case.entered[each] for case in self.natural)}
        names = {name for subgraph in unreached for name in self.flow.deciding_inputs(subgraph)}
        for variation in islice(branch_seeking_inputs(self._model, feeds, names), _MAX_BRANCH_GUESSES):
            if not unreached:
                return
            case = self._try(variation)
            if case and not unreached.isdisjoint(case.entered):
                self.natural.append(case)
                unreached -= case.entered.keys()

    def _try(
        self, variation: Variation, forced: frozenset[Subgraph] = frozenset(), tensors: tuple[str, ...] | None = None
    ) -> Case | None:
        with suppress_expected_errors():
            return self._run(variation, forced, tensors)
        return None

    def _run(
        self, variation: Variation, forced: frozenset[Subgraph] = frozenset(), tensors: tuple[str, ...] | None = None
    ) -> Case:
        outputs, entered = self.flow.run(variation.feeds, forced, tensors, self._max_entries)
        expected = named_arrays(tensors or self._original.outputs, outputs)
        return Case(variation.description, variation.feeds, expected, entered, forced, tensors)
