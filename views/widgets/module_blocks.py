"""Modules as nested spans in a plot, for the flame graph and the timeline."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from onnxscope.engine.records.profile import Event
from onnxscope.engine.text.modules import Measure, Module
from onnxscope.views.style.colours import KERNEL_PALETTE, kernel_classes
from onnxscope.views.widgets.blocks import Blocks
from onnxscope.views.widgets.text import TextStyle

# Neighbours alternate between two shades, and each level has its own pair.
_MODULE_PALETTE = ("#9db4c8", "#bccbda", "#b3aecb", "#cdc9de", "#a3bfb4", "#c2d5cd")
# A narrower span is left out, with all that lies in it, so that a huge graph draws quickly.
_MIN_SHARE = 1 / 4000


class Span(NamedTuple):
    """A module's extent along a plot, and its depth in the tree."""

    module: Module
    start: float
    end: float
    depth: int


def flame_spans(root: Module, measure: Measure) -> list[Span]:
    """Each module over the width of its amount, with its children side by side below it, in running order."""
    total = root.amount(measure)
    spans = [Span(root, 0, total, 0)] if total else []
    for span in spans:  # The list grows by each span's children.
        start = span.start
        for child in span.module.children:
            end = start + child.amount(measure)
            if end - start >= _MIN_SHARE * total:
                spans.append(Span(child, start, end, span.depth + 1))
            start = end
    return spans


def track_spans(root: Module, events: Sequence[Event], levels: int) -> list[Span]:
    """When each module ran, by the events of its kernels. A module that other kernels interrupt gets several spans."""
    times = {
        each.kernel: (each.start_ms, each.start_ms + each.duration_ms) for each in events if each.kernel is not None
    }
    if not times:
        return []
    spans = []
    modules = root.submodules
    for depth in range(levels):
        for module in modules:
            numbers = [kernel.number for kernel in module.kernels if kernel.number in times]
            for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
                consecutive = [number for _, number in run]
                spans.append(Span(module, times[consecutive[0]][0], times[consecutive[-1]][1], depth))
        notable = [module for module in modules if module.time_ms >= _MIN_SHARE * root.time_ms]
        modules = [inner for module in notable for inner in module.submodules]
    return sorted(spans, key=lambda span: (span.depth, span.start))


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
