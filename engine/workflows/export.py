"""Writes a step, unless it or the file as read back fails verification."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.graph.annotations import with_frozen_sizes, without_stale
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.save import save
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.fused.export import with_definitions, without_engine_nodes
from onnxscope.engine.passes.catalog import find_pass, is_lossy
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import ExportReport, Target
from onnxscope.engine.verify.steps import StepChecker, is_frozen


def export(
    history: Sequence[Step], path: Path, target: Target, checker: StepChecker | None, tolerance: float | None
) -> ExportReport:
    if target not in ("standard", "engine"):
        raise UsageError(f"The target is standard or engine, not '{target}'.")
    with StagedFile(path) as staged:
        steps, left_out = _steps_for(history, target)
        infos, verification = [], None
        for count, each in enumerate(steps[1:], 2):
            if checker and (each.info.rewrites or verification is None):
                verification = checker.verify(steps[:count], tolerance)
            infos.append(replace(each.info, verification=verification))
            if verification and verification.verdict == "failed":
                return ExportReport(str(path), False, tuple(infos), left_out, verification)
        model = without_stale(steps[-1].model, steps[-1].facts, steps[0].model, steps[0].facts)
        model = with_frozen_sizes(model, steps[-1].facts) if is_frozen(steps) else model
        save((with_definitions if target == "engine" else without_engine_nodes)(model), staged)
        if checker:
            verification = checker.check(steps, tolerance, flatten(load(staged.path).model))
        written = verification is None or verification.verdict != "failed"
        if written:
            staged.commit()
    return ExportReport(str(path), written, tuple(infos), left_out, verification)


def refuse_lasting_loss(history: Sequence[Step], source: Path) -> None:
    """For an export over the model's own file, which may be the only copy of what a pass takes away."""
    for step in history:
        if step.choice and step.info.rewrites and (is_lossy(step.choice) or is_frozen([step])):
            raise UsageError(f"{step.info.name} cannot be undone, so it must not replace {source}. Name a new file.")


def _steps_for(history: Sequence[Step], target: Target) -> tuple[list[Step], tuple[str, ...]]:
    """The steps to export, replayed from where the first engine pass is left out, and the passes left out."""
    steps, left_out = [history[0]], []
    for each in history[1:]:
        if target == "standard" and find_pass(each.info.name).kind == "engine":
            left_out.append(each.info.name)
        else:
            steps.append(each.replayed_on(steps[-1]) if left_out else each)
    return steps, tuple(left_out)
