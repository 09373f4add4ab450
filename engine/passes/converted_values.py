"""Tracks the converted values of a pass that moves nodes to another layout or type, one node at a time.

    f(x) → back(f'(there(x)))

When the next node moves too, it reads the result of f' directly. The conversion between the two is then dead code.
"""

from collections.abc import Callable

import onnx_ir as ir

from onnxscope.engine.passes.editor import Patch

Convert = Callable[[Patch, ir.Value], ir.Value]


class ConvertedValues:
    """The converted form of each value, made once."""

    def __init__(self, there: Convert, back: Convert) -> None:
        self._there = there
        self._back = back
        self._native: dict[ir.Value, ir.Value] = {}  # the results of moved nodes
        self._converted: dict[tuple[ir.Value, object], ir.Value] = {}  # by value and graph

    def is_native(self, value: ir.Value | None) -> bool:
        """Whether a moved node made it, so that its converted form costs nothing."""
        return value in self._native

    def of(self, patch: Patch, value: ir.Value) -> ir.Value:
        """Returns the value's converted form, and adds the conversion if there is none."""
        if value in self._native:
            return self._native[value]
        # A weight in the value's own graph serves every subgraph. A node there might come too late in the order.
        shared = self._converted.get((value, value.graph))
        if shared is not None and shared.producer() is None:
            return shared
        known = self._converted.get((value, patch.anchor.graph))
        if known is not None and not _was_removed(known):
            return known
        converted = self._there(patch, value)
        home = converted.graph if converted.producer() is None else patch.anchor.graph
        self._converted[value, home] = converted
        return converted

    def back(self, patch: Patch, converted: ir.Value) -> ir.Value:
        """Adds the conversion of a moved node's result back to the original form."""
        value = self._back(patch, converted)
        self._native[value] = converted
        return value


def _was_removed(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.graph is None
