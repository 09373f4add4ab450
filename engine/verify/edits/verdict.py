"""An edit's verdict: whether it kept the results, or by how much it changed them."""

import math
from dataclasses import replace

from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.records.errors import ModelError, UnsupportedError, UsageError
from onnxscope.engine.records.steps import OutputError, Verdict, Verification
from onnxscope.engine.text.wording import listed
from onnxscope.engine.verify.edits.proofs import PROOFS
from onnxscope.engine.verify.edits.trial import EditTrial, FeedPair
from onnxscope.engine.verify.metrics import compare_all, only_nan
from onnxscope.engine.verify.streaming import run_reference
from onnxscope.engine.verify.verifier import join_notes

_Outputs = dict[str, Array]


def check_edit(trial: EditTrial) -> Verification:
    """Compares the edited step with the one before it, case by case, and then applies the edit's own proof."""
    effect = trial.step.info.effect
    chosen, *others = trial.pairs()
    result = _on_chosen_inputs(trial, chosen)
    if result.verdict not in ("failed", "unverified"):
        for pair in others:
            result = _with_case(result, trial, pair)
    if effect == "proves" and result.verdict != "failed":
        return PROOFS[trial.step.info.name](trial, result)
    if effect == "changes" and result.verdict == "passed":
        return replace(result, note=join_notes(result.note, "other inputs may still show a change"))
    return result


def _on_chosen_inputs(trial: EditTrial, pair: FeedPair) -> Verification:
    generated = (pair.before or trial.feeds).generated
    result = Verification("passed", generated, shapes_checked=1, judges=(NumpyBackend.name,))
    expected = _expected(trial, pair.before)
    actual = _actual(trial, pair.after)
    if isinstance(actual, Exception):
        if isinstance(expected, Exception):
            return Verification("unverified", generated, note=f"the step before cannot run: {expected}")
        if _fails_too(trial, pair):
            return Verification("unverified", generated, note=f"neither it nor the step before can run: {actual}")
        if isinstance(actual, UnsupportedError):
            return Verification("unverified", generated, note=f"it cannot be run: {actual}")
        return _failure(result, trial, str(actual))
    if expected is None:
        return replace(result, verdict="changed", note="it runs, but the step before takes no inputs of these shapes")
    if isinstance(expected, Exception):
        verdict: Verdict = "changed" if trial.step.info.effect == "changes" else "unverified"
        return replace(result, verdict=verdict, note=f"it runs, but the step before does not: {expected}")
    result = _compared(result, trial, compare_all(actual, expected, trial.tolerance, trial.packing))
    if result.verdict == "passed" and trial.step.info.effect == "changes" and _touches_a_subgraph(trial):
        return replace(result, verdict="changed", note="the results are the same here, but a subgraph has changed")
    if result.verdict == "passed" and (blank := only_nan(expected)):
        note = f"the step before gives only NaN on these inputs, in {listed(blank, 3)}"
        return replace(result, verdict="inconclusive", note=note)
    return result


def _with_case(result: Verification, trial: EditTrial, pair: FeedPair) -> Verification:
    """Adds a further case. Many models declare a dimension dynamic, and run with one size only."""
    expected = _expected(trial, pair.before)
    if isinstance(expected, Exception) or (expected is None and trial.step.info.effect == "proves"):
        return result
    actual = _actual(trial, pair.after)
    if isinstance(actual, Exception):
        if _fails_too(trial, pair):
            return result
        note = f"it cannot run with {pair.description}: {actual}"
        if expected is not None and trial.step.info.effect != "changes":
            return _failure(result, trial, note)
        return replace(result, verdict="inconclusive", note=join_notes(result.note, note))
    if expected is None:
        note = f"it also runs with {pair.description}, where the step before gives nothing to compare with"
        return replace(result, note=join_notes(result.note, note))
    if result.verdict == "changed":
        # How much an edit changes on purpose is said for the inputs that the user chose.
        return result
    shapes_checked = result.shapes_checked + 1 if pair.is_second_shape else result.shapes_checked
    result = replace(result, shapes_checked=shapes_checked, cases=(*result.cases, pair.description))
    errors = compare_all(actual, expected, trial.tolerance, trial.packing)
    if max((each.error for each in errors), default=0) <= (result.error or 0):
        return result
    result = _compared(result, trial, errors)
    if result.verdict == "passed":
        return result
    return replace(result, generated_inputs=True, note=join_notes(f"this shows with {pair.description}", result.note))


def _compared(result: Verification, trial: EditTrial, errors: tuple[OutputError, ...]) -> Verification:
    problem = next((f"{each.name}: {each.problem}" for each in errors if each.problem), "")
    result = replace(result, outputs=errors, note=join_notes(result.note, problem))
    if trial.step.info.effect == "changes":
        return replace(result, verdict="changed") if any(each.error for each in errors) else result
    return result if all(each.passed for each in errors) else replace(result, verdict="failed")


def _failure(result: Verification, trial: EditTrial, note: str) -> Verification:
    failure = OutputError(trial.step.program.outputs[0], math.inf, math.inf, 0.0, trial.tolerance, note)
    return replace(result, verdict="failed", outputs=(failure,), note=note)


def _expected(trial: EditTrial, feeds: Feeds | None) -> _Outputs | Exception | None:
    try:
        return None if feeds is None else trial.expected(feeds)
    except (ModelError, UnsupportedError) as error:
        return error.with_traceback(None)


def _actual(trial: EditTrial, feeds: Feeds | UsageError) -> _Outputs | Exception:
    if isinstance(feeds, UsageError):
        return feeds
    try:
        return trial.outputs(feeds)
    except (ModelError, UnsupportedError) as error:
        return error.with_traceback(None)


def _fails_too(trial: EditTrial, pair: FeedPair) -> bool:
    """Whether the step before fails on this case as a whole, as in a node that no output needs."""
    if pair.before is None:
        return False
    try:
        run_reference(trial.edit.before.program, pair.before)
    except (ModelError, UnsupportedError) as error:
        return isinstance(error, ModelError)
    return False


def _touches_a_subgraph(trial: EditTrial) -> bool:
    """Whether the edit changed a node that these inputs may not have reached."""
    diff = trial.step.info.diff
    touched = {*diff.removed, *diff.added, *diff.changed}
    graphs = (trial.edit.before.model.graph, trial.step.model.graph)
    return any(name_of(node) in touched and node.graph is not graph for graph in graphs for node in graph.all_nodes())
