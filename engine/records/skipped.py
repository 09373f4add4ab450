"""A skipped rewrite, as seen from one node."""

from dataclasses import dataclass
from typing import Literal

Relation = Literal["itself", "producer", "consumer"]


@dataclass(frozen=True)
class SkippedRewrite:
    """Why a pass left a node, or its neighbour, alone."""

    step: int
    pass_name: str
    node: str  # the one that the pass gave the reason for, by its name at that step
    op: str
    relation: Relation  # what that node is to the one that was asked about
    reason: str
