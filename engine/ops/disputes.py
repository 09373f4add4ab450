"""The cases in which ONNX Runtime and the standard give different results.

Each is declared beside its operator. docs/operators.md lists them, and passes ask `dispute_of` before they rewrite a
node, because a rewrite would settle in the file what each runtime decides for itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.graph import Shape


class Authority(StrEnum):
    """Whose reading the engine follows."""

    ONNX_RUNTIME = "ONNX Runtime"  # where exporters rely on it, or the standard leaves the result open
    STANDARD = "the standard"
    NUMPY = "NumPy"  # where the standard leaves the result open, and ONNX Runtime gives no steady one


@dataclass(frozen=True)
class KnownNode:
    """What is known of a node before it runs. An input that is left out or unknown has None."""

    attributes: Mapping[str, Any]
    shapes: Sequence[Shape | None]
    constants: Sequence[Array | None]


@dataclass(frozen=True)
class Dispute:
    """One case of some standard operators, with the result that each side gives it."""

    operators: tuple[str, ...]
    case: str
    standard: str
    onnx_runtime: str
    follows: Authority
    # Whether a node is known to be such a case. There is no test for one that only a run can show.
    applies: Callable[[KnownNode], bool] | None = None


DISPUTES: list[Dispute] = []


def declare_dispute(
    *operators: str,
    case: str,
    standard: str,
    onnx_runtime: str,
    follows: Authority,
    applies: Callable[[KnownNode], bool] | None = None,
) -> None:
    """Declares a case in which the two disagree."""
    DISPUTES.append(Dispute(operators, case, standard, onnx_runtime, follows, applies))


def dispute_of(op: str, node: KnownNode) -> Dispute | None:
    """The dispute that a node of this standard operator is known to fall under, if any."""
    for dispute in DISPUTES:
        if op in dispute.operators and dispute.applies is not None and dispute.applies(node):
            return dispute
    return None
