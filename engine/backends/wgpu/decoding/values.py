"""What the values of a graph become in the program of one decoding step."""

from dataclasses import dataclass
from enum import Enum, auto

from onnxscope.engine.gpu.builder import Symbol
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import Sizes


class StateMustLeave(Exception):
    """The step cannot keep its state on the device. The message says why."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """A constant, or a value on the device. Its shape is the same in every step."""

    name: str
    symbol: Symbol


@dataclass(frozen=True, eq=False)
class OnHost:
    """A value that the host computes in each step, at its true shape, such as a mask."""

    name: str
    array: Array  # in the step that the program is made for
    follows_length: bool  # whether it is derived from the cache's length, or from an input that grows with it


@dataclass(frozen=True, eq=False)
class Past:
    """A KV cache before this step's position has been added."""

    cache: Fixed  # at its capacity
    shape: Sizes  # in the step that the program is made for
    axis: int  # of the keys


@dataclass(frozen=True, eq=False)
class Present:
    """A KV cache with this step's position, after any transposes, repeats of heads, and factors. None of them runs."""

    cache: Fixed
    shape: Sizes
    axis: int
    # Which of one position's elements lies where. It has `shape`, but with 1 along the axis of the keys.
    elements: Array
    factor: float = 1.0


class Stage(Enum):
    """How far a value with one element for each key has come."""

    SCORES = auto()
    WEIGHTS = auto()  # their softmax
    NAN_FLAGS = auto()  # where the weights are NaN
    WEIGHTS_WITHOUT_NAN = auto()


@dataclass(frozen=True, eq=False)
class PerKey:
    """Attention scores, or what is made of them. The softmax waits until the weights meet the values."""

    scores: Fixed  # whose last axis is as long as the cache's capacity
    shape: Sizes
    stage: Stage = Stage.SCORES

    @property
    def axis(self) -> int:
        return len(self.shape) - 1


Growing = Past | Present | PerKey
StepValue = Fixed | OnHost | Growing


def known_array(value: StepValue | None) -> Array | None:
    """The content of a constant or of a value on the host."""
    if isinstance(value, OnHost):
        return value.array
    return constant_array(value)


def constant_array(value: StepValue | None) -> Array | None:
    return getattr(value.symbol, "constant", None) if isinstance(value, Fixed) else None


def resized(shape: Sizes, axis: int, size: int) -> Sizes:
    return (*shape[:axis], size, *shape[axis + 1 :])
