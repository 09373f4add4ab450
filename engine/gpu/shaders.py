"""Turns a kernel's template into WGSL, with its bindings and parameters declared from Python."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from onnxscope.engine.graph.values import DType

# Stands for i64 on a device that lacks it. Such values can be moved, cast and used as indices.
WORD_PAIR = "vec2<u32>"

_VALUE_TYPES = {
    "float32": "f32", "float16": "f32", "bool": "bool",
    "int8": "i32", "int16": "i32", "int32": "i32", "int64": "i64",
    "uint8": "u32", "uint16": "u32", "uint32": "u32", "uint64": "u64",
}  # fmt: skip


def value_type(dtype: DType, has_int64: bool) -> str | None:
    """The WGSL type that elements are computed in."""
    return WORD_PAIR if dtype.name == "int64" and not has_int64 else _VALUE_TYPES.get(dtype.name)


@dataclass(frozen=True)
class Slot:
    """One storage binding. A template reaches it through `read_NAME`, `index_NAME` and `write_NAME`."""

    name: str
    dtype: str  # NumPy's name for it
    value: str  # the WGSL type that an element is read as
    bits: int
    writable: bool
    packed: bool  # several elements share a word
    vector: bool  # accessed four elements at a time

    @property
    def word(self) -> str:
        """The WGSL type of a packed slot's words. Bits extracted from an i32 keep their sign."""
        return "i32" if self.value == "i32" else "u32"

    @property
    def atomic(self) -> bool:
        """Whether different threads may write elements of one word."""
        return self.packed and self.writable and not self.vector

    @property
    def element(self) -> str:
        """The WGSL type of the bound array's elements."""
        if self.atomic:
            return f"atomic<{self.word}>"
        if self.packed:
            return self.word
        stored = "f16" if self.dtype == "float16" else self.value
        return f"vec4<{stored}>" if self.vector else stored


@dataclass(frozen=True)
class Shader:
    """All that the WGSL depends on. Sizes are parameters, so that a new shape compiles nothing."""

    template: str
    slots: tuple[Slot, ...]
    parameters: tuple[tuple[str, str], ...]
    workgroup: int
    checks_indices: bool
    hides_parameters: bool
    settings: tuple[tuple[str, Hashable], ...]

    @property
    def binding_kinds(self) -> tuple[str, ...]:
        """The buffer type of each binding: the parameters, the slots, and the flag for a bad index."""
        kinds = ["uniform"]
        kinds += ["storage" if slot.writable else "read-only-storage" for slot in self.slots]
        if self.checks_indices:
            kinds.append("storage")
        return tuple(kinds)

    def source(self) -> str:
        """Renders the WGSL."""
        slots = {slot.name: slot for slot in self.slots}
        return _templates().get_template("frame.wgsl").render(shader=self, slots=slots, **dict(self.settings))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "kernels"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(WORD_PAIR=WORD_PAIR)
    return environment
