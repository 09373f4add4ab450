"""Saves steps as a recipe file, and replays them on another model."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.save import save_array
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.json_files import without_repeated_keys
from onnxscope.engine.inputs.weight_files import pinned
from onnxscope.engine.passes.catalog import PASSES, find_pass
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.recipe import SavedStep
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import FILE_OPTION, HASH_OPTION, PassChoice, StepInfo
from onnxscope.engine.text.requirements import parse_requirements, requirement_text
from onnxscope.engine.text.steps import describe_idle_steps
from onnxscope.engine.workflows.budgets import with_budget
from onnxscope.engine.workflows.optimize import verify_in_order
from onnxscope.engine.workflows.workspace import StepContext, workflow

FORMAT_VERSION = 1

_Result = TypeVar("_Result")

# What each step did. None stands for one that was left out, or that came after a failure.
StepOutcomes = Sequence[StepInfo | None]

_log = logging.getLogger("onnxscope")


class _StoredBudget(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    require: list[str] = []
    inputs: InputOptions | None = None
    running: RunOptions | None = None


class _StoredStep(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    options: dict[str, Any] = {}
    rewrites: int = 0
    budget: _StoredBudget | msgspec.UnsetType = msgspec.UNSET


class _StoredRecipe(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int
    steps: list[_StoredStep]


def read_recipe(path: Path) -> tuple[SavedStep, ...]:
    """A recipe's steps, with their options checked and their files' paths made absolute."""
    try:
        content = json.loads(read_text(path), object_pairs_hook=without_repeated_keys)
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UsageError(f"{path}: this recipe has format {version}, from a newer onnxscope. Upgrade to use it.")
        stored = msgspec.convert(content, _StoredRecipe)
        if stored.format_version != FORMAT_VERSION:
            raise ValueError("its format version is unknown")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: this is not a recipe, or it is damaged ({str(error)[:200]}).") from error
    steps = []
    for number, step in enumerate(stored.steps, 1):
        if step.name not in PASSES and step.name not in EDITS:
            known = ", ".join([*PASSES, *EDITS])
            raise UsageError(f"{path}, step {number}: There is no pass or edit '{step.name}'. They are: {known}.")
        try:
            options = find_pass(step.name).parse_options(step.options)
            budget = None if step.budget is msgspec.UNSET else _read_budget(step.budget, path.absolute().parent)
        except UsageError as error:
            raise UsageError(f"{path}, step {number}: {error}") from error
        if options.get(FILE_OPTION):
            # A recipe that was written by hand on Windows may have backslashes.
            options[FILE_OPTION] = str(path.absolute().parent / str(options[FILE_OPTION]).replace("\\", "/"))
        steps.append(SavedStep(PassChoice(step.name, options, budget), step.rewrites))
    return tuple(steps)


def _read_budget(stored: _StoredBudget, folder: Path) -> AccuracyBudget:
    inputs = stored.inputs
    if inputs is not None:
        # A source such as NAME=VALUE is no path.
        sources = (
            each if "=" in each and not os.path.exists(folder / each) else str(folder / each) for each in inputs.sources
        )
        inputs = replace(inputs, sources=tuple(sources))
    return AccuracyBudget(parse_requirements(stored.require), inputs, stored.running)


def _stored_budget(budget: AccuracyBudget, folder: Path) -> _StoredBudget:
    inputs = budget.inputs
    if inputs is not None:
        sources = (_seen_from(folder, Path(each)) if os.path.isabs(each) else each for each in inputs.sources)
        inputs = replace(inputs, sources=tuple(sources))
    return _StoredBudget(list(map(requirement_text, budget.requirements)), inputs, budget.running)


def write_recipe(path: Path, choices: Sequence[PassChoice], outcomes: StepOutcomes) -> None:
    """Writes steps as a recipe, with how many rewrites each made. A weight's file is named by its path and hash."""
    stored = []
    for choice, info in zip(choices, outcomes, strict=True):
        options = find_pass(choice.name).parse_options(pinned(choice).options)
        if options.get(FILE_OPTION):
            options[FILE_OPTION] = _seen_from(path.resolve().parent, Path(str(options[FILE_OPTION])))
        budget = _stored_budget(choice.budget, path.resolve().parent) if choice.budget else msgspec.UNSET
        stored.append(_StoredStep(choice.name, options, len(info.rewrites) if info else 0, budget))
    text = json.dumps(msgspec.to_builtins(_StoredRecipe(FORMAT_VERSION, stored)), indent=2, ensure_ascii=False)
    with StagedFile(path) as staged:
        staged.path.write_text(text + "\n", encoding="utf-8")
        staged.commit()


def _seen_from(folder: Path, file: Path) -> str:
    with suppress(ValueError):  # Windows has no path from one drive to another.
        return Path(os.path.relpath(file.parent.resolve() / file.name, folder)).as_posix()
    return file.as_posix()


@workflow
def check_recipe_path(context: StepContext, path: Path, others: Sequence[Path] = ()) -> None:
    """Refuses a path that a recipe cannot or must not be written to, so that this is found before any work."""
    for other in (Path(context.workspace.info.path), *others):
        if is_same_file(path, other) or path.suffix.lower() == ".onnx":
            raise UsageError(f"A recipe must not replace a model such as {path}. Give it a name of its own, in .json.")
    if path.suffix.lower() in (".npy", ".npz", ".pb"):
        raise UsageError(f"A recipe must not replace arrays such as {path}. Give it a name of its own, in .json.")
    with StagedFile(path):
        pass


@workflow
def save_recipe(context: StepContext, path: Path) -> None:
    """Saves the steps up to this one. A weight that came from memory is saved beside the recipe."""
    check_recipe_path(context, path)
    choices = []
    for number, step in enumerate(context.history[1:], 1):
        assert step.choice is not None
        choice = step.choice
        if step.array is not None and not choice.options.get(FILE_OPTION):
            file = path.with_name(f"{path.stem}.step{number}.npy")
            save_array(file, str(choice.options["weight"]), step.array)
            choice = replace(choice, options={**choice.options, FILE_OPTION: str(file), HASH_OPTION: ""})
        choices.append(choice)
    write_recipe(path, choices, [step.info for step in context.history[1:]])


@dataclass(frozen=True)
class Replay(Generic[_Result]):
    """What applying a recipe's steps gave, with a warning for each that no longer changes anything."""

    result: _Result
    warnings: tuple[str, ...]


def replay_steps(
    saved: Sequence[SavedStep],
    start: Callable[[], StepContext],
    apply: Callable[[tuple[PassChoice, ...]], tuple[_Result, StepOutcomes]],
) -> Replay[_Result]:
    """Replays a recipe's steps for any front end. If they are refused, the error names each that no longer applies.

    `apply` puts the steps where the caller keeps them, and returns its result with what each step did.
    `start` gives the step that they follow. It is called only to explain a refusal.
    """
    try:
        result, outcomes = apply(tuple(pinned(step.choice) for step in saved))
    except UsageError:
        if saved:
            _require_applicable(start(), saved)
        raise
    return Replay(result, tuple(describe_idle_steps(saved, outcomes)))


@workflow
def replay_recipe(
    context: StepContext,
    path: Path,
    verify: bool = True,
    tolerance: float | None = None,
    requirements: tuple[Requirement, ...] = (),
    samples: InputOptions | None = None,
) -> tuple[StepInfo, ...]:
    """Adds a recipe's steps after this one, up to one that fails. If any no longer applies, it adds none.

    `requirements` and `samples` take the place of those that its lossy steps were saved with.
    """

    def add(choices: Sequence[PassChoice]) -> tuple[tuple[StepInfo, ...], StepOutcomes]:
        steps = []
        last = context
        for choice in choices:
            last = last.then(choice)
            steps.append(last)
        context.workspace.keep_steps(len(context.history))
        infos = tuple(verify_in_order(steps, tolerance)) if verify else tuple(each.step.info for each in steps)
        context.workspace.steps.extend(each.step for each in steps[: len(infos)])
        return infos, infos

    saved = [replace(step, choice=with_budget([step.choice], requirements, samples)[0]) for step in read_recipe(path)]
    replay = replay_steps(saved, lambda: context, add)
    for text in replay.warnings:
        _log.warning(text)
    return replay.result


@workflow
def _require_applicable(context: StepContext, saved: Sequence[SavedStep]) -> None:
    """Raises an error that names each step which does not apply after this one."""
    refusals = []
    for number, step in enumerate(saved, 1):
        try:
            context = context.then(step.choice)
        except UsageError as error:
            refusals.append(f"Step {number} of the recipe, {step.choice.name}, no longer applies. {error}")
    if refusals:
        raise UsageError(" ".join(refusals))
