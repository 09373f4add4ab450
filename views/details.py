"""The details of the selection, or of the model when nothing is selected."""

from collections.abc import Iterable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo, NodeInfo, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.records.text import format_bytes, format_flops, format_ms, format_shape, format_tensor
from onnxscope.views.theme import current_theme, plain_tooltip

_Rows = Iterable[tuple[str, str]]
_MOST_ROWS = 200


class Inspector(QTreeWidget):
    def __init__(self) -> None:
        super().__init__(columnCount=2)
        self.setAccessibleName("Inspector")
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setIndentation(8)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Fixed)
        self.setColumnWidth(0, self.fontMetrics().horizontalAdvance("0" * 17))

    def show_model(self, model: ModelInfo, inputs: Sequence[InputInfo]) -> None:
        self.clear()
        facts = [
            ("Producer", model.producer or "unknown"),
            ("Opsets", ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())),
            ("Parameters", f"{model.parameters:,}"),
            ("Size", format_bytes(model.size_bytes)),
        ]
        self._section("Model", facts)
        used = {each.name: each for each in inputs}
        for tensor in model.inputs[:_MOST_ROWS]:
            self._section(f"Input {tensor.name}", _terminal_rows(tensor, used.get(tensor.name)))
        for tensor in model.outputs[:_MOST_ROWS]:
            self._section(f"Output {tensor.name}", _terminal_rows(tensor, None))
        self._section("Operators in the file", [(op, f"{count:,}") for op, count in model.operators.items()])

    def show_terminal(self, role: str, tensor: TensorInfo, used: InputInfo | None) -> None:
        self.clear()
        self._section(f"{role.capitalize()} {tensor.name}", _terminal_rows(tensor, used))

    def show_node(self, node: NodeInfo, graph: GraphSnapshot, kernels: Sequence[KernelRecord]) -> None:
        def tensors(names: Sequence[str]) -> _Rows:
            return [(name, _tensor_text(graph.tensors[name])) for name in names if name]

        self.clear()
        places = [("Domain", node.domain), ("Inside", node.parent or "")]
        self._section(node.op, [("Name", node.name), *(row for row in places if row[1])])
        self._section("Measured", _measured_rows(kernels))
        self._section("Attributes", node.attributes)
        self._section("Inputs", tensors((*node.inputs, *node.captures)))
        self._section("Outputs", tensors(node.outputs))
        if node.origins != (node.name,):
            self._section("Original nodes", [(origin, "") for origin in node.origins])

    def text(self) -> str:
        """Everything shown, a line per row."""
        items = self.findItems("", Qt.MatchFlag.MatchContains | Qt.MatchFlag.MatchRecursive)
        return "\n".join(f"{item.text(0)}\t{item.text(1)}".strip() for item in items)

    def _section(self, title: str, rows: _Rows) -> None:
        if not (rows := list(rows)):
            return
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS:] = [(f"and {len(rows) - _MOST_ROWS:,} more", "")]
        heading = QTreeWidgetItem(self, [title])
        font = heading.font(0)
        font.setBold(True)
        heading.setFont(0, font)
        heading.setFirstColumnSpanned(True)
        for name, value in rows:
            item = QTreeWidgetItem(heading, [name, value])
            item.setFirstColumnSpanned(not value)
            item.setForeground(0, QColor(current_theme().muted))
            for column in range(2):
                item.setToolTip(column, plain_tooltip(f"{name}\n{value}".strip()))
        heading.setExpanded(True)


def _tensor_text(tensor: TensorInfo) -> str:
    if tensor.preview:
        return f"{tensor.dtype} = {tensor.preview}"
    return format_tensor(tensor.dtype, tensor.shape) + ", constant" * tensor.constant


def _terminal_rows(tensor: TensorInfo, used: InputInfo | None) -> _Rows:
    yield "Type", tensor.dtype or "unknown"
    yield "Shape", format_shape(tensor.shape)
    if used is not None:
        if used.shape != tensor.shape:
            yield "Runs with", format_shape(used.shape) + " (default)" * bool(used.assumed)
        yield "Generated" if used.generated else "Values", used.source


def _measured_rows(kernels: Sequence[KernelRecord]) -> _Rows:
    if not kernels:
        return
    first = kernels[0]
    clock = "GPU timestamps" if all(each.clock == "gpu" for each in kernels) else "host clock"
    yield "Time", f"{format_ms(sum(each.time_ms for each in kernels))}, {clock}"
    yield (
        "Kernel" if len(kernels) == 1 else f"{len(kernels):,} kernels",
        "; ".join(dict.fromkeys(k.variant for k in kernels)),
    )
    for reason in dict.fromkeys(each.fallback_reason for each in kernels if each.fallback_reason):
        yield "On the CPU", reason
    yield "Work", format_flops(sum(each.flops for each in kernels))
    yield "Result", first.shapes.rpartition(" → ")[2]
