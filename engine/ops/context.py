"""What an operator may need beyond its inputs. It gets this by declaring the keyword `context`."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.program import Call, Program, Value

BodyRunner = Callable[[Program, Sequence[Value], Mapping[str, Value]], list[Value]]
Operand: TypeAlias = Any

_COMPOSED_OPSET = 24


@dataclass
class RandomStreams:
    """One run's random numbers, by original node, so that every step and backend draws the same ones."""

    seed: int = 0
    _streams: dict[str, np.random.Generator] = field(default_factory=dict)

    def of(self, call: Call, own_seed: float | None) -> np.random.Generator:
        """The node's generator. `own_seed` is its `seed` attribute."""
        if call.name not in self._streams:
            source = call.origins[0] if own_seed is None else repr(own_seed)
            self._streams[call.name] = np.random.default_rng([self.seed, zlib.crc32(source.encode())])
        return self._streams[call.name]


class Composer(Protocol):
    """What a composite operator sees of its backend. Operands offer `shape` and `dtype`, but no values."""

    @property
    def output_count(self) -> int: ...

    def wants_output(self, index: int) -> bool: ...

    def apply(self, op: str, *operands: Operand, **attributes: Any) -> Operand:
        """The first output of a standard operator. NumPy arrays may stand for constants."""


def composed_call(op: str, inputs: int, attributes: Mapping[str, Any], parent: Call) -> Call:
    """A call of a standard operator that does part of the work of `parent`."""
    names = tuple(f"input {index}" for index in range(inputs))
    return Call(parent.name, op, "", {"": _COMPOSED_OPSET}, names, ("result",), attributes, parent.origins)


@dataclass(frozen=True)
class Context:
    """The `Composer` of the NumPy interpreter, which also runs subgraphs and draws random numbers."""

    call: Call
    scope: Mapping[str, Value]
    random: RandomStreams
    iterations: Counter[Call]  # of each loop, in this run
    body_runner: BodyRunner
    compute: Callable[[Call, list[Value]], Sequence[Value]]

    @property
    def output_count(self) -> int:
        return len(self.call.outputs)

    def wants_output(self, index: int) -> bool:
        return any(self.call.outputs[index : index + 1])

    def apply(self, op: str, *operands: Operand, **attributes: Any) -> Operand:
        call = composed_call(op, len(operands), attributes, self.call)
        return np.asarray(self.compute(call, list(operands))[0])

    def generator(self, seed: float | None) -> np.random.Generator:
        return self.random.of(self.call, seed)

    def run(self, body: Program, arguments: Sequence[Value] = ()) -> list[Value]:
        """Runs one of the node's subgraphs."""
        if len(arguments) != len(body.inputs):
            raise InvalidNodeError(f"its body takes {len(body.inputs)} inputs, not {len(arguments)}")
        return self.body_runner(body, arguments, {name: self.scope[name] for name in body.captures})
