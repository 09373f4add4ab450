"""Runs an edited step and the step before it on inputs that mean the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.edited import cut_inputs, feeds_after, feeds_before
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.variations import Variation, negated_flags
from onnxscope.engine.passes.history import AppliedEdit, Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.verify.cases import plain_inputs
from onnxscope.engine.verify.coverage import ControlFlow
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.streaming import run_reference


@dataclass(frozen=True)
class FeedPair:
    """One case, as each of the two steps takes it."""

    description: str  # empty for the inputs that were chosen
    before: Feeds | None  # None if the step before takes no such inputs
    after: Feeds | UsageError  # the error, if the edited step does not take what the step before computes for it
    is_second_shape: bool = False


@dataclass(frozen=True)
class EditTrial:
    """An edited step with all that is needed to check it."""

    step: Step
    edit: AppliedEdit
    feeds: Feeds  # the chosen inputs, for the edited step
    feeds_before: Feeds  # and for the step before, which may differ in size
    tolerance: float

    @cached_property
    def packing(self) -> Packing:
        """That of the edited step, since both steps' outputs are compared under its names."""
        return Packing(self.step.program, self.feeds.values)

    def pairs(self) -> Iterator[FeedPair]:
        """Each case to try, beginning with the chosen inputs."""
        is_cut = bool(cut_inputs(self.step, self.edit))
        # Only the step before can compute a cut's new inputs.
        step, feeds = (self.edit.before, self.feeds_before) if is_cut else (self.step, self.feeds)
        pair_of = self._pair_from_before if is_cut else self._pair_from_after
        plain = plain_inputs(step.model, feeds)
        yield pair_of(plain[0])
        for second in plain[1:]:
            yield replace(pair_of(second), is_second_shape=True)
        yield from map(pair_of, _in_other_branches(step, plain))

    def _pair_from_before(self, case: Variation) -> FeedPair:
        try:
            return FeedPair(case.description, case.feeds, feeds_after(self.step, self.edit, case.feeds))
        except UsageError as error:
            return FeedPair(case.description, case.feeds, error)

    def _pair_from_after(self, case: Variation) -> FeedPair:
        try:
            return FeedPair(case.description, feeds_before(self.step, self.edit, case.feeds), case.feeds)
        except UsageError:
            return FeedPair(case.description, None, case.feeds)

    def outputs(self, feeds: Feeds) -> dict[str, Array]:
        """The edited step's outputs on NumPy, as they are compared."""
        names = self.step.program.outputs
        values = run_reference(self.step.program, feeds)
        for at, each in enumerate(map(self.edit.interface.of_output, names)):
            if each.to_old is not None and each.to_new is None:
                values[at] = each.to_old(values[at])
        return named_arrays(names, values)

    def expected(self, before: Feeds) -> dict[str, Array]:
        """What the step before computes for each of the edited step's outputs. Only the nodes for those run."""
        names = self.step.program.outputs
        counterparts = [self.edit.interface.of_output(name) for name in names]
        program = self.edit.before.program.computing([each.name for each in counterparts])
        values = run_reference(program, before)
        for at, each in enumerate(counterparts):
            if each.to_new is not None and isinstance(values[at], np.ndarray):
                values[at] = each.to_new(values[at])
        return named_arrays(names, values)


def _in_other_branches(step: Step, plain: Sequence[Variation]) -> Iterator[Variation]:
    """These cases again, with each flag that picks a branch negated."""
    flow = ControlFlow(step.program)
    deciding = {name for subgraph in flow.bodies for name in flow.deciding_inputs(subgraph)}
    for base in plain:
        for negated in negated_flags(base.feeds, deciding):
            yield Variation(" and ".join(filter(None, (base.description, negated.description))), negated.feeds)
