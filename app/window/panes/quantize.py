"""Binds the Quantize pane to the state and its controller."""

from onnxscope.app.window.controllers import Controllers
from onnxscope.views.panes.quantize import QuantizePane


def show_search(pane: QuantizePane, app: Controllers) -> None:
    state = app.state
    result = state.quantization.result if state.quantization else None
    pane.show_state(result, idle=state.can_start_job, busy=state.activity.busy)


def show_backends(pane: QuantizePane, app: Controllers) -> None:
    backends = app.state.backends
    if backends.has_captured_devices or app.state.is_capture:
        return
    # A runtime with providers comes first, since that is where quantized models are deployed.
    offered = sorted(zip(backends.titles, backends.available, strict=True), key=lambda pair: not pair[1].has_providers)
    pane.show_backends([(title, backend.options) for title, backend in offered])


def show_selected_tensor(pane: QuantizePane, app: Controllers) -> None:
    """Shows the range of the selected node's result, or else of what it reads."""
    state = app.state
    selection = state.selection.current
    if selection is None or not state.is_open:
        return
    index = state.steps.current.figure.index
    node = index.by_name.get(selection.name)
    if node is None:
        pane.show_tensor_among([selection.name])
        return
    # In a quantized step, a tensor's name belongs to the DequantizeLinear that was put after the node.
    relatives = [each for each in index.graph.nodes if not set(each.origins).isdisjoint(node.origins)]
    results = [name for each in relatives for name in each.outputs]
    pane.show_tensor_among([*node.outputs, *results, *(name for each in (node, *relatives) for name in each.inputs)])


def connect(pane: QuantizePane, app: Controllers) -> None:
    pane.browse.clicked.connect(lambda: pane.samples.setText(app.quantization.ask_for_samples() or pane.samples.text()))
    pane.requested.connect(app.quantization.search)
    pane.applied.connect(app.quantization.apply)
