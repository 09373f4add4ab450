"""Small SVG charts for the report. They carry no script, and a model's names appear in them only escaped."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from onnxscope.engine.text.wording import printable

# The margins around the plot, in pixels.
_LEFT = 72
_RIGHT = 16
_TOP = 10
_BOTTOM = 38
_MAX_SHAPES = 4000


@dataclass(frozen=True)
class Axis:
    """The range, scale and labels of one axis."""

    label: str
    low: float
    high: float
    format_tick: Callable[[float], str] = "{:g}".format
    logarithmic: bool = False
    names: Sequence[tuple[float, str]] = ()  # in place of numbers

    def share(self, value: float) -> float:
        """Where a value lies along the axis, from 0 to 1."""
        low = self._scaled(self.low)
        span = self._scaled(self.high) - low
        return (self._scaled(value) - low) / (span or 1)

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value

    def ticks(self) -> Iterable[tuple[float, str]]:
        """The values to mark, with their labels."""
        if self.names:
            return self.names
        if self.logarithmic:
            powers = _integers_between(math.log10(self.low), math.log10(self.high))
            values = [10.0**power for power in powers]
        else:
            step = _round_step((self.high - self.low) / 6 or 1)
            values = [step * count for count in _integers_between(self.low / step, self.high / step)]
        return [(value, self.format_tick(value)) for value in values]


def _integers_between(low: float, high: float) -> range:
    return range(math.ceil(low), math.floor(high) + 1)


def _round_step(at_least: float) -> float:
    """The next number that is 1, 2 or 5 times a power of ten."""
    magnitude = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= at_least)


@dataclass
class Chart:
    """A plot of blocks, dots and lines, which a template renders as SVG."""

    x: Axis
    y: Axis
    width: int = 1100
    height: int = 230
    _shapes: list[tuple[float, Markup]] = field(default_factory=list)

    def block(self, x0: float, y0: float, x1: float, y1: float, style: str, tip: str) -> None:
        left, bottom = self._point(x0, y0)
        right, top = self._point(x1, y1)
        width = max(right - left, 0.6)
        height = max(bottom - top, 0.6)
        shape = Markup('<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{}</title></rect>')
        self._shapes.append((width * height, shape.format(style, left, top, width, height, printable(tip))))

    def dot(self, x: float, y: float, radius: float, style: str, tip: str) -> None:
        shape = Markup('<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}</title></circle>')
        self._shapes.append((radius, shape.format(style, *self._point(x, y), radius, printable(tip))))

    def line(self, points: Iterable[tuple[float, float]], style: str) -> None:
        text = " ".join("{:.1f},{:.1f}".format(*self._point(*each)) for each in points)
        self._shapes.append((math.inf, Markup('<polyline class="line {}" points="{}"/>').format(style, text)))

    def __html__(self) -> Markup:
        # The largest go first, so that small ones lie on top, and the tiniest of very many are left out.
        shapes = [shape for _, shape in sorted(self._shapes, key=lambda each: -each[0])[:_MAX_SHAPES]]
        opening = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{} against {}">')
        return Markup("\n").join(
            [
                opening.format(self.width, self.height, self.y.label or "Track", printable(self.x.label)),
                *self._axes(),
                *shapes,
                Markup("</svg>"),
            ]
        )

    def _axes(self) -> Iterator[Markup]:
        text = Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>')
        for value, label in self.y.ticks():
            y = self._point(self.x.low, value)[1]
            yield Markup('<path class="grid" d="M{} {:.1f}H{}"/>').format(_LEFT, y, self.width - _RIGHT)
            yield text.format(_LEFT - 6, y + 4, "end", label)
        for value, label in self.x.ticks():
            yield text.format(self._point(value, self.y.low)[0], self.height - _BOTTOM + 15, "middle", label)
        yield text.format((self.width + _LEFT) / 2, self.height - 4, "middle", printable(self.x.label))
        yield Markup('<g transform="rotate(-90)">{}</g>').format(
            text.format((_BOTTOM - self.height) / 2, 12, "middle", self.y.label)
        )

    def _point(self, x: float, y: float) -> tuple[float, float]:
        return (
            _LEFT + self.x.share(x) * (self.width - _LEFT - _RIGHT),
            self.height - _BOTTOM - self.y.share(y) * (self.height - _TOP - _BOTTOM),
        )
