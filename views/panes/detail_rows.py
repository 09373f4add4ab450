"""The names and values that the Details tab lists for a model, a node or a tensor."""

from collections.abc import Iterable, Sequence
from typing import Literal

from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo, NodeInfo, Signature, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.language import ModelFolder, cache_kind
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.records.skipped import SkippedRewrite
from onnxscope.engine.text.costs import describe_kernel_flops
from onnxscope.engine.text.generation import cache_groups, folder_facts, name_cache_group, part_cells
from onnxscope.engine.text.profile import CLOCK_NAMES
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_ms, format_tensor

Rows = Iterable[tuple[str, str]]


def skipped_node_text(skipped: SkippedRewrite, shown: NodeInfo) -> str:
    if skipped.relation != "itself":
        return f"its {skipped.relation}, {skipped.op} {skipped.node}"
    return "it" if skipped.node == shown.name else f"it as {skipped.op} {skipped.node}"


def tensor_text(tensor: TensorInfo) -> str:
    if tensor.preview:
        return f"{tensor.dtype} = {tensor.preview}"
    text = format_tensor(tensor.dtype, tensor.shape)
    return f"{text}, constant" if tensor.constant else text


def signature_of(node: NodeInfo, graph: GraphSnapshot) -> Signature:
    known = (each for each in graph.signatures if each.op == node.op and each.domain == node.domain)
    return next(known, Signature(node.op, node.domain, (), ()))


def operand_rows(graph: GraphSnapshot, names: Sequence[str], roles: Sequence[str], *, is_variadic: bool) -> Rows:
    """Yields a node's inputs or outputs, each described under the operator's name for it, or else its position."""
    last = len(roles) - 1
    for position, name in enumerate(names):
        if not name:
            continue
        if is_variadic and position >= last:
            role = f"{roles[last]}[{position - last}]"
        elif position <= last:
            role = roles[position]
        else:
            role = f"#{position}"
        tensor = graph.tensors[name]
        renamed = f"; the file calls it {tensor.name_in_file}" if tensor.name_in_file else ""
        yield name, f"{role}: {tensor_text(tensor)}{renamed}"


def rest_of_cache(tensor: TensorInfo, graph: GraphSnapshot, role: Literal["input", "output"]) -> list[str]:
    """The other tensors that share this one's box in the graph."""
    kind = cache_kind(tensor.name, tensor.shape)
    if kind is None:
        return []
    others = (name for name in (graph.inputs if role == "input" else graph.outputs) if name not in ("", tensor.name))
    return [name for name in others if cache_kind(name, graph.tensors[name].shape) == kind]


def folder_rows(folder: ModelFolder) -> Rows:
    yield from folder_facts(folder)
    for part in folder.parts:
        file, role, precision, size = part_cells(part)
        yield file, ""
        yield f"  {role}; {precision} precision; {size}", ""


def input_rows(graph: GraphSnapshot) -> Rows:
    for _, group in cache_groups([graph.tensors[name] for name in graph.inputs if name]):
        yield group[0].name, _group_text(group)


def _group_text(group: Sequence[TensorInfo]) -> str:
    """Describes a tensor. The first of a cache's tensors stands for all that are like it."""
    text = tensor_text(group[0])
    return text if len(group) == 1 else f"{text}, as are all of {name_cache_group([each.name for each in group])}"


def output_rows(graph: GraphSnapshot, model: ModelInfo) -> Rows:
    """Yields the graph's outputs as inferred, with the shape that the file declares where that is another."""
    declared = {tensor.name: tensor for tensor in model.outputs if tensor.shape is not None}
    for _, group in cache_groups([graph.tensors[name] for name in graph.outputs if name]):
        inferred = group[0]
        name = inferred.name
        text = _group_text(group)
        if name in declared and declared[name].shape != inferred.shape:
            text += f"; the file declares {tensor_text(declared[name])}"
        yield name, text


def default_size_rows(inputs: Sequence[InputInfo]) -> Rows:
    """Yields each dynamic dimension that was given a default, with that size."""
    sizes = {}
    for info in inputs:
        for assumption in info.assumed:
            dimension, _, size = assumption.rpartition("=")
            is_named = dimension in (info.declared_shape or ())
            sizes[dimension if is_named else f"{info.name}, {dimension}"] = size
    yield from sizes.items()


def cost_rows(
    nodes: Sequence[NodeInfo], graph: GraphSnapshot, kernels: Sequence[KernelRecord], estimate: CostEstimate | None
) -> Rows:
    """Yields the nodes' cost, from their profiled kernels if there are any, and else from the estimate."""
    if kernels:
        yield "FLOPs", describe_kernel_flops(kernels)
        yield "Memory traffic", format_bytes(sum(kernel.bytes for kernel in kernels))
    elif estimate:
        yield from _estimated_rows([node for node in nodes if node.name not in graph.bodies], estimate)
    inputs = {name for node in nodes for name in node.inputs if name}
    weight_bytes = sum(graph.tensors[name].bytes for name in inputs)
    if weight_bytes:
        yield "Weights", format_bytes(weight_bytes)
    if estimate and not kernels and len(nodes) == 1:
        name = nodes[0].name
        yield from (("On the CPU", problem.reason) for problem in estimate.fallbacks if problem.node == name)
        yield from (("Cannot run", problem.reason) for problem in estimate.unsupported if problem.node == name)


def _estimated_rows(nodes: Sequence[NodeInfo], estimate: CostEstimate) -> Rows:
    costs = [estimate.costs[node.name] for node in nodes if node.name in estimate.costs]
    if not costs:
        yield "FLOPs", "only a profile can tell"
        return
    unsized = len(nodes) - len(costs)
    caveat = f", without {counted(unsized, 'node')}" if unsized else ""
    flops = format_flops(sum(cost.flops for cost in costs))
    if any(cost.partial for cost in costs):
        flops = f"at least {flops}, in a loop that only a profile can count"
    elif not any(cost.calls for cost in costs):
        flops = "none, in a subgraph that is not counted as running"
    yield "FLOPs", flops + caveat
    yield "Activations", format_bytes(sum(cost.result_bytes for cost in costs)) + caveat


def measured_rows(kernels: Sequence[KernelRecord]) -> Rows:
    """Yields what a profile found for these kernels."""
    if not kernels:
        return
    clock = "GPU timestamps" if all(kernel.clock == "gpu" for kernel in kernels) else "host clock"
    clock = next((CLOCK_NAMES[kernel.clock] for kernel in kernels if not kernel.is_timed), clock)
    time_ms = sum(kernel.time_ms for kernel in kernels)
    yield "Time", f"{format_ms(time_ms)}, {clock}"
    title = "Kernel" if len(kernels) == 1 else f"{len(kernels):,} kernels"
    yield title, "; ".join(dict.fromkeys(kernel.variant for kernel in kernels))
    if counted_in := [kernel.allocated_bytes for kernel in kernels if kernel.allocated_bytes is not None]:
        yield "Memory in use", f"{format_bytes(max(counted_in))}, beside the weights"
    for reason in dict.fromkeys(kernel.fallback_reason for kernel in kernels if kernel.fallback_reason):
        yield "On the CPU", reason
    is_one_node = kernels[0].name == kernels[-1].name
    if is_one_node:
        _, _, output_shapes = kernels[0].shapes.rpartition(" → ")
        yield "Result", output_shapes
