"""`profile`: where a run's time and memory go."""

from dataclasses import asdict
from typing import Any

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, warn, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.text import counted, format_bytes, format_flops, format_ms, listed

_KERNELS_SHOWN = 15


def profile(
    model: o.Model,
    sources: o.Sources = None,
    shapes: o.Shapes = None,
    dims: o.Dims = None,
    seed: o.Seed = 0,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    backend: o.BackendChoice = "auto",
    adapter: o.Adapter = None,
    no_fallback: o.NoFallback = False,
    memory: o.Memory = "plan",
    warmup: o.Warmup = 1,
    runs: o.Runs = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
    debug: o.Debug = False,
) -> None:
    """Measure a model's latency, kernels, memory and descriptors."""
    where = RunOptions(backend=backend, adapter=adapter, fallback=not no_fallback, memory=memory)
    with working(verbosity, debug) as worker:
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        recipe = Recipe(model, o.input_options(sources, shapes, dims, seed), choices)
        result = worker.call(jobs.profile, recipe, where, warmup, runs)
    if as_json:
        show_json(_as_json(result))
    else:
        _show(result, len(result.kernels) if verbosity else _KERNELS_SHOWN)
    for note in result.notes:
        warn(note, "note")


def _as_json(result: Profile) -> dict[str, Any]:
    fields = asdict(result)
    del fields["shaders"]
    return {"model": {"sha256": fields.pop("model_sha256"), "inputs": fields.pop("inputs")}, **fields}


def _show(result: Profile, most: int) -> None:
    latency, memory, kernels = result.latency_ms, result.memory, result.kernels
    spread = f"p10 {format_ms(latency.p10)}, p90 {format_ms(latency.p90)}, {counted(len(latency.samples), 'run')}"
    facts = [("Backend", result.describe_device()), ("Passes", ", ".join(result.passes) or "none")]
    facts += [("Input", each.describe()) for each in result.inputs]
    facts += [("Latency", f"{format_ms(latency.median)} on the host's clock ({spread})")]
    if result.gpu_span_ms is not None:
        facts += [("GPU span", f"{format_ms(result.gpu_span_ms)} by GPU timestamps")]
    facts += [
        ("First run", f"{format_ms(result.first_run_ms)}, with planning and compilation"),
        ("Work", f"{format_flops(sum(each.flops for each in kernels))} in {counted(len(kernels), 'kernel')}"),
        ("Memory", f"{format_bytes(memory.peak_bytes)} at the peak: {memory.describe()}"),
    ]
    if result.descriptors:
        facts += [("Descriptors", result.descriptors.describe())]
    show_facts(facts)

    total = sum(each.time_ms for each in kernels) or 1
    slowest = sorted(kernels, key=lambda each: -each.time_ms)[:most]
    rows = [
        (
            each.name,
            each.op,
            each.variant,
            f"{each.device} / {each.clock}",
            format_ms(each.time_ms),
            f"{each.time_ms / total:.1%}",
        )
        for each in slowest
    ]
    show_table(("Node", "Operator", "Kernel", "Device / clock", "Time", "Share"), rows, numbers=[4, 5])
    if len(kernels) > most:
        say(f"and {counted(len(kernels) - most, 'faster kernel')}; -v or --json lists all.", "dim")
    for reason in dict.fromkeys(each.fallback_reason for each in kernels if each.fallback_reason):
        nodes = dict.fromkeys(each.name for each in kernels if each.fallback_reason == reason)
        say(f"On the CPU, because {reason}: {listed(list(nodes), 3)}", "yellow")
