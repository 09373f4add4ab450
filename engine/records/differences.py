"""How two models differ in structure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoneNode:
    """A node that only one of the two models has."""

    node: str
    op: str


@dataclass(frozen=True)
class ChangedNode:
    """A node that both models have, with what differs in it."""

    before: str
    after: str
    op: str
    changes: tuple[str, ...]


@dataclass(frozen=True)
class ModelDiff:
    """The structural differences between two models."""

    interface: tuple[str, ...]  # changes to inputs, outputs and opsets
    removed: tuple[LoneNode, ...]
    added: tuple[LoneNode, ...]
    changed: tuple[ChangedNode, ...]
    unchanged: int
    renamed: int  # of the nodes that were matched
