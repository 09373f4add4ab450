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
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo, NodeInfo, Signature, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.language import ModelFolder, cache_kind
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.records.skipped import SkippedRewrite
from onnxscope.engine.text.costs import describe_kernel_flops
from onnxscope.engine.text.generation import cache_groups, folder_facts, name_cache_group, part_cells
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.profile import CLOCK_NAMES
from onnxscope.engine.text.tables import as_markdown
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_ms, format_tensor
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.style.theme import current_theme, plain_tooltip
from onnxscope.views.widgets.copying import new_menu
from onnxscope.views.widgets.names import one_line
from onnxscope.views.widgets.wrapping_tree import WrappingTree

_Rows = Iterable[tuple[str, str]]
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
            self._section("Folder", _folder_rows(model.folder))
        self._linked_section("Inputs", list(_input_rows(graph)))
        self._section("Default sizes", _default_size_rows(inputs))
        self._linked_section("Outputs", list(_output_rows(graph, model)))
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
        self._tensor_section("The rest of this cache", graph, _rest_of_cache(tensor, graph, role))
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
        self._section("Measured", _measured_rows(kernels))
        self._skipped_section(node, skipped)
        attributes = _plain_rows(node.attributes)
        editable = [row._replace(attribute=row.name) for row in attributes[:_MAX_ROWS]]
        self._add("Attributes", [*editable, *attributes[_MAX_ROWS:]])
        signature = _signature_of(node, graph)
        inputs = _operand_rows(graph, node.inputs, signature.inputs, is_variadic=signature.has_variadic_input)
        outputs = _operand_rows(graph, node.outputs, signature.outputs, is_variadic=signature.has_variadic_output)
        self._linked_section("Inputs", list(inputs))
        self._linked_section("Outputs", list(outputs))
        self._tensor_section("Read by its subgraphs", graph, node.captures)
        self._section("Cost", _cost_rows(inside, graph, kernels, estimate))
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
        self._section("Measured", _measured_rows(kernels))
        self._section("Cost", _cost_rows(nodes, figure.index.graph, kernels, estimate))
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
            lead = f"{each.pass_name} (step {each.step}) skipped {_skipped_node_text(each, node)}:"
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
        self._linked_section(title, [(name, _tensor_text(graph.tensors[name])) for name in names if name])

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

    def _section(self, title: str, rows: _Rows) -> None:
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


def _plain_rows(rows: _Rows) -> list[_Row]:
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


def _skipped_node_text(skipped: SkippedRewrite, shown: NodeInfo) -> str:
    if skipped.relation != "itself":
        return f"its {skipped.relation}, {skipped.op} {skipped.node}"
    return "it" if skipped.node == shown.name else f"it as {skipped.op} {skipped.node}"


def _tensor_text(tensor: TensorInfo) -> str:
    if tensor.preview:
        return f"{tensor.dtype} = {tensor.preview}"
    text = format_tensor(tensor.dtype, tensor.shape)
    return f"{text}, constant" if tensor.constant else text


def _signature_of(node: NodeInfo, graph: GraphSnapshot) -> Signature:
    known = (each for each in graph.signatures if each.op == node.op and each.domain == node.domain)
    return next(known, Signature(node.op, node.domain, (), ()))


def _operand_rows(graph: GraphSnapshot, names: Sequence[str], roles: Sequence[str], *, is_variadic: bool) -> _Rows:
    """Yields a node's inputs or outputs, each described under the operator's name for it, or else its position."""
    last = len(roles) - 1
    for position, name in enumerate(names):
        if not name:
            continue
        if is_variadic and position >= last:
            role = f"{roles[last]}[{position - last}]"
        elif position <= last:
            role = roles[position]
        else:
            role = f"#{position}"
        tensor = graph.tensors[name]
        renamed = f"; the file calls it {tensor.name_in_file}" if tensor.name_in_file else ""
        yield name, f"{role}: {_tensor_text(tensor)}{renamed}"


def _rest_of_cache(tensor: TensorInfo, graph: GraphSnapshot, role: Literal["input", "output"]) -> list[str]:
    """The other tensors that share this one's box in the graph."""
    kind = cache_kind(tensor.name, tensor.shape)
    if kind is None:
        return []
    others = (name for name in (graph.inputs if role == "input" else graph.outputs) if name not in ("", tensor.name))
    return [name for name in others if cache_kind(name, graph.tensors[name].shape) == kind]


def _folder_rows(folder: ModelFolder) -> _Rows:
    yield from folder_facts(folder)
    for part in folder.parts:
        file, role, precision, size = part_cells(part)
        yield file, ""
        yield f"  {role}; {precision} precision; {size}", ""


def _input_rows(graph: GraphSnapshot) -> _Rows:
    for _, group in cache_groups([graph.tensors[name] for name in graph.inputs if name]):
        yield group[0].name, _group_text(group)


def _group_text(group: Sequence[TensorInfo]) -> str:
    """Describes a tensor. The first of a cache's tensors stands for all that are like it."""
    text = _tensor_text(group[0])
    return text if len(group) == 1 else f"{text}, as are all of {name_cache_group([each.name for each in group])}"


def _output_rows(graph: GraphSnapshot, model: ModelInfo) -> _Rows:
    """Yields the graph's outputs as inferred, with the shape that the file declares where that is another."""
    declared = {tensor.name: tensor for tensor in model.outputs if tensor.shape is not None}
    for _, group in cache_groups([graph.tensors[name] for name in graph.outputs if name]):
        inferred = group[0]
        name = inferred.name
        text = _group_text(group)
        if name in declared and declared[name].shape != inferred.shape:
            text += f"; the file declares {_tensor_text(declared[name])}"
        yield name, text


def _default_size_rows(inputs: Sequence[InputInfo]) -> _Rows:
    """Yields each dynamic dimension that was given a default, with that size."""
    for assumption in dict.fromkeys(text for info in inputs for text in info.assumed):
        dimension, _, size = assumption.rpartition("=")
        yield dimension, size


def _cost_rows(
    nodes: Sequence[NodeInfo], graph: GraphSnapshot, kernels: Sequence[KernelRecord], estimate: CostEstimate | None
) -> _Rows:
    """Yields the nodes' cost, from their profiled kernels if there are any, and else from the estimate."""
    if kernels:
        yield "FLOPs", describe_kernel_flops(kernels)
        yield "Memory traffic", format_bytes(sum(kernel.bytes for kernel in kernels))
    elif estimate:
        yield from _estimated_rows([node for node in nodes if node.name not in graph.bodies], estimate)
    inputs = {name for node in nodes for name in node.inputs if name}
    weight_bytes = sum(graph.tensors[name].bytes for name in inputs)
    if weight_bytes:
        yield "Weights", format_bytes(weight_bytes)
    if estimate and not kernels and len(nodes) == 1:
        name = nodes[0].name
        yield from (("On the CPU", problem.reason) for problem in estimate.fallbacks if problem.node == name)
        yield from (("Cannot run", problem.reason) for problem in estimate.unsupported if problem.node == name)


def _estimated_rows(nodes: Sequence[NodeInfo], estimate: CostEstimate) -> _Rows:
    costs = [estimate.costs[node.name] for node in nodes if node.name in estimate.costs]
    if not costs:
        yield "FLOPs", "only a profile can tell"
        return
    unsized = len(nodes) - len(costs)
    caveat = f", without {counted(unsized, 'node')}" if unsized else ""
    flops = format_flops(sum(cost.flops for cost in costs))
    if any(cost.partial for cost in costs):
        flops = f"at least {flops}, in a loop that only a profile can count"
    elif not any(cost.calls for cost in costs):
        flops = "none, in a subgraph that is not counted as running"
    yield "FLOPs", flops + caveat
    yield "Activations", format_bytes(sum(cost.result_bytes for cost in costs)) + caveat


def _measured_rows(kernels: Sequence[KernelRecord]) -> _Rows:
    """Yields what a profile found for these kernels."""
    if not kernels:
        return
    clock = "GPU timestamps" if all(kernel.clock == "gpu" for kernel in kernels) else "host clock"
    clock = next((CLOCK_NAMES[kernel.clock] for kernel in kernels if not kernel.is_timed), clock)
    time_ms = sum(kernel.time_ms for kernel in kernels)
    yield "Time", f"{format_ms(time_ms)}, {clock}"
    title = "Kernel" if len(kernels) == 1 else f"{len(kernels):,} kernels"
    yield title, "; ".join(dict.fromkeys(kernel.variant for kernel in kernels))
    if counted_in := [kernel.allocated_bytes for kernel in kernels if kernel.allocated_bytes is not None]:
        yield "Memory in use", f"{format_bytes(max(counted_in))}, beside the weights"
    for reason in dict.fromkeys(kernel.fallback_reason for kernel in kernels if kernel.fallback_reason):
        yield "On the CPU", reason
    is_one_node = kernels[0].name == kernels[-1].name
    if is_one_node:
        _, _, output_shapes = kernels[0].shapes.rpartition(" → ")
        yield "Result", output_shapes
