"""What the Outline reads from the state."""

from onnxscope.app.window.controllers import Controllers
from onnxscope.views.graph.outline import Outline


def show_graph(pane: Outline, app: Controllers) -> None:
    """Lists the graph with the colouring that the graph's controller, an earlier listener, has just made."""
    side = app.graph.panel.side
    pane.show_graph(side.figure, side.colouring)
