"""A graph flattened for running: calls on named values, with attributes as Python values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import onnx_ir as ir

from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.maps import MapValue
from onnxscope.engine.ops.operators import Operator, find_operator

# A tensor, a sequence of tensors, a MapValue, or None for an empty optional.
Value: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Call:
    """One node, as the backends run it."""

    name: str
    op: str
    domain: str
    opsets: Mapping[str, int]
    inputs: tuple[str, ...]  # "" stands for an optional input or output that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    origins: tuple[str, ...]

    @property
    def version(self) -> int:
        return self.opsets.get(self.domain, 1)

    @cached_property
    def operator(self) -> Operator:
        return find_operator(self.op, self.domain)

    @cached_property
    def bodies(self) -> tuple["Program", ...]:
        return tuple(value for value in self.attributes.values() if isinstance(value, Program))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs, and what its subgraphs take from outside."""
        captured = (name for body in self.bodies for name in body.captures)
        return tuple(dict.fromkeys(name for name in (*self.inputs, *captured) if name))

    def describe(self) -> str:
        return f"node '{self.name}' ({self.op})"


@dataclass(frozen=True, eq=False)
class Program:
    """A graph or a subgraph, as a list of calls in running order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    calls: tuple[Call, ...]
    constants: Mapping[str, Array]
    input_types: tuple[DeclaredValue, ...] = ()  # as declared
    # As declared or inferred. Only a loop of no iterations asks, so inference waits until then.
    output_types: Callable[[], Sequence[DeclaredValue]] = tuple
    model: ir.Model | None = None  # that it was flattened from, for another runtime

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values that it reads from the graphs around it."""
        defined = {*self.inputs, *self.constants, *(name for call in self.calls for name in call.outputs)}
        used = (*(name for call in self.calls for name in call.reads), *self.outputs)
        return tuple(dict.fromkeys(name for name in used if name and name not in defined))

    @cached_property
    def expiring(self) -> tuple[tuple[str, ...], ...]:
        """For each call, the values that nothing needs after it."""
        last_use = {name: index for index, call in enumerate(self.calls) for name in (*call.reads, *call.outputs)}
        kept = {*self.outputs, *self.constants}
        expiring: list[list[str]] = [[] for _ in self.calls]
        for name, index in last_use.items():
            if name not in kept:
                expiring[index].append(name)
        return tuple(map(tuple, expiring))

    def computing(self, names: Sequence[str]) -> "Program":
        """The program with these outputs, and with only the calls that they need."""
        needed = set(names)
        calls = []
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.outputs):
                calls.append(call)
                needed.update(call.reads)
        return Program(self.inputs, tuple(names), tuple(reversed(calls)), self.constants, model=self.model)

    def all_calls(self) -> Iterator[Call]:
        """Its calls, each followed by those of its subgraphs."""
        for call in self.calls:
            yield call
            for body in call.bodies:
                yield from body.all_calls()


def tensors_in(value: Value) -> Iterator[Any]:
    """The tensors that a tensor, a sequence, a map or an empty optional holds."""
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, MapValue):
        yield value.keys
        yield value.values
    elif value is not None:
        yield value


def map_tensors(value: Value, convert: Callable[[Any], Any]) -> Value:
    """The tensor, sequence, map or empty optional with each tensor converted."""
    if isinstance(value, list):
        return [map_tensors(item, convert) for item in value]
    if isinstance(value, MapValue):
        return MapValue(convert(value.keys), convert(value.values))
    return None if value is None else convert(value)
