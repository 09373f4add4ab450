"""Writes a whole scene as SVG or PNG."""

import math
from pathlib import Path

from PySide6.QtCore import QRect, QRectF
from PySide6.QtGui import QImage, QPaintDevice, QPainter, QTransform
from PySide6.QtSvg import QSvgGenerator

from onnxscope.engine.text.wording import printable
from onnxscope.views.graph.canvas.legend import legend_height, paint_legend
from onnxscope.views.graph.canvas.painting import LABEL_OVERHANG, ScenePainter
from onnxscope.views.graph.canvas.scene_style import SceneStyle
from onnxscope.views.style.theme import Theme

_MARGIN = 24
# Qt paints on no larger an image, and few viewers open one of more pixels.
_MAX_SIDE = 32_000
_MAX_PIXELS = 80e6
_PNG_SCALE = 2
_MIN_DETAILED_SCALE = 0.2


def write_image(style: SceneStyle, theme: Theme, path: Path) -> float:
    """Writes the scene under its legend, and returns the scale, which is below 1 where a PNG had to shrink."""
    bounds = style.scene.bounds.adjusted(-_MARGIN, -_MARGIN, LABEL_OVERHANG, _MARGIN)
    legend = legend_height(style.tint, bounds.width())
    bounds.setTop(bounds.top() - legend)
    width, height = bounds.width(), bounds.height()
    is_svg = path.suffix.lower() == ".svg"
    scale = 1.0 if is_svg else min(_PNG_SCALE, _MAX_SIDE / max(width, height), math.sqrt(_MAX_PIXELS / width / height))
    page = QRect(0, 0, math.ceil(width * scale), math.ceil(height * scale))
    device: QPaintDevice = _svg(path, page) if is_svg else QImage(page.size(), QImage.Format.Format_RGB32)
    with QPainter(device) as painter:
        if not painter.isActive():
            raise OSError("it could not be opened for painting")
        painter.fillRect(QRectF(page), theme.canvas)
        to_page = QTransform.fromScale(scale, scale).translate(-bounds.left(), -bounds.top())
        ScenePainter(painter, style, theme, bounds, to_page).paint(full_detail=scale > _MIN_DETAILED_SCALE)
        painter.scale(scale, scale)
        paint_legend(painter, style.tint, QRectF(0, 0, width, legend), theme)
    is_written = device.save(str(path)) if isinstance(device, QImage) else _is_whole(path)
    if not is_written:
        raise OSError("the disk may be full")
    return scale


def _svg(path: Path, page: QRect) -> QSvgGenerator:
    generator = QSvgGenerator()
    generator.setFileName(str(path))
    generator.setResolution(96)
    generator.setSize(page.size())
    generator.setViewBox(page)
    generator.setTitle(printable(path.stem))
    generator.setDescription("A graph drawn by onnxscope")
    return generator


def _is_whole(svg: Path) -> bool:
    """Tells whether an SVG file has its closing tag, since QSvgGenerator reports no failed write."""
    with svg.open("rb") as file:
        file.seek(max(svg.stat().st_size - 16, 0))
        return b"</svg>" in file.read()
