"""Colours for light and dark, and the kinds of operator that they stand for."""

from dataclasses import dataclass
from functools import cache
from html import escape

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer

from onnxscope.resources import icon_path

# After Okabe and Ito's palette, whose colours stay apart under colour blindness.
BLUE, SKY, GREEN, AMBER, RED, PINK, GREY = "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#8a9099"
OCHRE = "#b07a00"  # amber, dark enough for text

KIND_COLOURS = {
    "Convolution, product": BLUE,
    "Normalization": GREEN,
    "Activation": PINK,
    "Element-wise": AMBER,
    "Pooling, reduction": SKY,
    "Data movement": GREY,
    "Other": "#8c6d46",
}
_KINDS = {
    "Convolution, product": "Conv MatMul Gemm FullyConnected Einsum Attention LSTM GRU RNN",
    "Normalization": "Norm Softmax LRN",
    "Activation": "Relu Sigmoid Tanh Gelu Elu Selu Celu Swish Mish Softplus Softsign Clip Erf",
    "Pooling, reduction": "Pool Reduce ArgMax ArgMin Cum TopK",
    "Data movement": "Reshape Transpose Concat Slice Split Gather Scatter queeze Flatten Expand Tile Pad Shape Size "
    "Identity Cast Resize Upsample Sequence Range Dropout Depth Trilu",
    "Element-wise": "Elementwise Add Sub Mul Div Pow Sqrt Exp Log Neg Abs Sum Min Max Mean Mod Where Equal Less "
    "Greater Not And Or Xor Floor Ceil Round Sign Sin Cos Tan Reciprocal uantize IsNaN IsInf Bit",
}


@cache
def kind_of(op: str) -> str:
    """By the words in the operator's name, so that fused and vendor operators find their family too."""
    return next((kind for kind, words in _KINDS.items() if any(word in op for word in words.split())), "Other")


@dataclass(frozen=True)
class Theme:
    window: str
    base: str
    stripe: str
    canvas: str
    text: str
    muted: str
    line: str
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
            ((role.Highlight, role.Accent, role.Link), self.accent),
            ((role.HighlightedText,), "#ffffff"),
        ):
            for each in roles:
                palette.setColor(each, QColor(colour))
        for each in (role.WindowText, role.Text, role.ButtonText):
            palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(self.line))
        return palette


LIGHT = Theme("#f1f2f4", "#ffffff", "#f6f7f9", "#fafbfc", "#1c2026", "#5d6570", "#a3aab4", "#1f6fd0")
DARK = Theme("#272a30", "#1d1f24", "#23262c", "#16181c", "#e4e7eb", "#9ba3ae", "#666d78", "#3b82e0")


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
    return f"<p style='white-space:pre-wrap'>{escape(text)}</p>" if text else ""
