"""Draws a folded graph as SVG, in rows from its inputs down to its outputs, coloured by time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

from markupsafe import Markup

from onnxscope.engine.profile.reports.folding import Box, FoldedGraph
from onnxscope.engine.text.wording import counted, format_ms, printable

# In pixels.
_BOX_WIDTH = 250
_BOX_HEIGHT = 36
_ROW_HEIGHT = 56
_LANE_WIDTH = 4
_GAP = 12
_MAX_NAME_LENGTH = 34
_MAX_OPERATOR_LENGTH = 19
# A box's colour steps up at these shares of the slowest box's time.
_HEAT_STEPS = (0.03, 0.1, 0.3, 0.6)

# A box's number and a row: the box itself in its own row, and below it the lane that its long edges share.
_Slot = tuple[int, int]


class Diagram:
    """The layout of a folded graph, which a template renders as SVG."""

    def __init__(self, graph: FoldedGraph) -> None:
        self.graph = graph
        self._total_ms = graph.unplaced_ms + sum(box.time_ms for box in graph.boxes) or 1
        self._slowest_ms = max((box.time_ms for box in graph.boxes), default=0) or 1
        # An edge that leads back is laid out as if it led on.
        links = sorted({(min(edge), max(edge)) for edge in graph.edges})
        self.rows = _rows(len(graph.boxes), links)
        self._above: dict[_Slot, set[_Slot]] = {(box, row): set() for box, row in enumerate(self.rows)}
        for link in links:
            for upper, lower in pairwise(self._route(*link)):
                self._above.setdefault(lower, set()).add(upper)
        self.centres = self._place()

    @property
    def legend(self) -> list[tuple[str, str]]:
        """The style and the label of each colour."""
        labels = ["less", *(f"≥ {format_ms(step * self._slowest_ms)}" for step in _HEAT_STEPS)]
        return [(f"heat{level}", label) for level, label in enumerate(labels)]

    @property
    def has_back_edges(self) -> bool:
        return any(source > target for source, target in self.graph.edges)

    def __html__(self) -> Markup:
        left = min((x - self._width(slot) / 2 for slot, x in self.centres.items()), default=0) - _GAP
        right = max((x + self._width(slot) / 2 for slot, x in self.centres.items()), default=0) + _GAP
        height = max(self.rows, default=0) * _ROW_HEIGHT + _BOX_HEIGHT + 4
        opening = Markup(
            '<svg class="graph" viewBox="{0:.0f} -2 {1:.0f} {2}" style="max-width:{1:.0f}px;min-width:{3:.0f}px"'
            ' role="img" aria-label="The graph, coloured by time">'
        ).format(left, right - left, height, 0.7 * (right - left))
        boxes = (self._box(number, box) for number, box in enumerate(self.graph.boxes))
        return Markup("\n").join([opening, *self._edges(), *boxes, Markup("</svg>")])

    def _route(self, upper: int, lower: int) -> list[_Slot]:
        return [*((upper, row) for row in range(self.rows[upper], self.rows[lower])), (lower, self.rows[lower])]

    def _width(self, slot: _Slot) -> int:
        box, row = slot
        return _BOX_WIDTH if self.rows[box] == row else _LANE_WIDTH

    def _place(self) -> dict[_Slot, float]:
        """Orders each row by where its slots are fed from, so that few edges cross, and centres it."""
        slots_by_row = defaultdict(list)
        for slot in self._above:
            slots_by_row[slot[1]].append(slot)
        centres: dict[_Slot, float] = {}
        for _, slots in sorted(slots_by_row.items()):
            wanted = {slot: fmean([centres[upper] for upper in self._above[slot]] or [0]) for slot in slots}
            edge = 0.0
            for slot in sorted(slots, key=wanted.__getitem__):
                half = self._width(slot) / 2
                centres[slot] = edge + _GAP + half
                edge = centres[slot] + half
            # Weighting by width keeps the boxes near the middle, and bends the lanes around them.
            shift = fmean([centres[slot] for slot in slots], [self._width(slot) for slot in slots])
            for slot in slots:
                centres[slot] -= shift
        return centres

    def _edges(self) -> Iterator[Markup]:
        segments: set[tuple[_Slot, _Slot, str]] = set()
        for source, target in self.graph.edges:
            style = "edge" if source < target else "edge back"
            route = self._route(min(source, target), max(source, target))
            segments.update((upper, lower, style) for upper, lower in pairwise(route))
        for upper, lower, style in sorted(segments):
            start = upper[1] * _ROW_HEIGHT + _BOX_HEIGHT
            end = lower[1] * _ROW_HEIGHT
            middle = (start + end) / 2
            x0 = self.centres[upper]
            x1 = self.centres[lower]
            path = f"M{x0:.0f} {start}C{x0:.0f} {middle} {x1:.0f} {middle} {x1:.0f} {end}"
            if self._width(lower) == _LANE_WIDTH:
                path += f"v{_BOX_HEIGHT}"
            yield Markup('<path class="{}" d="{}"/>').format(style, path)

    def _box(self, number: int, box: Box) -> Markup:
        row = self.rows[number]
        level = len([step for step in _HEAT_STEPS if box.time_ms >= step * self._slowest_ms])
        style = f"heat{level}" if box.time_ms else "idle"
        name = printable(box.name)
        contents = _describe_contents(box)
        time = f"{format_ms(box.time_ms)} · {box.time_ms / self._total_ms:.1%}" if box.time_ms else ""
        return Markup(
            '<g class="box {style}" transform="translate({x:.0f} {y})"><title>{name}\n{contents} {time}</title>'
            '<rect width="{width}" height="{height}" rx="{radius}"/><text x="10" y="15">{short_name}</text>'
            '<text x="10" y="29">{short_contents}</text><text x="{end}" y="29" text-anchor="end">{time}</text></g>'
        ).format(
            style=style,
            x=self.centres[number, row] - _BOX_WIDTH / 2,
            y=row * _ROW_HEIGHT,
            name=name,
            contents=contents,
            time=time,
            width=_BOX_WIDTH,
            height=_BOX_HEIGHT,
            radius=4 if box.nodes else 14,
            short_name=_shortened(name, _MAX_NAME_LENGTH),
            short_contents=_shortened(contents, _MAX_OPERATOR_LENGTH),
            end=_BOX_WIDTH - 10,
        )


def _rows(count: int, links: list[tuple[int, int]]) -> list[int]:
    """Each box's row: below all that feed it, or, if nothing does, just above the first that it feeds."""
    rows = [0] * count
    for upper, lower in links:  # They are sorted, so an upper box's row is final when it is read.
        rows[lower] = max(rows[lower], rows[upper] + 1)
    for box in {upper for upper, _ in links} - {lower for _, lower in links}:
        rows[box] = min(rows[lower] for upper, lower in links if upper == box) - 1
    return rows


def _shortened(text: str, length: int) -> str:
    """Keeps the end of a text, which tells one path from another."""
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _describe_contents(box: Box) -> str:
    if not box.nodes:
        return box.role
    return printable(box.nodes[0].op) if box.role == "node" else counted(len(box.nodes), "node")
