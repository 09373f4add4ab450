"""Asks ONNX Runtime where it puts a model's nodes, without running the model."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from onnxscope.engine.backends.onnxruntime.assignment import AssignedNode, NodeFinder, read_assignment
from onnxscope.engine.backends.onnxruntime.library import session_settings
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.model_file import ModelFile
from onnxscope.engine.backends.onnxruntime.native_output import NativeOutput
from onnxscope.engine.backends.onnxruntime.providers import CPU_PROVIDER, Provider
from onnxscope.engine.graph.identity import set_origins
from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.graph.values import name_of
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.standard_bodies import has_function_body
from onnxscope.engine.passes.decompose import inline_function_body
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.growth import GrowthBudget, OriginalSize
from onnxscope.engine.passes.inline_functions import inline
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import ModelError

_VERBOSE = 0


@dataclass(frozen=True)
class Survey:
    """What ONNX Runtime tells of one model on one provider."""

    program: Program  # with its functions inlined; each call's origins are the given model's nodes
    facts: Facts
    assigned: Sequence[AssignedNode]
    log: str
    optimized: Sequence[OrtNode]  # with the copies; empty where the provider compiles
    rewritten: Sequence[OrtNode] = ()  # the graph at the time when its nodes were assigned


def with_functions_inlined(source: ir.Model) -> ir.Model:
    """The nodes that ONNX Runtime makes by inlining have no names, so inlining is done here, with names."""
    model = with_definitions(source)
    for node in model.graph.all_nodes():
        set_origins(node, [name_of(node)])
    if model.functions:
        inline(_editor(model, {}), dict(model.functions))
    return model


def take_survey(source: ir.Model, provider: Provider, options: RunOptions) -> Survey:
    model = with_functions_inlined(source)
    survey, file = _ask(model, provider, options)
    decomposed = survey
    while any(not node.name for node in decomposed.assigned) and _decompose_missing(model, decomposed):
        decomposed, _ = _ask(model, provider, options)
    if decomposed is not survey:
        survey = _with_names(survey, decomposed)
    if options.level == "none":
        return survey
    settings = session_settings(replace(options, level="basic"))
    settings.add_session_config_entry("session.disable_prepacking", "1")
    try:
        _, rewritten = file.open_and_read(Provider(CPU_PROVIDER), settings)
    except ModelError:  # The chosen provider has operators that the CPU's lacks.
        return survey
    return replace(survey, rewritten=rewritten)


def _ask(model: ir.Model, provider: Provider, options: RunOptions) -> tuple[Survey, ModelFile]:
    program = flatten(model)
    file = ModelFile(model, program.outputs)
    settings = session_settings(options)
    settings.log_severity_level = _VERBOSE
    output = NativeOutput()
    optimized: Sequence[OrtNode] = ()
    if provider.compiles:
        session = file.open(provider, settings, output)
    else:
        session, optimized = file.open_and_read(provider, settings, output)
    assigned = read_assignment(session)
    with NativeOutput():  # It logs its end too.
        del session
    return Survey(program, infer_shapes(model), assigned, output.text, optimized), file


def _decompose_missing(model: ir.Model, survey: Survey) -> bool:
    """Inlines ONNX's function bodies for the nodes that the record lacks, as ONNX Runtime did. True if it did any."""
    finder = NodeFinder(survey.program, survey.assigned)
    present = {call for node in survey.assigned for call in finder.calls_of(node)}
    # An operator with a kernel is missing only where it was fused or folded.
    missing = {call.name for call in survey.program.all_calls() if call not in present and has_function_body(call)}
    editor = _editor(model, survey.facts)
    for node in editor.nodes():
        if name_of(node) in missing and not Provider(CPU_PROVIDER).has_kernel(node.op_type):
            with editor.attempt(node):
                inline_function_body(editor, node)
    return bool(editor.rewrites)


def _with_names(survey: Survey, decomposed: Survey) -> Survey:
    """Gives the record's unnamed nodes the names of their counterparts in the decomposed model.

    That model's own record cannot stand in for it, because ONNX Runtime folds more of what is decomposed beforehand.
    """
    known = {call.name for call in survey.program.all_calls()}
    finder = NodeFinder(decomposed.program, decomposed.assigned)
    placed = {call: node for node in decomposed.assigned if (call := finder.named_by(node.name, node.op))}
    unclaimed = defaultdict(list)
    for call in decomposed.program.all_calls():
        if call.name not in known:
            unclaimed[call.op].append(call)
    row_by_name = {node.name: node.row for node in survey.assigned if node.name}
    same_rows = {(row_by_name[node.name], node.row) for node in decomposed.assigned if node.name in row_by_name}

    def likeness(node: AssignedNode, call: Call) -> int:
        counterpart = placed.get(call)
        if counterpart is None:
            return 1
        if counterpart.provider != node.provider:
            return 0
        return 3 if (node.row, counterpart.row) in same_rows else 2

    assigned = []
    for node in survey.assigned:
        candidates = () if node.name else unclaimed[node.op]
        best = max(candidates, key=partial(likeness, node), default=None)
        if best is None or not likeness(node, best):
            assigned.append(node)
        else:
            unclaimed[node.op].remove(best)
            assigned.append(replace(node, name=best.name))
    log = survey.log + decomposed.log
    return replace(survey, program=decomposed.program, facts=decomposed.facts, assigned=assigned, log=log)


def _editor(model: ir.Model, facts: Facts) -> Editor:
    return Editor(model, facts, {}, None, GrowthBudget(model, OriginalSize(model), sys.maxsize))
