"""`info`: what is in a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.records.backends import NodeProblem
from onnxscope.engine.text.backends import describe_adapter
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_shape, listed


def info(
    *,
    model: o.Model,
    inputs: o.Inputs,
    adapter: o.Adapter = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Show a model's inputs, outputs, operators, parameters and FLOPs, and what would fall back to the CPU."""
    with working(verbosity) as worker:
        found = worker.call(jobs.describe, Recipe(model, inputs), adapter)
    if as_json:
        show_json(_as_json(found))
    else:
        _show(found)


def _as_json(found: jobs.Description) -> dict[str, Any]:
    model, forecast = asdict(found.model), found.forecast and asdict(found.forecast)
    for side in ("inputs", "outputs"):
        model[side] = [{key: each[key] for key in ("name", "dtype", "shape")} for each in model[side]]
    keys = ("adapter", "flops", "fallbacks", "unsupported", "unsized_nodes")
    run = {key: forecast[key] if forecast else None for key in keys}
    return {**model, "run_inputs": [asdict(each) for each in found.inputs], **run, "note": found.note or None}


def _show(found: jobs.Description) -> None:
    model, forecast = found.model, found.forecast
    flops = f"not counted: {found.note}"
    if forecast:
        left_out = f", without {counted(forecast.unsized_nodes, 'node')} whose shapes only a run can tell"
        flops = format_flops(forecast.flops) + (left_out if forecast.unsized_nodes else "")
    show_facts([
        ("File", f"{model.path} ({format_bytes(model.size_bytes)})"),
        ("Producer", model.producer or "unknown"),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())),
        ("Nodes", f"{model.nodes:,}"),
        ("Parameters", f"{model.parameters:,} ({format_bytes(model.parameter_bytes)})"),
        ("Work per run", flops),
    ])  # fmt: skip
    used = {each.name: format_shape(each.shape) for each in found.inputs}
    rows = [
        (
            role,
            each.name,
            each.dtype or "unknown",
            format_shape(each.shape),
            used.get(each.name, "") * (role == "input"),
        )
        for role, tensors in (("input", model.inputs), ("output", model.outputs))
        for each in tensors
    ]
    show_table(("", "Name", "Type", "Shape", "Counted at"), rows)
    show_table(("Operator", "Nodes"), [(op, f"{count:,}") for op, count in model.operators.items()], numbers=[1])
    if forecast:
        where = describe_adapter(forecast.adapter) if forecast.adapter else "a device with WebGPU's default limits"
        say()
        what = counted(len(forecast.fallbacks), "node") if forecast.fallbacks else "nothing"
        say(f"On {where}, {what} would fall back to the CPU.")
        _show_problems(forecast.fallbacks)
        if forecast.unsupported:
            say(f"{counted(len(forecast.unsupported), 'node')} cannot run at all.", "bold red")
            _show_problems(forecast.unsupported)


def _show_problems(problems: Sequence[NodeProblem]) -> None:
    groups = defaultdict(list)
    for each in problems:
        groups[each.op, each.reason].append(each.node)
    for (op, reason), nodes in groups.items():
        say(f"  {len(nodes):,} × {op}: {reason} ({listed(nodes, 3)})")
