"""`info`: what is in a model."""

from collections import defaultdict
from collections.abc import Sequence

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, working
from onnxscope.app.worker import workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.backends import CostEstimate, NodeProblem
from onnxscope.engine.records.graph import TensorInfo
from onnxscope.engine.records.summaries import ModelSummary
from onnxscope.engine.text.backends import describe_adapter
from onnxscope.engine.text.costs import describe_estimated_flops
from onnxscope.engine.text.wording import counted, format_bytes, format_shape, listed


def info(
    *,
    model: o.Model,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    adapter: o.Adapter = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Show a model's inputs, outputs, operators, parameters and FLOPs, and what would fall back to the CPU."""
    with working(verbosity) as worker:
        summary = worker.run(open_model(worker, model, inputs, keep_inputs), workflows.summarize_model, adapter)
    if as_json:
        show_json(schema.info_fields(summary))
    else:
        _show(summary)


def _show(summary: ModelSummary) -> None:
    model = summary.model
    show_facts([
        ("File", f"{model.path} ({format_bytes(model.size_bytes)})"),
        ("Producer", model.producer or "unknown"),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())),
        ("Nodes", f"{model.nodes:,}"),
        ("Parameters", f"{model.parameters:,} ({format_bytes(model.parameter_bytes)})"),
        ("Work per run", _describe_work(summary)),
    ])  # fmt: skip
    used = {each.name: format_shape(each.shape) for each in summary.inputs}
    rows = [("input", *_tensor_cells(each), used.get(each.name, "")) for each in model.inputs]
    rows += [("output", *_tensor_cells(each), "") for each in model.outputs]
    show_table(("", "Name", "Type", "Shape", "Counted at"), rows)
    show_table(("Operator", "Nodes"), [(op, f"{count:,}") for op, count in model.operators.items()], numbers=[1])
    if summary.estimate:
        _show_placement(summary.estimate)


def _describe_work(summary: ModelSummary) -> str:
    if summary.estimate is None:
        return f"not counted: {summary.note}"
    return describe_estimated_flops(summary.estimate)


def _tensor_cells(tensor: TensorInfo) -> tuple[str, str, str]:
    return tensor.name, tensor.dtype or "unknown", format_shape(tensor.shape)


def _show_placement(estimate: CostEstimate) -> None:
    where = describe_adapter(estimate.adapter) if estimate.adapter else "a device with WebGPU's default limits"
    what = counted(len(estimate.fallbacks), "node") if estimate.fallbacks else "nothing"
    say(f"\nOn {where}, {what} would fall back to the CPU.")
    _show_problems(estimate.fallbacks)
    if estimate.unsupported:
        say(f"{counted(len(estimate.unsupported), 'node')} cannot run at all.", "bold red")
        _show_problems(estimate.unsupported)


def _show_problems(problems: Sequence[NodeProblem]) -> None:
    groups = defaultdict(list)
    for each in problems:
        groups[each.op, each.reason].append(each.node)
    for (op, reason), nodes in groups.items():
        say(f"  {len(nodes):,} × {op}: {reason} ({listed(nodes, 3)})")
