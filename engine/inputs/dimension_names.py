"""Inputs that give one dimension name two sizes.

The model says that such sizes are equal, and rewrites may rely on that. Many exporters use one name for sizes that
differ, though, so the inputs are refused only where a rewrite did rely on it.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import onnx_ir as ir

from onnxscope.engine.graph.snapshot import node_contents
from onnxscope.engine.graph.values import content_key, name_of, stored_tensor, to_array, values_of
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputInfo

# What a rewrite derives from sizes are short lists of them.
_MAX_SHAPE_CONSTANT_SIZE = 256


@dataclass(frozen=True)
class _Axis:
    input: str
    number: int
    size: int


class NameConflicts:
    """The dimension names that have more than one size in a set of inputs."""

    def __init__(self, inputs: Sequence[InputInfo]) -> None:
        axes: dict[str, list[_Axis]] = defaultdict(list)
        for each in inputs:
            for number, (dim, size) in enumerate(zip(each.declared_shape or (), each.shape, strict=False)):
                if isinstance(dim, str):
                    axes[dim].append(_Axis(each.name, number, size))
        self._axes = {name: found for name, found in axes.items() if len({axis.size for axis in found}) > 1}
        # For each step that was found not to rely on the names, the same step made with a name for each size.
        self._replayed: WeakKeyDictionary[Step, Step] = WeakKeyDictionary()

    @property
    def descriptions(self) -> list[str]:
        """A sentence for each name."""
        sentences = []
        for name, (first, *others) in self._axes.items():
            other = next(axis for axis in others if axis.size != first.size)
            sentences.append(
                f"The dimension '{name}' is {first.size} on axis {first.number} of '{first.input}', "
                f"but {other.size} on axis {other.number} of '{other.input}'."
            )
        return sentences

    def require_harmless(self, history: Sequence[Step]) -> None:
        """Raises if a pass on the way gives another graph once each size has a name of its own."""
        if not self._axes:
            return
        original, *steps = history
        if steps and original not in self._replayed:
            self._replayed[original] = Step.original(self._with_distinct_names(original.model))
        for before, step in zip(history, steps, strict=False):
            if step in self._replayed:
                continue
            # With a limit, a pass prints no log.
            replayed = step.replayed_on(self._replayed[before], limit=sys.maxsize)
            if _contents(replayed.model) != _contents(step.model):
                raise UsageError(
                    f"{' '.join(self.descriptions)} The pass {step.info.name} relies on one name having one size. "
                    "Give inputs that agree, leave the pass out, or fix the sizes first with freeze-shapes."
                )
            self._replayed[step] = replayed

    def _with_distinct_names(self, model: ir.Model) -> ir.Model:
        model = model.clone()
        inputs = {name_of(value): value for value in model.graph.inputs}
        for name, axes in self._axes.items():
            for axis in axes:
                dims = list(inputs[axis.input].shape or ())
                dims[axis.number] = ir.SymbolicDim(f"{name}_of_{axis.size}")
                inputs[axis.input].shape = ir.Shape(dims)
        return model


def _contents(model: ir.Model) -> tuple[object, object]:
    """The model's nodes and its short constants, for comparing it with another."""
    constants = {}
    for graph in model.graphs():
        for value in values_of(graph):
            tensor = stored_tensor(value)
            if tensor is not None and tensor.size <= _MAX_SHAPE_CONSTANT_SIZE:
                constants[name_of(value)] = content_key(to_array(tensor))
    return node_contents(model), constants
