"""Steps. A pass turns one step into the next and leaves the first untouched; they share their weights."""

import logging
from functools import cached_property

import onnx_ir as ir

from onnxscope.engine.graph.identity import count_nodes
from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.graph.snapshot import diff
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import check_options, find_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.records.steps import PassChoice, StepInfo, describe_rewrite

_log = logging.getLogger("onnxscope.passes")


class Step:
    def __init__(self, model: ir.Model, info: StepInfo, choice: PassChoice | None, before: "Step | None") -> None:
        self.model = model
        self.info = info
        self.choice = choice
        self._before = before

    @staticmethod
    def original(model: ir.Model) -> "Step":
        return Step(model, StepInfo("original", count_nodes(model), count_nodes(model)), None, None)

    @cached_property
    def facts(self) -> Facts:
        if self._before is None:
            return infer_shapes(self.model)
        # Only a value that has become constant can teach inference more.
        if not self.info.rewrites or not find_pass(self.info.name).makes_constants:
            return self._before.facts
        return infer_shapes(self.model, self._before.facts)

    @cached_property
    def program(self) -> Program:
        return flatten(self.model)

    def then(self, choice: PassChoice) -> "Step":
        check_options(choice)
        editor = Editor(self.model.clone(), self.facts)
        find_pass(choice.name).run(editor, **choice.options)
        editor.drop_unused_weights()
        model, changes = editor.model, diff(self.model, editor.model)
        info = StepInfo(
            choice.name,
            self.info.nodes_after,
            count_nodes(model),
            changes,
            tuple(editor.rewrites),
            tuple(editor.declined),
        )
        for rewrite in info.rewrites:
            _log.info("%s: %s", choice.name, describe_rewrite(rewrite))
        for each in info.declined:
            _log.debug("%s: left %s: %s", choice.name, each.node, each.reason)
        return Step(model, info, choice, self)
