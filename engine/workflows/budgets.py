"""Gives lossy steps the samples and the requirements that a command names."""

import os
from collections.abc import Sequence
from dataclasses import replace

from onnxscope.engine.passes.catalog import is_lossy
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
    """The choices, with these requirements and samples in the place of any that the lossy ones have."""

    def changed(choice: PassChoice) -> PassChoice:
        budget = choice.budget or AccuracyBudget()
        samples = budget.inputs if inputs is None else with_full_paths(inputs)
        return replace(choice, budget=replace(budget, requirements=requirements or budget.requirements, inputs=samples))

    if not requirements and inputs is None:
        return tuple(choices)
    return tuple(changed(choice) if is_lossy(choice) else choice for choice in choices)
