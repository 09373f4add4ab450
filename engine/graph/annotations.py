"""Finds and replaces stale annotations: the types and shapes that a file declares for its nodes' results.

The engine never relies on them, but other runtimes do.
"""

import logging
from collections.abc import Iterator

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import TensorType, ValueType, element_type, type_text
from onnxscope.engine.graph.values import declared_shape, name_of
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.text.wording import counted, format_tensor

_log = logging.getLogger("onnxscope")


class StaleAnnotations:
    """Warns about a model's stale annotations once, when shape inference first shows any."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._warned = False

    def warn(self, facts: Facts) -> None:
        if self._warned:
            return
        stale = list(_stale(self._model, facts))
        if not stale:
            return
        self._warned = True
        written = declared(stale[0])
        fact = facts[written.name]
        _log.warning(
            "Ignored %s: '%s' is declared %s, but is %s.",
            counted(len(stale), "stale annotation"),
            written.name,
            format_tensor(type_text(written.type), written.shape),
            format_tensor(type_text(fact.type), fact.shape),
        )


def without_stale(model: ir.Model, facts: Facts, original: ir.Model, original_facts: Facts) -> ir.Model:
    """The model for export, with inferred annotations if the original had a stale one.

    Runtimes reject or act on wrong annotations, and where one is wrong, none can be trusted. The model's outputs
    keep their types, on which its callers rely.
    """
    if next(_stale(original, original_facts), None) is None:
        return model
    model = model.clone()
    typed_outputs = {value for value in model.graph.outputs if value.type is not None}
    for value in _results(model):
        fact = facts.get(name_of(value), Fact())
        if isinstance(fact.type, TensorType) and value not in typed_outputs:
            value.type = fact.type.to_ir()
        if fact.shape is not None:
            value.shape = ir.Shape(fact.shape)
        elif value.shape is not None and value.is_graph_output():
            # The checker wants a rank for each output.
            value.shape = ir.Shape([None] * len(value.shape))
        else:
            value.shape = None
    return model


def with_frozen_sizes(model: ir.Model, facts: Facts) -> ir.Model:
    """A copy for export, whose outputs declare the sizes that later passes have shown to be fixed."""
    model = model.clone()
    for value in _results(model):
        old = declared_shape(value)
        if old is None:
            continue
        new = facts.get(name_of(value), Fact()).shape
        if new is None or len(new) != len(old):
            new = old
        value.shape = ir.Shape([now if isinstance(now, int) else was for was, now in zip(old, new, strict=True)])
    return model


def _results(model: ir.Model) -> Iterator[ir.Value]:
    return (value for node in model.graph.all_nodes() for value in node.outputs)


def _stale(model: ir.Model, facts: Facts) -> Iterator[ir.Value]:
    """The results whose annotations contradict what inference proved."""
    for value in _results(model):
        fact = facts.get(name_of(value))
        if value.type is None or fact is None:
            continue
        written = declared(value)
        if _types_conflict(written.type, fact.type) or _shapes_conflict(written.shape, fact.shape):
            yield value


def _types_conflict(written: ValueType | None, inferred: ValueType | None) -> bool:
    return written != inferred and element_type(written) is not None and element_type(inferred) is not None


def _shapes_conflict(written: Shape | None, inferred: Shape | None) -> bool:
    if written is None or inferred is None:
        return False
    if len(written) != len(inferred):
        return True
    return any(isinstance(size, int) and dim not in (None, size) for size, dim in zip(written, inferred, strict=True))
