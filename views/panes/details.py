"""The facts of the selection, or of the model when nothing is selected."""

from collections import Counter
from collections.abc import Iterable, Sequence

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QBrush, QColor, QHelpEvent, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QHeaderView, QToolTip, QTreeWidget, QTreeWidgetItem

from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo, NodeInfo, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_ms, format_tensor
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.style.theme import current_theme, plain_tooltip
from onnxscope.views.widgets.names import one_line

_Rows = Iterable[tuple[str, str]]
_MAX_ROWS = 120
_TENSOR, _TIP, _COPIED = (Qt.ItemDataRole.UserRole + offset for offset in range(3))


class Details(QTreeWidget):
    tensor_picked = Signal(str)

    def __init__(self) -> None:
        super().__init__(columnCount=2)
        self.setAccessibleName("Details")
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setIndentation(8)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Fixed)
        self.setColumnWidth(0, self.fontMetrics().horizontalAdvance("0" * 18))
        self.itemClicked.connect(self._follow)

    def show_model(self, model: ModelInfo, figure: Figure, inputs: Sequence[InputInfo]) -> None:
        self.clear()
        graph = figure.index.graph
        facts = [
            ("Producer", model.producer or "unknown"),
            ("Opsets", ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())),
            ("Nodes in the file", f"{model.nodes:,}"),
            ("Parameters", f"{model.parameters:,}"),
            ("Size", format_bytes(model.size_bytes)),
        ]
        self._section("Model", facts)
        self._tensors("Inputs", graph, graph.inputs)
        assumed = dict.fromkeys(size.rpartition("=")[::2] for each in inputs for size in each.assumed)
        self._section("Default sizes", assumed)
        self._tensors("Outputs", graph, graph.outputs)
        self._section("Metadata", model.metadata.items())
        self._section("Operators at this step", [(op, f"{count:,}") for op, count in figure.topology.operators])

    def show_terminal(self, role: str, tensor: TensorInfo, graph: GraphSnapshot, used: InputInfo | None) -> None:
        self.clear()
        self._tensors(role.capitalize(), graph, [tensor.name])
        if used is not None:
            shape = describe_input_shape(used)
            self._section("Runs with", [("Shape", shape), ("Generated" if used.generated else "Values", used.source)])

    def show_node(
        self,
        node: NodeInfo,
        figure: Figure,
        members: Iterable[str],
        kernels: Sequence[KernelRecord],
        estimate: CostEstimate | None,
    ) -> None:
        self.clear()
        graph, inside = figure.index.graph, [figure.index.by_name[name] for name in members]
        places = [("Domain", node.domain), ("Module", "/".join(node.scope)), ("Inside", node.parent or "")]
        self._section(node.op, [("Name", node.name), *(row for row in places if row[1])])
        self._section("Measured", _measured_rows(kernels))
        self._section("Attributes", node.attributes)
        self._tensors("Inputs", graph, (*node.inputs, *node.captures))
        self._tensors("Outputs", graph, node.outputs)
        self._section("Cost", _cost_rows(inside, graph, kernels, estimate))
        if node.origins != (node.name,):
            self._section("Original nodes", [(origin, "") for origin in node.origins])
        self._section("Metadata", node.metadata)

    def show_nodes(
        self,
        title: str,
        figure: Figure,
        names: Iterable[str],
        kernels: Sequence[KernelRecord],
        estimate: CostEstimate | None,
    ) -> None:
        self.clear()
        nodes = [figure.index.by_name[name] for name in names]
        self._section(title, [("Nodes", f"{len(nodes):,}")])
        self._section("Measured", _measured_rows(kernels))
        self._section("Cost", _cost_rows(nodes, figure.index.graph, kernels, estimate))
        self._section("Operators", [(op, f"{n:,}") for op, n in Counter(node.op for node in nodes).most_common()])

    def text(self) -> str:
        """Everything shown, a line per row."""
        items = self.findItems("", Qt.MatchFlag.MatchContains | Qt.MatchFlag.MatchRecursive)
        return "\n".join(f"{item.text(0)}\t{item.text(1)}".strip() for item in items)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        item = self.currentItem()
        if item is not None and event.matches(QKeySequence.StandardKey.Copy):
            QApplication.clipboard().setText(item.data(0, _COPIED) or item.text(0))
        elif item is not None and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._follow(item)
        else:
            super().keyPressEvent(event)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (item := self.itemAt(event.pos())):
            QToolTip.showText(event.globalPos(), plain_tooltip(item.data(0, _TIP) or item.text(0)), self)
            return True
        return super().viewportEvent(event)

    def _follow(self, item: QTreeWidgetItem) -> None:
        if name := item.data(0, _TENSOR):
            self.tensor_picked.emit(name)

    def _tensors(self, title: str, graph: GraphSnapshot, names: Sequence[str]) -> None:
        """Two lines each, since names and symbolic shapes are both long."""
        names = [name for name in names if name]
        items = self._section(title, [(line, "") for n in names for line in (n, f"  {_tensor_text(graph.tensors[n])}")])
        for name, link, facts in zip(names, items[::2], items[1::2], strict=False):
            link.setData(0, _TENSOR, name)
            link.setForeground(0, QColor(current_theme().accent))
            link.setData(0, _TIP, f"{name}\nClick to see its values")
            facts.setForeground(0, QColor(current_theme().text))

    def _section(self, title: str, rows: _Rows) -> list[QTreeWidgetItem]:
        if not (rows := list(rows)):
            return []
        if len(rows) > _MAX_ROWS:
            rows[_MAX_ROWS:] = [(f"and {len(rows) - _MAX_ROWS:,} more", "")]
        heading, items, muted = QTreeWidgetItem(self, [one_line(title)]), [], QBrush(QColor(current_theme().muted))
        font = heading.font(0)
        font.setBold(True)
        heading.setFont(0, font)
        heading.setFirstColumnSpanned(True)
        for name, value in rows:
            items.append(item := QTreeWidgetItem(heading, [one_line(name), one_line(value)]))
            item.setFirstColumnSpanned(not value)
            item.setForeground(0, muted)
            item.setData(0, _TIP, f"{name}\n{value}".strip())
            item.setData(0, _COPIED, value or name)
        heading.setExpanded(True)
        return items[:_MAX_ROWS]


def _tensor_text(tensor: TensorInfo) -> str:
    if tensor.preview:
        return f"{tensor.dtype} = {tensor.preview}"
    return format_tensor(tensor.dtype, tensor.shape) + ", constant" * tensor.constant


def _cost_rows(
    nodes: Sequence[NodeInfo], graph: GraphSnapshot, kernels: Sequence[KernelRecord], estimate: CostEstimate | None
) -> _Rows:
    leaves = [node for node in nodes if node.name not in graph.bodies]
    costs = [estimate.costs[node.name] for node in leaves if node.name in estimate.costs] if estimate else []
    if kernels:
        yield "Work", format_flops(sum(each.flops for each in kernels))
        yield "Traffic", format_bytes(sum(each.bytes for each in kernels))
    elif costs:
        unsized = f", without {counted(len(leaves) - len(costs), 'node')}" * (len(costs) < len(leaves))
        yield "Work", format_flops(sum(each.flops for each in costs)) + unsized
        yield "Results", format_bytes(sum(each.result_bytes for each in costs)) + unsized
    elif estimate:
        yield "Work", "only a profile can tell"
    if weights := sum(graph.tensors[name].bytes for name in {name for node in nodes for name in node.inputs} if name):
        yield "Weights", format_bytes(weights)
    if estimate and not kernels and len(nodes) == 1:
        for title, problems in (("On the CPU", estimate.fallbacks), ("Cannot run", estimate.unsupported)):
            yield from ((title, each.reason) for each in problems if each.node == nodes[0].name)


def _measured_rows(kernels: Sequence[KernelRecord]) -> _Rows:
    if not kernels:
        return
    clock = "GPU timestamps" if all(each.clock == "gpu" for each in kernels) else "host clock"
    yield "Time", f"{format_ms(sum(each.time_ms for each in kernels))}, {clock}"
    variants = "; ".join(dict.fromkeys(each.variant for each in kernels))
    yield "Kernel" if len(kernels) == 1 else f"{len(kernels):,} kernels", variants
    for reason in dict.fromkeys(each.fallback_reason for each in kernels if each.fallback_reason):
        yield "On the CPU", reason
    if kernels[0].name == kernels[-1].name:
        yield "Result", kernels[0].shapes.rpartition(" → ")[2]
