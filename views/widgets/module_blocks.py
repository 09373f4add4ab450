"""Modules as nested spans in a plot, for the flame graph and the timeline."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxscope.engine.records.profile import Event
from onnxscope.engine.text.modules import Measure, Module
from onnxscope.views.style.colours import KERNEL_PALETTE, kernel_classes
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.text import TextStyle

# Neighbours alternate between two shades, and each level has its own pair.
_MODULE_PALETTE = ("#9db4c8", "#bccbda", "#b3aecb", "#cdc9de", "#a3bfb4", "#c2d5cd")
# In a profile with more kernels, only modules with this share of the whole are opened, so that it draws quickly.
_MAX_KERNELS_IN_FULL = 3000
_SHARE_TO_OPEN = 0.02


class Span(NamedTuple):
    """A module's extent along a plot, and its depth in the tree."""

    module: Module
    start: float
    end: float
    depth: int


def add_up_opened(root: Module, measure: Measure) -> Iterator[None]:
    """Has the modules that a plot opens find their children and totals, which they keep. It yields after each piece."""
    opened = [root]
    for module in opened:  # The list grows.
        yield
        _ = module.submodules
        for each in Measure:
            yield
            module.amount(each)
        for child in module.children:
            yield
            if not child.is_node and _is_opened(child, root, measure):
                opened.append(child)
            child.amount(measure)
    yield


def flame_spans(root: Module, measure: Measure) -> list[Span]:
    """Each module over the width of its amount, with its children side by side below it, in running order."""
    total = root.amount(measure)
    spans = [Span(root, 0, total, 0)] if total else []
    for span in spans:  # The list grows by each span's children.
        if not _is_opened(span.module, root, measure):
            continue
        start = span.start
        for child in span.module.children:
            end = start + child.amount(measure)
            if end > start:
                spans.append(Span(child, start, end, span.depth + 1))
            start = end
    return spans


def track_spans(root: Module, events: Sequence[Event], levels: int) -> list[Span]:
    """When each module ran, by the events of its kernels. A module that other kernels interrupt gets several spans."""
    times = {each.kernel: each for each in events if each.kernel is not None}
    if not times:
        return []
    spans = []
    modules = root.submodules
    for depth in range(levels):
        for module in modules:
            numbers = [kernel.number for kernel in module.kernels if kernel.number in times]
            for first, last in _consecutive_runs(numbers):
                end = times[last].start_ms + times[last].duration_ms
                spans.append(Span(module, times[first].start_ms, end, depth))
        notable = [module for module in modules if _is_opened(module, root, Measure.TIME)]
        modules = [inner for module in notable for inner in module.submodules]
    return sorted(spans, key=lambda span: (span.depth, span.start))


def _is_opened(module: Module, root: Module, measure: Measure) -> bool:
    return len(root.kernels) <= _MAX_KERNELS_IN_FULL or module.amount(measure) >= _SHARE_TO_OPEN * root.amount(measure)


def _consecutive_runs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """The first and the last of each run without a gap, among ascending numbers."""
    if not numbers:
        return []
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return [(numbers[0], numbers[-1])]
    gaps = [(before, after) for before, after in pairwise(numbers) if after > before + 1]
    firsts = [numbers[0], *(after for _, after in gaps)]
    lasts = [*(before for before, _ in gaps), numbers[-1]]
    return list(zip(firsts, lasts, strict=True))


class ModuleBlocks(Blocks):
    """Draws spans in rows that go down from y = 0. Nodes have the colours of their kinds."""

    label_style = TextStyle(11)

    def __init__(self) -> None:
        super().__init__()
        self.spans: Sequence[Span] = ()

    def show_spans(self, spans: Sequence[Span], label: Callable[[Module], str]) -> None:
        self.spans = spans
        tops = -np.array([span.depth for span in spans], np.float64)
        sides = ([span.start for span in spans], tops - 1, [span.end for span in spans], tops)
        classes = [_colour_class(span, number) for number, span in enumerate(spans)]
        palette = (*KERNEL_PALETTE, *_MODULE_PALETTE)
        self.set_blocks(sides, classes, palette, lambda number: label(spans[number].module))

    def mark_where(self, wanted: Callable[[Module], bool]) -> None:
        """Outlines the spans of the wanted modules, but not the spans within those."""
        marked: list[int] = []
        covered: set[int] = set()  # kernels
        modules: set[Module] = set()
        for number, span in enumerate(self.spans):
            module = span.module
            if module not in modules and module.kernels[0].number not in covered and wanted(module):
                modules.add(module)
                covered.update(kernel.number for kernel in module.kernels)
            if module in modules:
                marked.append(number)
        self.mark(marked)


def _colour_class(span: Span, number: int) -> int:
    if span.module.is_node:
        return kernel_classes(span.module.kernels[:1])[0]
    shade = (2 * span.depth + number % 2) % len(_MODULE_PALETTE)
    return len(KERNEL_PALETTE) + shade
