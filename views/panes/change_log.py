"""The rows of the Changes pane: a step's log, filtered, with equal reasons grouped."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from onnxscope.engine.records.steps import Declined, Rewrite

Line = Rewrite | Declined
GroupKey = tuple[type, str]  # the kind of line, and its reason


@dataclass(frozen=True, eq=False)
class ReasonGroup:
    """The heading of several rewrites, or several skipped rewrites, that have the same reason."""

    key: GroupKey
    lines: Sequence[Line]
    is_open: bool

    @property
    def reason(self) -> str:
        return self.lines[0].reason


Row = Line | ReasonGroup


def key_of(line: Line) -> GroupKey:
    return type(line), line.reason


def nodes_of(row: Row) -> tuple[str, ...]:
    match row:
        case Rewrite():
            return (*row.added, *row.changed, *row.removed)
        case Declined():
            return (row.node,)
        case ReasonGroup():
            return tuple(name for line in row.lines for name in nodes_of(line))


def matching(lines: Sequence[Line], text: str) -> Sequence[Line]:
    """The lines whose reason or nodes have every word of the text, in any case."""
    words = text.casefold().split()
    if not words:
        return lines

    def matches(line: Line) -> bool:
        searched = " ".join((line.reason, *nodes_of(line))).casefold()
        return all(word in searched for word in words)

    return [line for line in lines if matches(line)]


def by_reason(lines: Sequence[Line]) -> dict[GroupKey, list[Line]]:
    groups = defaultdict(list)
    for line in lines:
        groups[key_of(line)].append(line)
    return dict(groups)


def rows_of(groups: dict[GroupKey, list[Line]], opened: Container[GroupKey]) -> list[Row]:
    """A reason with one line is that line. Any other has a heading, and its lines follow while it is open."""
    rows: list[Row] = []
    for key, lines in groups.items():
        if len(lines) > 1:
            rows.append(ReasonGroup(key, lines, key in opened))
        if len(lines) == 1 or key in opened:
            rows += lines
    return rows
