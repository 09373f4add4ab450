"""Colours for light and dark."""

from dataclasses import dataclass
from html import escape

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer

from onnxscope.resources import icon_path
from onnxscope.views.widgets.names import folded


@dataclass(frozen=True)
class Theme:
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
        """The base colour with some of `colour` mixed in."""
        base, other = QColor(self.base), QColor(colour)
        pairs = ((base.red(), other.red()), (base.green(), other.green()), (base.blue(), other.blue()))
        red, green, blue = (round(a + (b - a) * strength) for a, b in pairs)
        return QColor(red, green, blue)

    def palette(self) -> QPalette:
        palette, role = QPalette(QColor(self.window), QColor(self.window)), QPalette.ColorRole
        for roles, colour in (
            ((role.Base, role.ToolTipBase), self.base),
            ((role.AlternateBase,), self.stripe),
            ((role.WindowText, role.Text, role.ButtonText, role.ToolTipText), self.text),
            ((role.PlaceholderText,), self.muted),
            ((role.Accent, role.Link), self.accent),
            ((role.Highlight,), LIGHT.accent),
            ((role.HighlightedText,), "#ffffff"),
        ):
            for each in roles:
                palette.setColor(each, QColor(colour))
        for each in (role.WindowText, role.Text, role.ButtonText):
            palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(self.line))
        return palette


LIGHT = Theme("#f1f2f4", "#ffffff", "#f6f7f9", "#fafbfc", "#1c2026", "#5d6570", "#a3aab4", "#7d8692", "#1f6fd0")
DARK = Theme("#272a30", "#1d1f24", "#23262c", "#16181c", "#e4e7eb", "#9ba3ae", "#666d78", "#8b94a1", "#4d92ec")


def current_theme() -> Theme:
    return DARK if QGuiApplication.palette().window().color().lightness() < 128 else LIGHT


def icon(name: str) -> QIcon:
    """In the current theme's text colour."""
    result, theme = QIcon(), current_theme()
    for mode, colour in ((QIcon.Mode.Normal, theme.text), (QIcon.Mode.Disabled, theme.line)):
        pixmap = QPixmap(64, 64)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            QSvgRenderer(QByteArray(icon_path(name).read_text().replace("currentColor", colour).encode())).render(
                painter
            )
        result.addPixmap(pixmap, mode)
    return result


def plain_tooltip(text: str) -> str:
    """Qt reads tooltips as HTML whenever they look like it, and a model's names may."""
    return f"<p style='white-space:pre-wrap'>{escape(folded(text))}</p>" if text else ""
