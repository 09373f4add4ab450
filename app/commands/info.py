"""`info`: what is in a model."""

from collections import defaultdict
from collections.abc import Sequence

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.placement import show_partitions, show_remedies
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, working
from onnxscope.app.worker import workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.backends import CostEstimate, NodeProblem, RunOptions
from onnxscope.engine.records.errors import FallbackError, UsageError
from onnxscope.engine.records.graph import TensorInfo
from onnxscope.engine.records.summaries import ModelSummary
from onnxscope.engine.text.backends import describe_adapter
from onnxscope.engine.text.costs import describe_estimated_flops
from onnxscope.engine.text.generation import PART_COLUMNS, cache_groups, folder_facts, part_cells, with_cache_grouped
from onnxscope.engine.text.providers import describe_partitions, parse_provider_options, require_no_islands
from onnxscope.engine.text.wording import counted, format_bytes, format_shape, listed


def info(
    *,
    model: o.Model,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    adapter: o.Adapter = None,
    provider: o.PlacingProvider = None,
    provider_options: o.ProviderOption = None,
    level: o.OrtLevel = "all",
    no_fallback: o.NoFallback = False,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Show a model's inputs, outputs, operators, parameters and FLOPs, and what would fall back to the CPU."""
    if provider is None and (provider_options or level != "all"):
        raise UsageError("--provider-option and --ort-level need a --provider.")
    report = None
    with working(verbosity) as worker:
        recipe = open_model(worker, model, inputs, keep_inputs)
        summary = worker.run(recipe, workflows.summarize_model, adapter)
        if provider is not None:
            options = RunOptions(
                backend="onnxruntime",
                fallback=not no_fallback,
                provider=provider,
                provider_options=parse_provider_options(provider_options or ()),
                level=level,
            )
            report = worker.run(recipe, workflows.place_step, options)
    if as_json:
        show_json(schema.info_fields(summary, report))
    else:
        _show(summary)
        if report:
            say(f"\n{report.runtime}\n{describe_partitions(report.partitions)}.")
            show_partitions(report.partitions, every_one=verbosity > 0)
            show_remedies(report.findings)
        elif summary.estimate:
            _show_placement(summary.estimate)
    if no_fallback and report:
        require_no_islands(report.partitions)
    elif no_fallback:
        _require_no_fallbacks(summary)


def _require_no_fallbacks(summary: ModelSummary) -> None:
    estimate = summary.estimate
    if estimate is not None and (problems := estimate.fallbacks + estimate.unsupported):
        raise FallbackError(f"{counted(len(problems), 'node')} would not run on the GPU.")
    if estimate is None or estimate.unsized_nodes:
        raise FallbackError("Only a run can tell where some nodes go. Use `run --no-fallback`.")


def _show(summary: ModelSummary) -> None:
    model = summary.model
    show_facts([
        ("File", f"{model.path} ({format_bytes(model.size_bytes)})"),
        ("Producer", model.producer or "unknown"),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())),
        ("Nodes", f"{model.nodes:,}"),
        ("Parameters", f"{model.parameters:,} ({format_bytes(model.parameter_bytes)})"),
        ("Work per run", _describe_work(summary)),
        *(folder_facts(model.folder) if model.folder else ()),
    ])  # fmt: skip
    if model.folder and len(model.folder.parts) > 1:
        show_table(PART_COLUMNS, map(part_cells, model.folder.parts), numbers=[3])
    used = {each.name: format_shape(each.shape) for each in summary.inputs}
    rows = [
        ("input", *_tensor_cells(shown), used.get(group[0].name, "")) for shown, group in cache_groups(model.inputs)
    ]
    rows += [("output", *_tensor_cells(each), "") for each in with_cache_grouped(model.outputs)]
    show_table(("", "Name", "Type", "Shape", "Counted at"), rows)
    # Constant nodes count as weights, so the others add up to the model's nodes.
    counts = [(op, f"{count:,}") for op, count in model.operators.items() if op != "Constant"]
    show_table(("Operator", "Nodes"), counts, numbers=[1])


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
