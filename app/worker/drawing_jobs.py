"""The jobs that need no model. The window gives them a worker of their own, so they never wait for the engine."""

import logging
import os
from pathlib import Path

from onnxscope.app.worker.context import JobContext
from onnxscope.engine.graph import file_system
from onnxscope.engine.graph.collector import without_garbage_collection
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.records.errors import DeviceError, UsageError
from onnxscope.engine.records.graph import GraphSnapshot
from onnxscope.engine.records.recipe import Recipe
from onnxscope.views.graph.colouring import Colouring, by_kind
from onnxscope.views.graph.layout import compound as layout
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.grouping import GroupEdits
from onnxscope.views.graph.layout.topology import Figure, Topology

_log = logging.getLogger("onnxscope")


def start(_: JobContext) -> None:
    """Calling this has the worker ready before it is needed."""


def lay_out(_: JobContext, topology: Topology, folding: Folding, parent_node: int) -> layout.Layout:
    with without_garbage_collection():
        return layout.lay_out(topology, folding, parent_node)


def regroup(_: JobContext, graph: GraphSnapshot, edits: GroupEdits) -> Topology:
    with without_garbage_collection():
        return Figure.of(graph, edits).topology


def documentation(_: JobContext, op: str, domain: str, version: int) -> str | None:
    from onnxscope.engine.ops.documentation import documentation_of

    return documentation_of(op, domain, version)


def draw(
    context: JobContext,
    figure: Figure,
    colouring: Colouring,
    folding: Folding,
    parent_node: int,
    dark: bool,
    path: Path,
) -> None:
    _check_image_name(path)
    context.progress("Drawing")
    try:
        from onnxscope.views.graph.canvas.image import write_image
        from onnxscope.views.graph.canvas.scene import Scene
        from onnxscope.views.graph.canvas.scene_style import SceneStyle
        from onnxscope.views.style.theme import DARK, LIGHT
    except ImportError as error:
        raise DeviceError(f"Drawing needs Qt's libraries, though no display: {error}.") from error

    _start_qt()
    style = SceneStyle(Scene(figure, layout.lay_out(figure.topology, folding, parent_node), parent_node), colouring)
    with StagedFile(path) as staged:
        scale = write_image(style, DARK if dark else LIGHT, staged.path)
        staged.commit()
    if scale < 0.7:
        _log.warning("To fit a PNG, the graph is drawn at %.3g%% of its size. An SVG keeps it readable.", 100 * scale)


def render(context: JobContext, recipe: Recipe, path: Path, hide_shapes: bool, dark: bool, actual_shapes: bool) -> int:
    """Draws a step's whole graph, and returns the number of nodes drawn."""
    from onnxscope.engine.workflows import step_graph

    _check_image_name(path)
    figure = Figure.of(step_graph(context.replayer.step(recipe), actual_shapes=actual_shapes))
    draw(context, figure, by_kind(figure), Folding(hide_shapes=hide_shapes), layout.EVERYWHERE, dark, path)
    hidden = int(figure.topology.is_shape.sum()) if hide_shapes else 0
    return figure.topology.nodes - hidden


def _start_qt() -> None:
    """Starts Qt for drawing without a display. On Windows its offscreen platform has no fonts, and is not needed."""
    from PySide6.QtWidgets import QApplication

    if QApplication.instance() is None:
        os.environ["QT_QPA_PLATFORM"] = "windows" if file_system.IS_WINDOWS else "offscreen"
        QApplication.setDesktopSettingsAware(False)  # An image has its own colours.
        QApplication(["onnxscope"])


def _check_image_name(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png"):
        raise UsageError(f"An image's name must end in .svg or .png, which {path.name} does not.")
