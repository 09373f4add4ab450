"""The types and shapes that a file declares for its nodes' results, which nothing here relies on."""

import logging
from collections.abc import Iterator

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.values import declared_shape, name_of, tensor_type
from onnxscope.engine.text.wording import counted, format_tensor

_log = logging.getLogger("onnxscope")


class StaleAnnotations:
    """Warns of them once, whenever inference first shows any."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._warned = model, False

    def warn(self, facts: Facts) -> None:
        if self._warned or not (stale := list(_stale(self._model, facts))):
            return
        self._warned, written, fact = True, declared(stale[0]), facts[name_of(stale[0])]
        _log.warning(
            "Ignored %s: '%s' is declared %s, but is %s.",
            counted(len(stale), "stale annotation"),
            written.name,
            format_tensor(written.dtype, written.shape),
            format_tensor(fact.dtype, fact.shape),
        )


def without_stale(model: ir.Model, facts: Facts, original: ir.Model, original_facts: Facts) -> ir.Model:
    """For export, since runtimes reject or act on wrong annotations. Where one is wrong, none can be trusted."""
    if next(_stale(original, original_facts), None) is None:
        return model
    model = model.clone()
    for value in _results(model):
        fact = facts.get(name_of(value), Fact())
        if fact.dtype and "<" not in fact.dtype:
            value.type = tensor_type(fact.dtype)
        # The checker wants a rank for each output.
        rank_only = (None,) * len(value.shape) if value.shape is not None and value.is_graph_output() else None
        shape = rank_only if fact.shape is None else fact.shape
        value.shape = None if shape is None else ir.Shape(shape)
    return model


def with_frozen_sizes(model: ir.Model, facts: Facts) -> ir.Model:
    """A copy for export, whose outputs declare the sizes that later passes have shown to be fixed."""
    model = model.clone()
    for value in _results(model):
        if (old := declared_shape(value)) is not None:
            fact = facts.get(name_of(value))
            new = fact.shape if fact and fact.shape and len(fact.shape) == len(old) else old
            value.shape = ir.Shape([now if isinstance(now, int) else was for was, now in zip(old, new, strict=True)])
    return model


def _results(model: ir.Model) -> Iterator[ir.Value]:
    return (value for node in model.graph.all_nodes() for value in node.outputs)


def _stale(model: ir.Model, facts: Facts) -> Iterator[ir.Value]:
    for value in _results(model):
        if value.type is None or (fact := facts.get(name_of(value))) is None:
            continue
        written = declared(value)
        if written.dtype and fact.dtype and written.dtype != fact.dtype and "None" not in written.dtype + fact.dtype:
            yield value
        elif written.shape is not None and fact.shape is not None:
            sizes = zip(written.shape, fact.shape, strict=False)
            if len(written.shape) != len(fact.shape) or any(
                isinstance(a, int) and b not in (None, a) for a, b in sizes
            ):
                yield value
