"""Where the batch lies in a tensor."""

import math
from dataclasses import dataclass

from onnxscope.engine.ops.common import Sizes


@dataclass(frozen=True)
class Position:
    """The axis that grows with the batch.

    An axis of size n at a batch of 1 has the size B·n at a batch of B, in the order [outer, B, n / outer]. So a plain
    batch axis has n = 1, batch·heads has outer = 1, and sequence·batch has outer = n.
    """

    axis: int
    outer: int = 1
    is_extra: bool = False


FIRST = Position(0)
# The batch has an axis of its own in front, which the tensor did not have at a batch of 1, as after a Squeeze.
EXTRA = Position(0, is_extra=True)


def elements_before(position: Position, shape: Sizes) -> int:
    """The product of the sizes that lie in front of the batch in memory."""
    return 1 if position.is_extra else math.prod(shape[: position.axis]) * position.outer


def after_reshape(position: Position, shape: Sizes, target: Sizes) -> Position | None:
    """Where the batch lies once a tensor of this shape has the target's. None if it would lie across two axes."""
    before = elements_before(position, shape)
    candidates = []
    for axis, size in enumerate(target):
        outer, remainder = divmod(before, math.prod(target[:axis]) or 1)
        if outer and not remainder and size % outer == 0:
            candidates.append(Position(axis, outer))
    if plain := [each for each in candidates if target[each.axis] == 1]:
        return next((each for each in plain if each.axis == position.axis), plain[0])
    if before == 1 and len(target) <= 1 and (position.is_extra or len(shape) > 1):
        return EXTRA
    # Between two axes it can join either. The last one mostly holds the features, which the next node sums over.
    inner = [each for each in candidates if each.axis < len(target) - 1] or candidates
    return inner[-1] if inner else None
