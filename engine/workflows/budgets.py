"""Gives steps the samples and the requirements that a command names."""

import os
from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.passes.catalog import is_lossy
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import PassChoice


def with_full_paths(inputs: InputOptions) -> InputOptions:
    """The options with absolute paths, so that they hold in another working directory."""
    expanded = map(os.path.expanduser, inputs.sources)
    return replace(inputs, sources=tuple(os.path.abspath(each) if os.path.exists(each) else each for each in expanded))


def with_budget(
    choices: Sequence[PassChoice], requirements: tuple[Requirement, ...], inputs: InputOptions | None
) -> tuple[PassChoice, ...]:
    """The choices, with these samples for every pass, and these requirements for the lossy ones."""

    def changed(choice: PassChoice) -> PassChoice:
        wanted = requirements if is_lossy(choice) else ()
        if choice.name in EDITS or (not wanted and inputs is None):
            return choice
        budget = choice.budget or AccuracyBudget()
        samples = budget.inputs if inputs is None else with_full_paths(inputs)
        return replace(choice, budget=replace(budget, requirements=wanted or budget.requirements, inputs=samples))

    return tuple(map(changed, choices))
