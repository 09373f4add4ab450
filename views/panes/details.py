"""The Inspector's Details tab: the properties of the selection, or of the model when nothing is selected."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QHelpEvent, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QMenu, QToolTip, QTreeWidgetItem

from onnxscope.engine.records.backends import CostEstimate
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo, NodeInfo, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.records.skipped import SkippedRewrite
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.tables import as_markdown
from onnxscope.engine.text.wording import format_bytes
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes.detail_rows import (
    Rows,
    cost_rows,
    default_size_rows,
    folder_rows,
    input_rows,
    measured_rows,
    operand_rows,
    output_rows,
    rest_of_cache,
    signature_of,
    skipped_node_text,
    tensor_text,
)
from onnxscope.views.style.theme import current_theme, plain_tooltip
from onnxscope.views.widgets.copying import new_menu
from onnxscope.views.widgets.names import one_line
from onnxscope.views.widgets.wrapping_tree import WrappingTree

_MAX_ROWS = 120
_MAX_TENSORS = 200
# Where an item keeps the name of the tensor that it links to, and its texts before any shortening.
_TENSOR_ROLE = Qt.ItemDataRole.UserRole
_FULL_TEXT_ROLE = Qt.ItemDataRole.UserRole + 1
_ATTRIBUTE_ROLE = Qt.ItemDataRole.UserRole + 2  # the key, in an attribute's row


class _Row(NamedTuple):
    name: str
    value: str
    colour: str  # of the name
    tensor: str = ""  # that it links to
    attribute: str = ""  # the key, in an attribute's row


class _Section(NamedTuple):
    title: str
    rows: Sequence[_Row]


class Details(WrappingTree):
    """Sections of names and values, in which a tensor's name links to its values."""

    tensor_picked = Signal(str)
    attribute_chosen = Signal(str)  # to be edited
    tensor_menu_opening = Signal(QMenu, str)  # the context menu of a tensor's row, to add to

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Details")
        self.setSelectionMode(WrappingTree.SelectionMode.ExtendedSelection)
        self.itemClicked.connect(self._click)
        self.itemDoubleClicked.connect(self._choose_attribute)
        self._shown: list[_Section] = []
        self._new: list[_Section] = []  # made and not yet shown

    def show_model(self, model: ModelInfo, figure: Figure, inputs: Sequence[InputInfo]) -> None:
        graph = figure.index.graph
        facts = [
            ("Producer", model.producer or "unknown"),
            ("IR version", str(model.ir_version)),
            ("Opsets", ", ".join(f"{domain} {version}" for domain, version in model.opsets.items())),
            ("Nodes in the file", f"{model.nodes:,}"),
            ("Parameters", f"{model.parameters:,}"),
            ("Size", format_bytes(model.size_bytes)),
        ]
        self._section("Model", facts)
        if model.folder:
            self._section("Folder", folder_rows(model.folder))
        self._linked_section("Inputs", list(input_rows(graph)))
        self._section("Default sizes", default_size_rows(inputs))
        self._linked_section("Outputs", list(output_rows(graph, model)))
        self._section("Metadata", model.metadata.items())
        self._section("Operators at this step", [(op, f"{count:,}") for op, count in figure.topology.operators])
        self._show_new_sections()

    def show_terminal(
        self, role: Literal["input", "output"], tensor: TensorInfo, graph: GraphSnapshot, used: InputInfo | None
    ) -> None:
        """Shows a graph's input or output. `used` is what an input is fed with."""
        self._tensor_section("Input" if role == "input" else "Output", graph, [tensor.name])
        if used is not None:
            shape = describe_input_shape(used)
            self._section("Runs with", [("Shape", shape), ("Generated" if used.generated else "Values", used.source)])
        self._tensor_section("The rest of this cache", graph, rest_of_cache(tensor, graph, role))
        self._show_new_sections()

    def show_node(
        self,
        node: NodeInfo,
        figure: Figure,
        members: Iterable[str],
        kernels: Sequence[KernelRecord],
        estimate: CostEstimate | None,
        skipped: Sequence[SkippedRewrite] = (),
    ) -> None:
        """Shows one node. `members` are the node itself and the nodes in its bodies."""
        graph = figure.index.graph
        inside = [figure.index.by_name[name] for name in members]
        body = f"{node.body} of {node.parent}" if node.parent else ""
        places = [
            ("Name in the file", node.name_in_file),
            ("Domain", node.domain),
            ("Module", "/".join(node.scope)),
            ("Inside", body),
        ]
        self._section(node.op, [("Name", node.name), *((title, value) for title, value in places if value)])
        self._section("Measured", measured_rows(kernels))
        self._skipped_section(node, skipped)
        attributes = _plain_rows(node.attributes)
        editable = [row._replace(attribute=row.name) for row in attributes[:_MAX_ROWS]]
        self._add("Attributes", [*editable, *attributes[_MAX_ROWS:]])
        signature = signature_of(node, graph)
        inputs = operand_rows(graph, node.inputs, signature.inputs, is_variadic=signature.has_variadic_input)
        outputs = operand_rows(graph, node.outputs, signature.outputs, is_variadic=signature.has_variadic_output)
        self._linked_section("Inputs", list(inputs))
        self._linked_section("Outputs", list(outputs))
        self._tensor_section("Read by its subgraphs", graph, node.captures)
        self._section("Cost", cost_rows(inside, graph, kernels, estimate))
        if node.origins != (node.name,):
            self._section("Original nodes", [(origin, "") for origin in node.origins])
        self._section("Metadata", node.metadata)
        self._show_new_sections()

    def show_nodes(
        self,
        title: str,
        figure: Figure,
        names: Iterable[str],
        kernels: Sequence[KernelRecord],
        estimate: CostEstimate | None,
    ) -> None:
        """Shows the totals of a group, or of several selected nodes."""
        nodes = [figure.index.by_name[name] for name in names]
        self._section(title, [("Nodes", f"{len(nodes):,}")])
        self._section("Measured", measured_rows(kernels))
        self._section("Cost", cost_rows(nodes, figure.index.graph, kernels, estimate))
        operators = Counter(node.op for node in nodes).most_common()
        self._section("Operators", [(op, f"{count:,}") for op, count in operators])
        self._show_new_sections()

    def text(self) -> str:
        """Returns everything shown, a line per row."""
        return _lines(self._items())

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = new_menu(self)
        clipboard = QApplication.clipboard()
        menu.addAction("&Copy\tCtrl+C", self._copy_selected).setEnabled(bool(self.selectedItems()))
        menu.addAction("Copy &All", lambda: clipboard.setText(self.text()))
        menu.addAction(
            "Copy All as &Markdown",
            lambda: clipboard.setText(as_markdown(("Property", "Value"), map(_full_texts, self._items()))),
        )
        item = self.currentItem()
        if item is not None and item.data(0, _TENSOR_ROLE):
            self.tensor_menu_opening.emit(menu, item.data(0, _TENSOR_ROLE))
        if item is not None and (key := item.data(0, _ATTRIBUTE_ROLE)):
            menu.addAction("&Set This Attribute…\tEnter", lambda: self.attribute_chosen.emit(key))
        menu.popup(event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        item = self.currentItem()
        if event.matches(QKeySequence.StandardKey.Copy):
            self._copy_selected()
        elif item is not None and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._follow_link(item)
            self._choose_attribute(item)
        else:
            super().keyPressEvent(event)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            item = self.itemAt(event.pos())
            if item is not None:
                QToolTip.showText(event.globalPos(), plain_tooltip(_tooltip(item)), self)
                return True
        return super().viewportEvent(event)

    def _items(self) -> list[QTreeWidgetItem]:
        return self.findItems("", Qt.MatchFlag.MatchContains | Qt.MatchFlag.MatchRecursive)

    def _copy_selected(self) -> None:
        """Copies one row's value, or several rows with their names. With none selected, it copies them all."""
        selected = [item for item in self._items() if item.isSelected()]
        if len(selected) == 1:
            name, value = _full_texts(selected[0])
            QApplication.clipboard().setText(value or name)
        else:
            QApplication.clipboard().setText(_lines(selected or self._items()))

    def _click(self, item: QTreeWidgetItem) -> None:
        if len(self.selectedItems()) == 1:
            self._follow_link(item)

    def _skipped_section(self, node: NodeInfo, skipped: Sequence[SkippedRewrite]) -> None:
        """Adds a section with two rows for each skipped rewrite: the pass, and its reason."""
        theme = current_theme()
        rows = []
        for each in skipped:
            lead = f"{each.pass_name} (step {each.step}) skipped {skipped_node_text(each, node)}:"
            rows.append(_Row(lead, "", theme.muted))
            rows.append(_Row(each.reason, "", theme.text))
        self._add("Skipped rewrites", _limited(rows))

    def _choose_attribute(self, item: QTreeWidgetItem) -> None:
        if key := item.data(0, _ATTRIBUTE_ROLE):
            self.attribute_chosen.emit(key)

    def _follow_link(self, item: QTreeWidgetItem) -> None:
        if name := item.data(0, _TENSOR_ROLE):
            self.tensor_picked.emit(name)

    def _tensor_section(self, title: str, graph: GraphSnapshot, names: Sequence[str]) -> None:
        self._linked_section(title, [(name, tensor_text(graph.tensors[name])) for name in names if name])

    def _linked_section(self, title: str, tensors: Sequence[tuple[str, str]]) -> None:
        """Adds a section with a row for each tensor's name and one for its description, since both are long."""
        theme = current_theme()
        rows = []
        for name, description in tensors[:_MAX_TENSORS]:
            rows.append(_Row(name, "", theme.accent, tensor=name))
            rows.append(_Row(f"  {description}", "", theme.text))
        if len(tensors) > _MAX_TENSORS:
            rows.append(_more(len(tensors) - _MAX_TENSORS))
        self._add(title, rows)

    def _section(self, title: str, rows: Rows) -> None:
        self._add(title, _plain_rows(rows))

    def _add(self, title: str, rows: Sequence[_Row]) -> None:
        """Adds a section, unless it has no rows."""
        if rows:
            self._new.append(_Section(title, rows))

    def _show_new_sections(self) -> None:
        """Leaves the sections before the first difference as they are, with their selection and scroll position."""
        shown = self._shown
        sections = self._new
        self._shown = sections
        self._new = []
        if sections != shown:
            keep = len(list(takewhile(bool, map(operator.eq, sections, shown))))
            self.show_sections([_heading_item(section) for section in sections[keep:]], keep=keep)


def _plain_rows(rows: Rows) -> list[_Row]:
    muted = current_theme().muted
    return _limited([_Row(name, value, muted) for name, value in rows])


def _limited(rows: list[_Row]) -> list[_Row]:
    return rows if len(rows) <= _MAX_ROWS else [*rows[:_MAX_ROWS], _more(len(rows) - _MAX_ROWS)]


def _more(count: int) -> _Row:
    return _Row(f"and {count:,} more", "", current_theme().muted)


def _heading_item(section: _Section) -> QTreeWidgetItem:
    """Returns a section's heading, with its rows as children."""
    heading = QTreeWidgetItem([one_line(section.title)])
    for row in section.rows:
        item = QTreeWidgetItem(heading, [one_line(row.name), one_line(row.value)])
        item.setForeground(0, QColor(row.colour))
        item.setData(0, _FULL_TEXT_ROLE, row.name)
        item.setData(1, _FULL_TEXT_ROLE, row.value)
        if row.tensor:
            item.setData(0, _TENSOR_ROLE, row.tensor)
        if row.attribute:
            item.setData(0, _ATTRIBUTE_ROLE, row.attribute)
    return heading


def _tooltip(item: QTreeWidgetItem) -> str:
    if name := item.data(0, _TENSOR_ROLE):
        return f"{name}\nClick to see its values"
    return "\n".join(_full_texts(item)).strip()


def _full_texts(item: QTreeWidgetItem) -> tuple[str, str]:
    return item.data(0, _FULL_TEXT_ROLE) or item.text(0), item.data(1, _FULL_TEXT_ROLE) or ""


def _lines(items: Iterable[QTreeWidgetItem]) -> str:
    return "\n".join("\t".join(_full_texts(item)).strip() for item in items)
