"""What to feed a model, and what it was fed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.records.text import format_tensor


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    sources: tuple[str, ...] = ()  # F.npz, DIR, NAME=FILE or NAME=VALUE
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0


@dataclass(frozen=True)
class InputInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]
    declared_shape: Shape | None
    generated: bool
    source: str  # where the values came from, or how they were generated
    assumed: tuple[str, ...] = ()  # the defaults taken for dynamic dimensions, as "batch=1"

    def describe(self) -> str:
        origin = f"generated: {self.source}" if self.generated else f"from {self.source}"
        assumed = f"; assumed {', '.join(self.assumed)}" if self.assumed else ""
        return f"{self.name}: {format_tensor(self.dtype, self.shape)} ({origin}{assumed})"


def parse_shape(text: str) -> tuple[int, ...]:
    """Read 1x3x224x224, 1,3,224,224 or [1, 3, 224, 224]; `scalar` and [] have no dimensions."""
    body = text.strip().strip("[]()").lower().replace("×", ",").replace("x", ",").removesuffix(",")
    if body.strip() in ("", "scalar"):
        return ()
    sizes = [size.strip() for size in body.split(",")]
    if not all(size.isascii() and size.isdigit() and len(size) < 19 for size in sizes):
        raise UsageError(f"'{text}' is not a shape. Write whole sizes, as in 1x3x224x224.")
    return tuple(map(int, sizes))


def parse_size(name: str, text: str) -> int:
    if not (text.isascii() and text.strip().isdigit() and len(text) < 19):
        raise UsageError(f"The dimension '{name}' takes a whole size, not '{text}'.")
    return int(text)


def parse_sweep(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name.strip() or not sizes.replace(",", " ").split():
        raise UsageError(f"A sweep takes a dimension and its sizes, as in batch=1,2,4, not '{text}'.")
    return name.strip(), list(dict.fromkeys(parse_size(name, size) for size in sizes.replace(",", " ").split()))


def dynamic_axes(inputs: Sequence[InputInfo]) -> dict[tuple[str, int], str]:
    """Each is called by its name, or else INPUT:AXIS."""
    return {
        (each.name, axis): dim or f"{each.name}:{axis}"
        for each in inputs
        for axis, dim in enumerate(each.declared_shape or ())
        if not isinstance(dim, int)
    }


def find_dimension(inputs: Sequence[InputInfo], wanted: str) -> str:
    names = dynamic_axes(inputs)
    for (owner, axis), name in names.items():
        if wanted in (name, f"{owner}:{axis}"):
            return name
    known = ", ".join(dict.fromkeys(names.values())) or "none"
    raise UsageError(f"The inputs have no dynamic dimension '{wanted}'. They have: {known}.")
