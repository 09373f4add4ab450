"""Applies an edit, and gives its verdict."""

from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array, content_key
from onnxscope.engine.inputs.weight_files import pinned
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import HASH_OPTION, PassChoice, StepInfo
from onnxscope.engine.workflows.verify import verify_step
from onnxscope.engine.workflows.workspace import StepContext, workflow


def choose_edit(choice: PassChoice) -> PassChoice:
    """The edit with its options checked and typed, and pinned to any file that it reads."""
    if choice.name not in EDITS:
        raise UsageError(f"There is no edit '{choice.name}'. The edits are: {', '.join(EDITS)}.")
    return pinned(PassChoice(choice.name, EDITS[choice.name].parse_options(choice.options)))


@workflow
def edit_step(context: StepContext, choice: PassChoice, verify: bool = True) -> StepInfo:
    """Adds the step that an edit makes of this one, in place of any that followed."""
    return _added(context.then(choose_edit(choice)), verify)


@workflow
def replace_weight(context: StepContext, name: str, values: Array, verify: bool = True) -> StepInfo:
    """`edit_step` for set-weight, with values from memory."""
    array = np.array(values)
    choice = PassChoice("set-weight", {"weight": name, HASH_OPTION: content_key(array)[2].hex()})
    return _added(context.then(choice, array), verify)


def _added(edited: StepContext, verify: bool) -> StepInfo:
    edited.workspace.keep_steps(edited.number)
    edited.workspace.steps.append(edited.step)
    try:
        return replace(edited.step.info, verification=verify_step(edited) if verify else None)
    except UsageError:
        # The chosen inputs do not fit it.
        edited.workspace.keep_steps(edited.number)
        raise
