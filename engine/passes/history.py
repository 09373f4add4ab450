"""Steps. A pass turns one step into the next and leaves the first untouched; they share their weights."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import onnx_ir as ir

from onnxscope.engine.graph.collector import without_garbage_collection
from onnxscope.engine.graph.identity import count_nodes
from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.graph.snapshot import Contents, diff, node_contents
from onnxscope.engine.graph.sparse import keep_sparse
from onnxscope.engine.graph.values import name_of
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.passes.editor import Editor, LimitReached
from onnxscope.engine.passes.growth import MAX_GROWTH_BYTES, GrowthBudget, OriginalSize
from onnxscope.engine.records.steps import PassChoice, StepInfo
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


class Step:
    """A model after some passes, with the log of the last one."""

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

    @staticmethod
    def original(model: ir.Model) -> "Step":
        nodes = count_nodes(model)
        info = StepInfo("original", nodes_before=nodes, nodes_after=nodes)
        state = _State(model, known=None, complete=False)
        return Step(state, info, None, {}, OriginalSize(model), MAX_GROWTH_BYTES)

    @property
    def facts(self) -> Facts:
        return self._state.facts

    @property
    def program(self) -> Program:
        return self._state.program

    def then(self, choice: PassChoice, input_shapes: InputShapes | None = None, limit: int | None = None) -> "Step":
        """Applies a pass, and returns the next step.

        `input_shapes` are those to freeze. With a `limit`, the pass stops after that many rewrites and prints no log.
        """
        chosen = find_pass(choice.name)
        options = chosen.parse_options(choice.options)
        state = self._state
        with without_garbage_collection():
            model = state.spare or state.model.clone()
            state.spare = None
            budget = GrowthBudget(model, self._original_size, self._max_growth_bytes)
            editor = Editor(model, self.facts, input_shapes or {}, limit, budget)
            editor.earlier_node_names = state.node_names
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
        return Step(
            after, info, PassChoice(choice.name, options), input_shapes or {}, self._original_size, budget.limit
        )

    def replayed_on(self, before: "Step", limit: int | None = None) -> "Step":
        """Applies this step's pass, with the same options, to another step."""
        assert self.choice is not None
        return before.then(self.choice, self.input_shapes, limit)


def _report(info: StepInfo) -> None:
    if not _log.isEnabledFor(logging.INFO):
        return
    for text in (*map(describe_rewrite, info.rewrites), *info.notes):
        _log.info("%s: %s", info.name, text)
    for each in info.declined:
        _log.debug("%s: left %s: %s", info.name, each.node, each.reason)
