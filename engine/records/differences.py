"""How two models differ in structure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoneNode:
    node: str
    op: str


@dataclass(frozen=True)
class ChangedNode:
    before: str
    after: str
    op: str
    changes: tuple[str, ...]


@dataclass(frozen=True)
class ModelDiff:
    interface: tuple[str, ...]  # changes to inputs, outputs and opsets
    removed: tuple[LoneNode, ...]
    added: tuple[LoneNode, ...]
    changed: tuple[ChangedNode, ...]
    unchanged: int
    renamed: int  # of the nodes that were matched
