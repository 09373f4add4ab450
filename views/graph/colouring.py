"""What the colours on the graph mean."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxscope.engine.records.graph import GraphIndex
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.engine.records.text import format_ms
from onnxscope.views.theme import AMBER, GREEN, GREY, KIND_COLOURS, RED, kind_of

_HEAT = ((0.5, "#c1271d"), (0.2, "#e8702a"), (0.05, "#f0b941"), (0.0, "#9db4c8"))


@dataclass(frozen=True)
class Colouring:
    """Nodes without a colour are drawn faintly."""

    colours: Mapping[str, str] = field(default_factory=dict)
    legend: tuple[tuple[str, str], ...] = ()
    badges: Mapping[str, str] = field(default_factory=dict)


def by_kind(index: GraphIndex, profile: Profile | None) -> Colouring:
    kinds = {node.name: kind_of(node.op) for node in index.graph.nodes}
    present = set(kinds.values())
    legend = tuple((kind, colour) for kind, colour in KIND_COLOURS.items() if kind in present)
    return Colouring({name: KIND_COLOURS[kind] for name, kind in kinds.items()}, legend, _time_badges(index, profile))


def by_change(index: GraphIndex, diff: GraphDiff, before: bool) -> Colouring:
    """The graph before a pass shows what it removes, and the graph after it what it added."""
    marks = {"removed": (diff.removed, RED)} if before else {"added": (diff.added, GREEN)}
    marks["changed"] = diff.changed, AMBER
    colours, badges = {}, {}
    for word, (names, colour) in marks.items():
        for name in names:
            holder = index.outermost(name)
            colours[holder], badges[holder] = (colour, word) if holder == name else (AMBER, "changed")
    return Colouring(
        colours, tuple((f"{len(names):,} {word}", colour) for word, (names, colour) in marks.items()), badges
    )


def by_time(index: GraphIndex, profile: Profile | None) -> Colouring:
    if profile is None:
        return Colouring(legend=(("Press Profile to measure this step", GREY),))
    times = _node_times(index, profile)
    slowest = max(times.values(), default=0.0)
    colours = {name: next(c for share, c in _HEAT if time >= share * slowest) for name, time in times.items()}
    legend = tuple((f"from {format_ms(share * slowest)}" if share else "faster", colour) for share, colour in _HEAT)
    return Colouring(colours, legend, _time_badges(index, profile))


def _node_times(index: GraphIndex, profile: Profile) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    for kernel in profile.kernels:
        if (node := index.find(kernel.name, kernel.nodes)) is not None:
            times[index.outermost(node.name)] += kernel.time_ms
    return times


def _time_badges(index: GraphIndex, profile: Profile | None) -> dict[str, str]:
    if profile is None:
        return {}
    found = (index.find(kernel.name, kernel.nodes) for kernel in profile.kernels if kernel.fallback_reason)
    on_cpu = {index.outermost(node.name) for node in found if node}
    return {name: "CPU " * (name in on_cpu) + format_ms(time) for name, time in _node_times(index, profile).items()}
