"""Runs an edited step and the step before it on inputs that mean the same."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.edited import cut_inputs, feeds_after, feeds_before
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.passes.history import AppliedEdit, Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.verify.cases import plain_inputs
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.verify.streaming import run_reference


@dataclass(frozen=True)
class FeedPair:
    """One case, as each of the two steps takes it."""

    description: str  # empty for the inputs that were chosen
    before: Feeds | None  # None if the step before takes no such inputs
    after: Feeds | UsageError  # the error, if the edited step does not take what the step before computes for it


@dataclass(frozen=True)
class EditTrial:
    """An edited step with all that is needed to check it."""

    step: Step
    edit: AppliedEdit
    feeds: Feeds  # the chosen inputs, for the edited step
    feeds_before: Feeds  # and for the step before, which may differ in size
    tolerance: float

    def pairs(self) -> Iterator[FeedPair]:
        """The chosen inputs, and generated ones of a second shape where there are dynamic dimensions."""
        if cut_inputs(self.step, self.edit):
            # Only the step before can compute the new inputs.
            for each in plain_inputs(self.edit.before.model, self.feeds_before):
                try:
                    yield FeedPair(each.description, each.feeds, feeds_after(self.step, self.edit, each.feeds))
                except UsageError as error:
                    yield FeedPair(each.description, each.feeds, error)
            return
        for each in plain_inputs(self.step.model, self.feeds):
            try:
                yield FeedPair(each.description, feeds_before(self.step, self.edit, each.feeds), each.feeds)
            except UsageError:
                yield FeedPair(each.description, None, each.feeds)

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
