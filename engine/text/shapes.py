"""Tensors as the graph's labels word them: briefly."""

import re
from collections import Counter

from onnxscope.engine.records.graph import Dim, GraphSnapshot, TensorInfo
from onnxscope.engine.text.wording import format_shape

# In characters.
_MAX_PREVIEW_LENGTH = 24
_MAX_DIM_NAME_LENGTH = 8
_MAX_FORMULA_LENGTH = 14

_USUAL_TYPE = "float32"


def format_constant(tensor: TensorInfo) -> str:
    """A small constant's values, or else its shape."""
    if 0 < len(tensor.preview) <= _MAX_PREVIEW_LENGTH:
        return tensor.preview
    return f"⟨{format_shape(tensor.shape)}⟩"


def dimension_aliases(graph: GraphSnapshot) -> dict[str, str]:
    """A short alias for each long name among the inputs' dimensions: its initial, numbered where that is shared."""
    dims = (dim for name in graph.inputs for dim in graph.tensors[name].shape or ())
    names = list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))
    initials = {name: name[0].upper() for name in names if len(name) > _MAX_DIM_NAME_LENGTH}
    totals = Counter(initials.values())
    taken = set(names)
    aliases = {}
    for name, initial in initials.items():
        number = 0
        alias = initial if totals[initial] == 1 else f"{initial}0"
        while alias in taken:
            number += 1
            alias = f"{initial}{number}"
        taken.add(alias)
        aliases[name] = alias
    return aliases


class ShapeLabels:
    """Words the tensors of one graph."""

    def __init__(self, graph: GraphSnapshot) -> None:
        self.aliases = dimension_aliases(graph)
        longest_first = sorted(self.aliases, key=len, reverse=True)
        self._long_names = re.compile("|".join(map(re.escape, longest_first)))

    def of(self, tensor: TensorInfo) -> str:
        """The shape, after the type unless that is float32. It is empty if neither is known."""
        words = []
        if tensor.dtype and tensor.dtype != _USUAL_TYPE:
            words.append(tensor.dtype)
        if tensor.shape is not None:
            shape = format_shape([self._short(dim) for dim in tensor.shape])
            # A bare length would read as a value.
            words.append(f"⟨{shape}⟩" if len(tensor.shape) == 1 else shape)
        return " ".join(words)

    def _short(self, dim: Dim) -> Dim:
        if not isinstance(dim, str):
            return dim
        if self.aliases:
            dim = self._long_names.sub(lambda match: self.aliases[match[0]], dim)
        return dim if len(dim) <= _MAX_FORMULA_LENGTH else "(…)"
