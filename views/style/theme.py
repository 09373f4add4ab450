"""The light and dark themes, and the icons and tooltips that follow them."""

from dataclasses import dataclass
from html import escape

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer

from onnxscope.resources import icon_path
from onnxscope.views.widgets.names import hard_wrapped

_Role = QPalette.ColorRole


@dataclass(frozen=True)
class Theme:
    """The neutral colours and the accent of one theme."""

    window: str
    base: str
    stripe: str
    canvas: str
    text: str
    muted: str
    line: str
    wire: str
    accent: str

    def tinted(self, colour: str | QColor, strength: float) -> QColor:
        """Returns the base colour with a share of `colour` mixed in."""
        base = QColor(self.base)
        other = QColor(colour)

        def mix(start: int, end: int) -> int:
            return round(start + (end - start) * strength)

        return QColor(mix(base.red(), other.red()), mix(base.green(), other.green()), mix(base.blue(), other.blue()))

    def palette(self) -> QPalette:
        colours = {
            _Role.Base: self.base,
            _Role.ToolTipBase: self.base,
            _Role.AlternateBase: self.stripe,
            _Role.WindowText: self.text,
            _Role.Text: self.text,
            _Role.ButtonText: self.text,
            _Role.ToolTipText: self.text,
            _Role.PlaceholderText: self.muted,
            _Role.Accent: self.accent,
            _Role.Link: self.accent,
            _Role.Highlight: LIGHT.accent,
            _Role.HighlightedText: "#ffffff",
        }
        palette = QPalette(QColor(self.window), QColor(self.window))
        for role, colour in colours.items():
            palette.setColor(role, QColor(colour))
        for role in (_Role.WindowText, _Role.Text, _Role.ButtonText):
            palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(self.line))
        return palette


LIGHT = Theme(
    window="#f1f2f4",
    base="#ffffff",
    stripe="#f6f7f9",
    canvas="#fafbfc",
    text="#1c2026",
    muted="#5d6570",
    line="#a3aab4",
    wire="#7d8692",
    accent="#1f6fd0",
)
DARK = Theme(
    window="#272a30",
    base="#1d1f24",
    stripe="#23262c",
    canvas="#16181c",
    text="#e4e7eb",
    muted="#9ba3ae",
    line="#666d78",
    wire="#8b94a1",
    accent="#4d92ec",
)


def current_theme() -> Theme:
    """Returns the theme that suits the application's palette."""
    return DARK if QGuiApplication.palette().window().color().lightness() < 128 else LIGHT


def icon(name: str) -> QIcon:
    """Returns one of the product's icons, in the current theme's text colour."""
    result = QIcon()
    theme = current_theme()
    for mode, colour in ((QIcon.Mode.Normal, theme.text), (QIcon.Mode.Disabled, theme.line)):
        pixmap = QPixmap(64, 64)
        pixmap.fill(Qt.GlobalColor.transparent)
        svg = icon_path(name).read_text("utf-8").replace("currentColor", colour)
        with QPainter(pixmap) as painter:
            QSvgRenderer(QByteArray(svg.encode())).render(painter)
        result.addPixmap(pixmap, mode)
    return result


def plain_tooltip(text: str) -> str:
    """Returns a tooltip that shows text as it is. Qt reads one as HTML whenever it looks like it, as names may."""
    return f"<p style='white-space:pre-wrap'>{escape(hard_wrapped(text))}</p>" if text else ""
