"""ONNX Runtime's opinion of an edited export: it runs the source and the file on inputs that mean the same."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxscope.engine.inputs.edited import feeds_before
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Value
from onnxscope.engine.passes.edits.interface import Counterpart
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import Verification
from onnxscope.engine.verify.ort_judge import OrtJudge
from onnxscope.engine.verify.verifier import Verifier


def judge_edited_file(
    history: Sequence[Step], original: Verifier, feeds: Feeds, path: Path, source: Path | None, tolerance: float
) -> Verification:
    """Fails a file that ONNX Runtime cannot run though it runs the source, or whose kept outputs differ there.

    `feeds` are those of the last step, and `original` has the source's.
    """
    edits = [step for step in history if step.edit is not None]
    same_feeds = _carried_back(edits, feeds)
    judge = OrtJudge(Verifier(original.model, original.original, same_feeds or original.feeds, tolerance), source)
    keeps_results = same_feeds is not None and all(step.info.effect != "changes" for step in edits)
    chains = {name: _counterparts(edits, name) for name in history[-1].program.outputs if keeps_results}

    def kept(outputs: dict[str, Value]) -> dict[str, tuple[str, Value]]:
        """By its new name, each output that the file must still give, with its old name."""
        found = {}
        for name, chain in chains.items():
            if chain[0].name in outputs:
                found[name] = chain[0].name, _converted(outputs[chain[0].name], chain)
        return found

    return replace(judge.judge_edited(path, feeds, kept), generated_inputs=feeds.generated)


def _carried_back(edits: Sequence[Step], feeds: Feeds) -> Feeds | None:
    """The source's feeds that mean the same as the last step's. None if there are none."""
    for step in reversed(edits):
        assert step.edit is not None
        old_names = {step.edit.interface.of_input(name).name for name in step.program.inputs}
        if not old_names <= set(step.edit.before.program.inputs):
            # A cut's inputs were computed by our engine, so a difference might be ours and not the file's.
            return None
        try:
            feeds = feeds_before(step, step.edit, feeds)
        except UsageError:
            return None
    return feeds


def _counterparts(edits: Sequence[Step], output: str) -> list[Counterpart]:
    """What an output of the last step stands for before each edit, the first edit first."""
    chain: list[Counterpart] = []
    for step in reversed(edits):
        assert step.edit is not None
        chain.insert(0, step.edit.interface.of_output(chain[0].name if chain else output))
    return chain


def _converted(value: Value, chain: Sequence[Counterpart]) -> Value:
    for each in chain:
        if each.to_new is not None and isinstance(value, np.ndarray):
            value = each.to_new(value)
    return value
