"""Steps. A pass or an edit turns one step into the next and leaves the first untouched; they share their weights."""

import logging
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from onnxscope.engine.graph.collector import without_garbage_collection
from onnxscope.engine.graph.identity import count_nodes
from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.graph.snapshot import Contents, diff, node_contents
from onnxscope.engine.graph.sparse import keep_sparse
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.passes.definition import Pass
from onnxscope.engine.passes.editor import Editor, LimitReached
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.interface import InterfaceMap
from onnxscope.engine.passes.growth import MAX_GROWTH_BYTES, GrowthBudget, OriginalSize
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.records.errors import EditRefused, UsageError
from onnxscope.engine.records.steps import GraphDiff, PassChoice, Rewrite, StepInfo
from onnxscope.engine.text.steps import describe_rewrite

_log = logging.getLogger("onnxscope.passes")

InputShapes = Mapping[str, tuple[int, ...]]


class _State:
    """A graph with what is derived from it. The steps of passes that change nothing share one."""

    def __init__(
        self, model: ir.Model, known: Facts | None, complete: bool, earlier_names: frozenset[str] = frozenset()
    ) -> None:
        self.model = model
        self.spare: ir.Model | None = None  # a clone that a pass left untouched
        self._known = known
        self._earlier_names = earlier_names
        self._complete = complete  # whether inference would add nothing to what is known

    @cached_property
    def facts(self) -> Facts:
        return self._known if self._known is not None and self._complete else infer_shapes(self.model, self._known)

    @cached_property
    def node_names(self) -> frozenset[str]:
        """The names of its nodes, and of those of all earlier steps."""
        return self._earlier_names.union(map(name_of, self.model.graph.all_nodes()))

    @cached_property
    def program(self) -> Program:
        return flatten(self.model)

    @cached_property
    def contents(self) -> Contents:
        return node_contents(self.model)


@dataclass(frozen=True)
class AppliedEdit:
    """The step that an edit was applied to, and how the two correspond."""

    before: "Step"
    interface: InterfaceMap


class Step:
    """A model after some passes and edits, with the log of the last one."""

    def __init__(
        self,
        state: _State,
        info: StepInfo,
        choice: PassChoice | None,
        input_shapes: InputShapes,
        original_size: OriginalSize,
        max_growth_bytes: int,
    ) -> None:
        self._state = state
        self._original_size = original_size
        self._max_growth_bytes = max_growth_bytes  # as the last pass with that option set it
        self.model = state.model
        self.info = info
        self.choice = choice
        self.input_shapes = input_shapes
        self.edit: AppliedEdit | None = None  # if an edit made this step, and changed something
        self.array: Array | None = None  # the values that its edit was given
        self.calibration: Calibration | None = None  # that its pass was given
        self._reference: Step | None = None
        self._rewritten_by: tuple[str, ...] = ()  # the passes so far that changed something

    @staticmethod
    def original(model: ir.Model) -> "Step":
        nodes = count_nodes(model)
        info = StepInfo("original", nodes_before=nodes, nodes_after=nodes)
        state = _State(model, known=None, complete=False)
        return Step(state, info, None, {}, OriginalSize(model), MAX_GROWTH_BYTES)

    @property
    def reference(self) -> "Step":
        """The latest edit on the way here, or else the original. From there on, a name keeps its meaning."""
        return self._reference or self

    @property
    def depends_on_inputs(self) -> bool:
        """Whether its pass took the current inputs' shapes or values, so that other inputs make another step."""
        budget = self.choice.budget if self.choice else None
        has_own_samples = budget is not None and budget.inputs is not None
        return bool(self.input_shapes) or (self.calibration is not None and not has_own_samples)

    @property
    def facts(self) -> Facts:
        return self._state.facts

    @property
    def program(self) -> Program:
        return self._state.program

    def then(
        self,
        choice: PassChoice,
        input_shapes: InputShapes | None = None,
        limit: int | None = None,
        array: Array | None = None,
        calibration: Calibration | None = None,
    ) -> "Step":
        """Applies a pass or an edit, and returns the next step.

        `input_shapes` are those to freeze. With a `limit`, the pass stops after that many rewrites and prints no log.
        `array` holds the values in the file that an edit names, and `calibration` what a quantizing pass needs.
        """
        chosen = find_pass(choice.name)
        options = chosen.parse_options(choice.options)
        if chosen.effect:
            return self._edited(chosen, PassChoice(choice.name, options), array)
        state = self._state
        with without_garbage_collection():
            model = state.spare or state.model.clone()
            state.spare = None
            budget = GrowthBudget(model, self._original_size, self._max_growth_bytes)
            editor = Editor(model, self.facts, input_shapes or {}, limit, budget)
            editor.earlier_node_names = state.node_names
            editor.calibration = calibration
            with suppress(LimitReached):
                chosen.run(editor, **options)
            if editor.rewrites:
                editor.drop_unused_weights()
                keep_sparse(state.model, model)
                after = _State(model, editor.facts, complete=not chosen.reveals_shapes, earlier_names=state.node_names)
            else:
                after = state
                state.spare = model
            info = StepInfo(
                name=choice.name,
                nodes_before=self.info.nodes_after,
                nodes_after=len(after.contents),
                diff=diff(state.contents, after.contents),
                rewrites=tuple(editor.rewrites),
                declined=tuple(each for each in editor.declined if each.node in after.contents),
                notes=tuple(editor.notes),
            )
        if limit is None:
            _report(info)
        step = Step(
            after, info, replace(choice, options=options), input_shapes or {}, self._original_size, budget.limit
        )
        step.calibration = calibration
        step._reference = self.reference
        step._rewritten_by = (*self._rewritten_by, choice.name) if editor.rewrites else self._rewritten_by
        return step

    def _edited(self, edit: Pass, choice: PassChoice, array: Array | None) -> "Step":
        """Applies an edit, or raises EditRefused. The new step is its own reference, unless nothing changed."""
        state = self._state
        with without_garbage_collection():
            model = state.model.clone()
            # What the user asks for by name may make the file as large as it needs to be.
            budget = GrowthBudget(model, self._original_size, sys.maxsize)
            editor = ModelEditor(state.model, self.facts, budget, model, self._rewritten_by)
            editor.earlier_node_names = state.node_names
            editor.array = array
            try:
                edit.run(editor, **choice.options)
                after = _State(model, editor.finish(), True, state.node_names) if editor.rewrites else state
            except (Decline, UsageError) as reason:
                ending = "" if str(reason).endswith(("?", ".")) else "."
                raise EditRefused(f"{edit.name} is refused: {reason}{ending}") from None
        info = StepInfo(
            name=choice.name,
            nodes_before=self.info.nodes_after,
            nodes_after=len(after.contents),
            diff=_edit_diff(state.contents, after.contents, editor.rewrites),
            rewrites=tuple(editor.rewrites),
            declined=tuple(each for each in editor.declined if each.node in after.contents),
            notes=tuple(editor.notes),
            effect=edit.effect,
        )
        _report(info)
        size = OriginalSize(model) if editor.rewrites else self._original_size
        step = Step(after, info, choice, {}, size, self._max_growth_bytes)
        step.array = array
        step._rewritten_by = self._rewritten_by
        if editor.rewrites:
            step.edit = AppliedEdit(self, editor.interface)
        else:
            step._reference = self.reference
        return step

    def replayed_on(self, before: "Step", limit: int | None = None) -> "Step":
        """Applies this step's pass, with the same options, to another step."""
        assert self.choice is not None
        # The weights that were rounded for this step may not be those of the other.
        calibration = self.calibration and self.calibration.without_memory()
        return before.then(self.choice, self.input_shapes, limit, self.array, calibration)


def stages_of(history: Sequence[Step]) -> list[list[Step]]:
    """Splits a history before each edit. A stage is a reference with the passes that follow it."""
    stages: list[list[Step]] = []
    for step in history:
        if step.edit is not None or not stages:
            stages.append([])
        stages[-1].append(step)
    return stages


def _edit_diff(old: Contents, new: Contents, rewrites: Sequence[Rewrite]) -> GraphDiff:
    """The diff, with the nodes whose weights an edit replaced under the same names."""
    found = diff(old, new)
    changed = {*found.changed, *(name for rewrite in rewrites for name in rewrite.changed if name in old)}
    return replace(found, changed=tuple(name for name in new if name in changed))


def _report(info: StepInfo) -> None:
    if not _log.isEnabledFor(logging.INFO):
        return
    for text in (*map(describe_rewrite, info.rewrites), *info.notes):
        _log.info("%s: %s", info.name, text)
    for each in info.declined:
        _log.debug("%s: left %s: %s", info.name, each.node, each.reason)
