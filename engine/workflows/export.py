"""Writes a step, or some of its nodes, as a model."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import onnx_ir as ir

from onnxscope.engine.graph.annotations import with_frozen_sizes, without_stale
from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.save import commit_model, save
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.inputs.language.companions import add_companions, advise_on_encoder
from onnxscope.engine.ops.fused.export import with_definitions, without_engine_nodes
from onnxscope.engine.passes.catalog import find_pass, is_lossy
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import EditRefused, UsageError
from onnxscope.engine.records.graph import ModelInfo
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.steps import ExportReport, PassChoice, StepInfo, Target, Verification
from onnxscope.engine.text.wording import format_bytes, listed
from onnxscope.engine.verify.cut import write_cut
from onnxscope.engine.verify.steps import is_frozen
from onnxscope.engine.workflows.optimize import verify_in_order
from onnxscope.engine.workflows.profile import measure_gain
from onnxscope.engine.workflows.workspace import StepContext, workflow

_NOTABLE_GROWTH_BYTES = 2**20

_log = logging.getLogger("onnxscope")


@workflow
def export_step(
    context: StepContext,
    path: Path,
    target: Target = "standard",
    *,
    verify: bool = True,
    tolerance: float | None = None,
    passes: Sequence[PassChoice] = (),
    gains: tuple[RunOptions, MeasureOptions] | None = None,
    keep_old_data: bool = False,
) -> ExportReport:
    """Writes the step, unless a step on the way or the file as read back fails verification.

    `passes` are applied first, for this export only. With `gains`, each step that was written is measured that way.
    With `keep_old_data`, the external data of the model that is replaced is left to the caller.
    """
    if target not in get_args(Target):
        raise UsageError(f"The target is standard or engine, not '{target}'.")
    with StagedFile(path) as staged:
        exported, left_out = step_for_target(context, passes, target)
        exported.require_consistent_sizes()
        if _is_source(context, path):
            _refuse_lasting_loss(exported, path)
        steps = [exported.earlier(number) for number in range(1, len(exported.history))]
        infos = tuple(verify_in_order(steps, tolerance)) if verify else tuple(each.step.info for each in steps)
        verification = infos[-1].verification if infos else None
        if not _has_failed(verification):
            context.progress("Writing")
            save(_model_to_write(exported, target), staged)
            if verify:
                context.progress("Verifying the file")
                workspace = context.workspace
                verification = workspace.checker.check_file(exported.history, tolerance, staged.path, workspace.source)
        if _has_failed(verification):
            return ExportReport(str(path), False, infos, left_out, verification)
        context.workspace.require_unchanged()
        data_file = commit_model(staged, keep_old_data=keep_old_data)
    if gains:
        infos = tuple(
            replace(info, gain=measure_gain(step, *gains)) if info.rewrites else info
            for info, step in zip(infos, steps, strict=True)
        )
    files = [file for file in (path, data_file) if file]
    size = sum(file.stat().st_size for file in files)
    source_size = context.workspace.info.size_bytes
    if size > source_size + _NOTABLE_GROWTH_BYTES:
        _log.warning("The export is %s larger than its source.", format_bytes(size - source_size))
    note = _complete_folder(context.workspace.info, path, files, infos)
    return ExportReport(
        str(path), True, infos, left_out, verification, str(data_file) if data_file else None, size, source_size, note
    )


def _complete_folder(model: ModelInfo, path: Path, files: list[Path], steps: Sequence[StepInfo]) -> str | None:
    """Copies what a language model needs beside its export. Returns what it did, and what is left to do."""
    if model.folder is None:
        return None
    notes = [add_companions(Path(model.path), model.folder, path, files)]
    if any(step.name.startswith("quantize-") for step in steps):
        notes.append(advise_on_encoder(Path(model.path), model.folder, path))
    return " ".join(filter(None, notes)) or None


@workflow
def cut_nodes(context: StepContext, nodes: Iterable[str], path: Path) -> Path:
    """Writes these nodes as a model of their own. Returns the .npz beside it that holds what they were fed."""
    if _is_source(context, path):
        raise UsageError(f"A cut must not replace the model that it is taken from, {path}.")
    context.progress("Computing the cut's inputs")
    return write_cut(context.step, nodes, context.feeds(), path)


def _is_source(context: StepContext, path: Path) -> bool:
    return is_same_file(path, Path(context.workspace.info.path))


def _has_failed(verification: Verification | None) -> bool:
    return verification is not None and verification.verdict == "failed"


def fits_target(pass_name: str, target: Target) -> bool:
    return target == "engine" or find_pass(pass_name).kind == "standard"


def step_for_target(
    context: StepContext, passes: Sequence[PassChoice], target: Target
) -> tuple[StepContext, tuple[str, ...]]:
    """The step to write, and the engine passes that a standard export leaves out on the way to it.

    A step that changed nothing is no loss, and so is not named.
    """
    exported = context.earlier(0)
    skipped: list[Step] = []
    for step in context.history[1:]:
        if fits_target(step.info.name, target):
            names = [each.info.name for each in skipped]
            exported = exported.followed_by(_replayed(step, exported.step, names) if skipped else step)
        else:
            skipped.append(step)
    left_out = [step.info.name for step in skipped if step.info.rewrites]
    for choice in passes:
        if fits_target(choice.name, target):
            exported = exported.then(choice)
        else:
            left_out.append(choice.name)
    return exported, tuple(left_out)


def _replayed(step: Step, before: Step, left_out: Sequence[str]) -> Step:
    try:
        return step.replayed_on(before)
    except EditRefused as error:
        raise EditRefused(
            f"A standard export leaves out {listed(left_out)}, and then {error} "
            "Make the edit before those passes, or export for the target 'engine'."
        ) from error


def _refuse_lasting_loss(context: StepContext, source: Path) -> None:
    """Spares the model's own file, which may be the only copy of what a pass takes away."""
    for step in context.history:
        if step.choice and step.info.rewrites and (is_lossy(step.choice) or is_frozen([step])):
            raise UsageError(f"{step.info.name} cannot be undone, so it must not replace {source}. Name a new file.")


def _model_to_write(context: StepContext, target: Target) -> ir.Model:
    step = context.step
    model = without_stale(step.model, step.facts, step.reference.model, step.reference.facts)
    if is_frozen(context.history):
        model = with_frozen_sizes(model, step.facts)
    return with_definitions(model) if target == "engine" else without_engine_nodes(model)
