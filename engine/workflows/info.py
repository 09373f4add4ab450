"""What is in a model, what a run of it would cost, and what this machine offers."""

from collections.abc import Mapping
from dataclasses import replace

from onnxscope.engine.backends.wgpu.cost_estimate import estimate_program_cost
from onnxscope.engine.gpu import adapters
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.graph.snapshot import snapshot
from onnxscope.engine.ops.essentials import essentials_of, signatures_of
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.engine.records.backends import AdapterInfo, CostEstimate
from onnxscope.engine.records.errors import DeviceError, InternalError, ModelError, UsageError
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo
from onnxscope.engine.records.steps import PassInfo
from onnxscope.engine.records.summaries import ModelSummary
from onnxscope.engine.workflows.workspace import StepContext, workflow


def list_adapters() -> tuple[AdapterInfo, ...]:
    """The GPU adapters, the default one first."""
    return tuple(adapter.info for adapter in adapters.list_adapters())


def list_passes() -> tuple[PassInfo, ...]:
    """The passes, in the order that suits them."""
    return tuple(each.info for each in PASSES.values())


def list_edits() -> tuple[PassInfo, ...]:
    """The edits, with their options."""
    return tuple(each.info for each in EDITS.values())


@workflow
def model_info(context: StepContext) -> ModelInfo:
    return context.workspace.info


@workflow
def step_graph(context: StepContext, shapes: bool = True, actual_shapes: bool = False) -> GraphSnapshot:
    """The step's nodes and tensors. Without `shapes`, nothing is inferred, which is quicker.

    With `actual_shapes`, dynamic dimensions have the sizes that follow from the current inputs.
    """
    facts: Facts = {}
    if actual_shapes:
        facts = facts_at(context, {info.name: info.shape for info in context.inputs})
    elif shapes:
        facts = context.step.facts
        if context.number == 0:
            context.workspace.stale_annotations.warn(facts)
    graph = snapshot(context.step.model, facts, context.workspace.scopes, kind_of, essentials_of)
    return replace(graph, signatures=signatures_of(graph))


def facts_at(context: StepContext, input_shapes: Mapping[str, tuple[int, ...]]) -> Facts:
    """The step's types and shapes for inputs of these shapes. Those of fused nodes come from its reference."""
    reference = context.step.reference
    facts = infer_shapes(reference.model, None, input_shapes)
    if context.step.model is reference.model:
        return facts
    return infer_shapes(context.step.model, facts, input_shapes)


@workflow
def estimate_cost(context: StepContext, adapter: str | None = None, by_node: bool = False) -> CostEstimate:
    """The FLOPs of a run and the nodes that would leave the GPU, without running."""
    context.progress("Estimating each node's cost")
    step = context.step
    feeds = context.workspace.feeder.feeds_for(step, constants_only=True)
    facts = facts_at(context, {info.name: info.shape for info in feeds.infos})
    if adapter is None and not adapters.list_adapters():
        return estimate_program_cost(step.program, feeds, facts, Capabilities(), None, by_node)
    found = adapters.choose_adapter(adapter)
    return estimate_program_cost(step.program, feeds, facts, found.capabilities(), found.info, by_node)


@workflow
def summarize_model(context: StepContext, adapter: str | None) -> ModelSummary:
    """The model's facts, with a cost estimate where its inputs allow one."""
    model = context.workspace.info
    try:
        inputs = context.inputs
    except UsageError as error:
        return ModelSummary(model, (), None, note=str(error))
    try:
        return ModelSummary(model, inputs, estimate_cost(context, adapter))
    except InternalError:
        raise
    except (ModelError, DeviceError) as error:
        return ModelSummary(model, inputs, None, note=str(error))
