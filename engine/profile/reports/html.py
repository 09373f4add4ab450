"""One HTML page that reports a whole profile, and loads nothing from elsewhere."""

import math
from pathlib import Path

import jinja2

from onnxscope.engine.profile.reports.charts import Axis, Chart
from onnxscope.engine.profile.reports.diagram import Diagram
from onnxscope.engine.profile.reports.folding import fold_graph
from onnxscope.engine.records.captures import ProfiledStep
from onnxscope.engine.records.profile import DevicePeaks, KernelRecord, Profile, RunKind, Sweep
from onnxscope.engine.text import costs, kernels, memory, modules
from onnxscope.engine.text import profile as profile_text
from onnxscope.engine.text import steps as step_text
from onnxscope.engine.text import wording as text
from onnxscope.engine.text.inputs import describe_input
from onnxscope.engine.text.profile import RUN_TITLES

_MIB = 2**20


def report_text(name: str, profile: Profile, sweep: Sweep | None, step: ProfiledStep | None = None) -> str:
    """The HTML report of a profile, with a sweep, and its step's graph and history, where they are given."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    return environment.get_template("report.html").render(
        name=name,
        profile=profile,
        total=sum(each.time_ms for each in profile.kernels) or 1,
        text=text,
        profile_text=profile_text,
        describe_input=describe_input,
        costs=costs,
        kernels=kernels,
        memory=memory,
        modules=modules,
        root=modules.module_tree(profile),
        step_text=step_text,
        steps=step.steps if step else (),
        diagram=Diagram(fold_graph(step.graph, profile.kernels)) if step else None,
        bars=_bars(profile),
        timelines=[(title, _timeline(profile, run), _phases(profile, run)) for run, title in RUN_TITLES.items()],
        roofline=profile.ceilings and _roofline(profile, profile.ceilings),
        buffer_map=_buffer_map(profile),
        live=_live(profile),
        sweep=sweep,
        sweep_charts=_sweep(sweep) if sweep else (),
    )


def _kernel_axis(profile: Profile) -> Axis:
    return Axis("Kernel, in running order", -0.5, max(len(profile.kernels), 6) - 0.5)


def _kernel_style(kernel: KernelRecord) -> str:
    return "fallback" if kernel.fallback_reason else "dispatch"


def _kernel_tip(kernel: KernelRecord) -> str:
    return f"{kernel.name}\n{kernel.op}, {text.format_ms(kernel.time_ms)}"


def _striped(style: str, number: int) -> str:
    """Shades every other block, so that neighbours can be told apart."""
    return f"{style} odd" if number % 2 else style


def _bars(profile: Profile) -> Chart:
    slowest_ms = max((kernel.time_ms for kernel in profile.kernels), default=1)
    chart = Chart(_kernel_axis(profile), Axis("Time (ms)", 0, slowest_ms * 1.05))
    for kernel in profile.kernels:
        style = _kernel_style(kernel)
        chart.block(kernel.number - 0.4, 0, kernel.number + 0.4, kernel.time_ms, style, _kernel_tip(kernel))
    return chart


def _phases(profile: Profile, run: RunKind) -> list[str]:
    return list(dict.fromkeys(each.phase for each in profile.events if each.run == run))


def _timeline(profile: Profile, run: RunKind) -> Chart:
    events = [each for each in profile.events if each.run == run]
    end = max((each.start_ms + each.duration_ms for each in events), default=1)
    chart = Chart(Axis("Time (ms)", 0, end), Axis("", 0, 2, names=[(1.5, "Host"), (0.5, "GPU")]), height=116)
    for event in events:
        row = 1 if event.track == "host" else 0
        name = event.title if event.kernel is None else profile.kernels[event.kernel].name
        style = _striped(event.phase, event.kernel or 0)
        tip = f"{name}\n{text.format_ms(event.duration_ms)}"
        chart.block(event.start_ms, row + 0.1, event.start_ms + event.duration_ms, row + 0.9, style, tip)
    return chart


def _roofline(profile: Profile, peaks: DevicePeaks) -> Chart:
    plotted = [kernel for kernel in profile.kernels if kernel.gflops and kernel.bytes]
    intensities = [kernel.flops / kernel.bytes for kernel in plotted]
    throughputs = [peaks.gflops, *(kernel.gflops for kernel in plotted)]
    # Below this arithmetic intensity, a kernel is memory-bound.
    ridge = peaks.gflops / peaks.gbps
    left = min([ridge, *intensities]) / 2
    right = max([ridge, *intensities]) * 2
    x_axis = Axis("Arithmetic intensity (FLOP per byte)", left, right, logarithmic=True)
    y_axis = Axis("GFLOP/s", min(*throughputs, left * peaks.gbps) / 2, max(throughputs) * 2, logarithmic=True)
    chart = Chart(x_axis, y_axis, height=320)
    chart.line([(x, min(x * peaks.gbps, peaks.gflops)) for x in (left, ridge, right)], "limit")
    slowest_ms = max((kernel.time_ms for kernel in plotted), default=1)
    for intensity, kernel in zip(intensities, plotted, strict=True):
        radius = 2 + 7 * math.sqrt(kernel.time_ms / slowest_ms)
        tip = f"{_kernel_tip(kernel)}, {kernels.format_rate(kernel.gflops)} GFLOP/s"
        chart.dot(intensity, kernel.gflops, radius, _kernel_style(kernel), tip)
    return chart


def _buffer_map(profile: Profile) -> Chart:
    placed = list(zip(memory.addresses(profile), profile.allocations, strict=True))
    top = max((start + each.bytes for start, each in placed), default=1)
    chart = Chart(_kernel_axis(profile), Axis("Address (MiB)", 0, top / _MIB), height=260)
    for number, (start, each) in enumerate(placed):
        style = _striped("dispatch", number)
        tip = f"{each.tensor}\n{text.format_bytes(each.bytes)}"
        chart.block(
            each.first_kernel - 0.5, start / _MIB, each.last_kernel + 0.5, (start + each.bytes) / _MIB, style, tip
        )
    return chart


def _live(profile: Profile) -> Chart:
    live = memory.live_with_temporaries(profile)
    reserved = profile.memory.activation_bytes + profile.memory.temporary_bytes
    x_axis = _kernel_axis(profile)
    chart = Chart(x_axis, Axis("Activations (MiB)", 0, (reserved or 1) * 1.1 / _MIB), height=170)
    chart.line([(at + side, size / _MIB) for at, size in enumerate(live) for side in (-0.5, 0.5)], "")
    chart.line([(x, reserved / _MIB) for x in (x_axis.low, x_axis.high)], "limit")
    return chart


def _sweep(sweep: Sweep) -> list[Chart]:
    latencies = []
    peaks = []
    for point in sorted(sweep.points, key=lambda point: point.size):
        if point.latency_ms and point.memory:
            latencies.append((point.size, point.latency_ms.median))
            peaks.append((point.size, point.memory.peak_bytes / _MIB))
    if not latencies:
        return []
    return [_sweep_chart(sweep, "Latency (ms)", latencies), _sweep_chart(sweep, "Peak memory (MiB)", peaks)]


def _sweep_chart(sweep: Sweep, label: str, points: list[tuple[int, float]]) -> Chart:
    sizes = [size for size, _ in points]
    x_axis = Axis(sweep.dimension, 0, max(sizes) * 1.05, names=[(size, f"{size:,}") for size in sizes])
    y_axis = Axis(label, 0, max(value for _, value in points) * 1.1)
    chart = Chart(x_axis, y_axis, width=540)
    chart.line(points, "")
    for size, value in points:
        chart.dot(size, value, 4, "dispatch", f"{value:.4g}")
    return chart
