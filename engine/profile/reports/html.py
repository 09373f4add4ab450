"""One HTML page that tells a whole profile, and loads nothing from elsewhere."""

import math
from pathlib import Path

import jinja2

from onnxscope.engine.profile.reports.charts import Axis, Chart
from onnxscope.engine.records.profile import DevicePeaks, Profile, RunKind, Sweep
from onnxscope.engine.text import kernels, memory
from onnxscope.engine.text import profile as profile_text
from onnxscope.engine.text import wording as text
from onnxscope.engine.text.inputs import describe_input
from onnxscope.engine.text.profile import RUN_TITLES

_MIB = 2**20


def report_text(name: str, profile: Profile, sweep: Sweep | None) -> str:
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
        kernels=kernels,
        memory=memory,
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


def _bars(profile: Profile) -> Chart:
    chart = Chart(
        _kernel_axis(profile), Axis("Time (ms)", 0, max((k.time_ms for k in profile.kernels), default=1) * 1.05)
    )
    for k in profile.kernels:
        style, tip = "fallback" if k.fallback_reason else "dispatch", f"{k.name}\n{k.op}, {text.format_ms(k.time_ms)}"
        chart.block(k.number - 0.4, 0, k.number + 0.4, k.time_ms, style, tip)
    return chart


def _phases(profile: Profile, run: RunKind) -> list[str]:
    return list(dict.fromkeys(each.phase for each in profile.events if each.run == run))


def _timeline(profile: Profile, run: RunKind) -> Chart:
    events = [each for each in profile.events if each.run == run]
    end = max((each.start_ms + each.duration_ms for each in events), default=1)
    chart = Chart(Axis("Time (ms)", 0, end), Axis("", 0, 2, names=[(1.5, "Host"), (0.5, "GPU")]), height=116)
    for each in events:
        row, name = (
            each.track == "host",
            each.title if each.kernel is None else profile.kernels[each.kernel].name,
        )
        style = each.phase + " odd" * ((each.kernel or 0) % 2)
        chart.block(
            each.start_ms,
            row + 0.1,
            each.start_ms + each.duration_ms,
            row + 0.9,
            style,
            f"{name}\n{text.format_ms(each.duration_ms)}",
        )
    return chart


def _roofline(profile: Profile, ceilings: DevicePeaks) -> Chart:
    points = [(k.flops / k.bytes, k) for k in profile.kernels if k.gflops and k.bytes]
    ridge, slowest = ceilings.gflops / ceilings.gbps, max((k.time_ms for _, k in points), default=1)
    xs, ys = [ridge, *(x for x, _ in points)], [ceilings.gflops, *(k.gflops for _, k in points)]
    across = Axis("FLOP per byte", min(xs) / 2, max(xs) * 2, logarithmic=True)
    chart = Chart(
        across, Axis("GFLOP/s", min(*ys, across.low * ceilings.gbps) / 2, max(ys) * 2, logarithmic=True), height=320
    )
    chart.line([(x, min(x * ceilings.gbps, ceilings.gflops)) for x in (across.low, ridge, across.high)], "limit")
    for x, k in points:
        tip = f"{k.name}\n{k.op}, {text.format_ms(k.time_ms)}, {kernels.format_rate(k.gflops)} GFLOP/s"
        chart.dot(
            x, k.gflops, 2 + 7 * math.sqrt(k.time_ms / slowest), "fallback" if k.fallback_reason else "dispatch", tip
        )
    return chart


def _buffer_map(profile: Profile) -> Chart:
    placed = list(zip(memory.addresses(profile), profile.allocations, strict=True))
    top = max((start + each.bytes for start, each in placed), default=1)
    chart = Chart(_kernel_axis(profile), Axis("Address (MiB)", 0, top / _MIB), height=260)
    for number, (start, each) in enumerate(placed):
        style, tip = "dispatch" + " odd" * (number % 2), f"{each.tensor}\n{text.format_bytes(each.bytes)}"
        chart.block(
            each.first_kernel - 0.5, start / _MIB, each.last_kernel + 0.5, (start + each.bytes) / _MIB, style, tip
        )
    return chart


def _live(profile: Profile) -> Chart:
    live, reserved = memory.live_by_kind(profile)["Activations"]
    chart = Chart(
        across := _kernel_axis(profile), Axis("Activations (MiB)", 0, (reserved or 1) * 1.1 / _MIB), height=170
    )
    chart.line([(at + side, size / _MIB) for at, size in enumerate(live) for side in (-0.5, 0.5)], "")
    chart.line([(x, reserved / _MIB) for x in (across.low, across.high)], "limit")
    return chart


def _sweep(sweep: Sweep) -> list[Chart]:
    ran = sorted(
        (p.size, p.latency_ms.median, p.memory.peak_bytes / _MIB) for p in sweep.points if p.latency_ms and p.memory
    )
    charts = []
    for column, label in ((1, "Latency (ms)"), (2, "Peak memory (MiB)")) if ran else ():
        points = [(each[0], each[column]) for each in ran]
        across = Axis(sweep.dimension, 0, ran[-1][0] * 1.05, names=[(size, f"{size:,}") for size, _ in points])
        charts.append(chart := Chart(across, Axis(label, 0, max(y for _, y in points) * 1.1), width=540))
        chart.line(points, "")
        for x, y in points:
            chart.dot(x, y, 4, "dispatch", f"{y:.4g}")
    return charts
