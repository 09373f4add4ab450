"""For passes that move nodes into another form, such as another layout or type, one node at a time.

A moved node reads the twins of its inputs, and its own result is converted back. When the next node moves too, it reads
the twin, and the conversion between them goes unused and is swept away.
"""

from collections.abc import Callable

import onnx_ir as ir

from onnxscope.engine.passes.editor import Patch

Convert = Callable[[Patch, ir.Value], ir.Value]


class ConvertedValues:
    def __init__(self, there: Convert, back: Convert) -> None:
        self._there, self._back = there, back
        self._native: dict[ir.Value, ir.Value] = {}
        self._converted: dict[tuple[ir.Value, object], ir.Value] = {}

    def is_native(self, value: ir.Value | None) -> bool:
        """Whether a moved node made it."""
        return value in self._native

    def of(self, patch: Patch, value: ir.Value) -> ir.Value:
        if value in self._native:
            return self._native[value]
        key = value, patch.anchor.graph
        twin = self._converted.get(key)
        if twin is None or ((producer := twin.producer()) is not None and producer.graph is None):
            twin = self._converted[key] = self._there(patch, value)
        return twin

    def back(self, patch: Patch, twin: ir.Value) -> ir.Value:
        value = self._back(patch, twin)
        self._native[value] = twin
        return value
