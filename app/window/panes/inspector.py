"""What the Inspector's pages read from the state, and what they request when it is missing."""

from dataclasses import dataclass, replace

from onnxscope.app.state.inspection import OperatorKey
from onnxscope.app.state.results import Results
from onnxscope.app.state.skipped import skipped_rewrites
from onnxscope.app.window.controllers import Controllers
from onnxscope.app.window.controllers.estimates import UNLESS_FAILED
from onnxscope.engine.records.graph import NodeInfo
from onnxscope.engine.records.skipped import SkippedRewrite
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes.inspector import Inspector
from onnxscope.views.selection import Selection

# On a larger graph, a cost estimate takes so long that it would hold up what the user asks for next.
_MAX_NODES_ESTIMATED_UNASKED = 6000
# An estimate unpacks weights of under 8 bits.
_MAX_PACKED_BYTES = 2**26
_PACKED_TYPES = ("int2", "uint2", "int4", "uint4", "float4_e2m1fn")


@dataclass(frozen=True)
class _Inspected:
    """The selection that the Inspector shows, with the graph that it belongs to."""

    selection: Selection | None
    figure: Figure
    results: Results

    @property
    def node(self) -> NodeInfo | None:
        if self.selection is None or self.selection.role != "node":
            return None
        return self.figure.index.by_name[self.selection.name]


def connect(pane: Inspector, app: Controllers) -> None:
    def show_page() -> None:
        if app.state.is_open:
            show_open_page(pane, app)

    def show_tensor(name: str) -> None:
        if _inspected(app).figure.topology is app.state.shown.figure.topology:
            app.inspection.show_tensor(name)
        else:
            app.state.activity.note("That tensor belongs to the graph on the left. Go back to it, or open its file.")

    pane.currentChanged.connect(show_page)
    pane.details.tensor_picked.connect(show_tensor)


def show_all_pages(pane: Inspector, app: Controllers) -> None:
    _show_details(pane, app, _inspected(app))
    show_open_page(pane, app)


def show_open_page(pane: Inspector, app: Controllers) -> None:
    inspected = _inspected(app)
    page = pane.currentWidget()
    if _needs_estimate(app, inspected, for_shaders=page is pane.wgsl):
        app.estimates.request_costs(app.state.steps.number, UNLESS_FAILED, in_background=True)
    if page is pane.documentation:
        _show_documentation(pane, app, inspected)
    elif page is pane.wgsl:
        _show_shaders(pane, inspected)


def _inspected(app: Controllers) -> _Inspected:
    selection = app.state.selection
    earlier = app.state.earlier
    if earlier and selection.earlier and (selection.current is None or selection.was_picked_earlier):
        return _Inspected(selection.earlier, earlier.figure, earlier.results)
    return _Inspected(selection.current, app.state.shown.figure, app.state.results)


def _needs_estimate(app: Controllers, inspected: _Inspected, *, for_shaders: bool) -> bool:
    profile = inspected.results.shown_profile
    if inspected.selection is None or not inspected.selection.members or inspected.results is not app.state.results:
        return False
    if for_shaders:
        return profile is None or (not profile.ran_on_wgpu and inspected.node is not None)
    return profile is None and _is_cheap_to_estimate(inspected.figure)


def _is_cheap_to_estimate(figure: Figure) -> bool:
    if figure.topology.nodes > _MAX_NODES_ESTIMATED_UNASKED:
        return False
    packed = (tensor.bytes for tensor in figure.index.graph.tensors.values() if tensor.dtype in _PACKED_TYPES)
    return sum(packed) <= _MAX_PACKED_BYTES


def _show_details(pane: Inspector, app: Controllers, inspected: _Inspected) -> None:
    state = app.state
    selection = inspected.selection
    figure = inspected.figure
    assert state.model is not None
    if selection is None:
        pane.details.show_model(replace(state.model, metadata=state.metadata), state.steps.current.figure, state.inputs)
        return
    if selection.role in ("input", "output"):
        graph = figure.index.graph
        fed = next((each for each in state.inputs if each.name == selection.name), None)
        pane.details.show_terminal(selection.role, graph.tensors[selection.name], graph, fed)
        return
    profile = inspected.results.shown_profile
    kernels = [kernel for kernel in profile.kernels if kernel.name in selection.members] if profile else []
    estimate = inspected.results.cost_estimate.value
    if node := inspected.node:
        pane.details.show_node(node, figure, selection.members, kernels, estimate, _skipped(app, node, figure))
    else:
        labels = (group.label for group in figure.topology.groups if group.key == selection.name)
        pane.details.show_nodes(next(labels, "Selection"), figure, selection.members, kernels, estimate)


def _skipped(app: Controllers, node: NodeInfo, figure: Figure) -> list[SkippedRewrite]:
    other_file = app.state.other_file
    if other_file is not None and figure is other_file.figure:
        return []
    return skipped_rewrites(node, [(step.info, step.figure.index) for step in app.state.steps])


def _show_documentation(pane: Inspector, app: Controllers, inspected: _Inspected) -> None:
    node = inspected.node
    if node is None:
        pane.show_documentation(None, "Select a node to read about its operator.")
        return
    operator = OperatorKey(node.op, node.domain, inspected.figure.index.graph.opsets.get(node.domain, 1))
    known = app.state.inspection.documentation
    if operator in known:
        pane.show_documentation(known[operator], "ONNX does not document this operator.")
    else:
        pane.show_documentation(None, "Looking it up…")
        app.inspection.load_documentation(operator)


def _show_shaders(pane: Inspector, inspected: _Inspected) -> None:
    node = inspected.node
    profile = inspected.results.shown_profile
    estimate = inspected.results.cost_estimate.value
    sources = []
    why_none = "This node dispatches no shader. It is a view, shape arithmetic, or runs on the CPU."
    if node is None:
        why_none = "Select a node to see its shaders."
    elif profile and profile.ran_on_wgpu:
        used = dict.fromkeys(kernel.pipeline for kernel in profile.kernels if kernel.name == node.name)
        sources = [profile.shaders[number] for number in used if number is not None]
    elif estimate and node.name in estimate.costs:
        sources = [estimate.shaders[number] for number in estimate.costs[node.name].shaders]
    elif estimate:
        why_none = "This node's shapes depend on data. Profile on a wgpu adapter to see its shaders."
    else:
        why_none = inspected.results.cost_estimate.problem or "Planning this step…"
    pane.show_shaders(sources, why_none)
