"""Copying rows from tables and trees."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QTextDocument
from PySide6.QtWidgets import QApplication, QMenu, QTreeWidget, QTreeWidgetItem

from onnxscope.engine.text.tables import as_markdown, as_tsv
from onnxscope.views.widgets.copying import RowCopier
from onnxscope.views.widgets.tables import Column, RecordTable

CONTROL = Qt.KeyboardModifier.ControlModifier
LONG_NAME = "n" * 2000


def test_rows_are_copied_whole_in_order_and_under_their_header(qtbot):
    columns = [Column("Name", str), Column("Hidden", str), Column("Length", lambda name: str(len(name)), width=6)]
    table = RecordTable("Names", columns)
    qtbot.addWidget(table)
    table.setColumnHidden(1, True)
    table.show_records(["a", "b", LONG_NAME])
    table.show()
    chosen = []
    table.chosen.connect(chosen.append)
    # As a pane does for a row that stands for no node.
    table.chosen.connect(lambda _: table.mark(None))
    for row in (2, 0):
        centre = table.visualRect(table.model().index(row, 0)).center()
        qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, CONTROL, centre)
    qtbot.keyClick(table, Qt.Key.Key_C, CONTROL)
    assert QApplication.clipboard().text() == f"Name\tLength\na\t1\n{LONG_NAME}\t2000\n"
    assert chosen == [LONG_NAME]

    table.mark(lambda name: name == "b")
    table.customContextMenuRequested.emit(QPoint())
    menu = table.findChild(QMenu)
    next(action for action in menu.actions() if "Markdown" in action.text()).trigger()
    menu.close()
    assert QApplication.clipboard().text() == "| Name | Length |\n| --- | --- |\n| b | 1 |\n"


def test_a_table_without_a_selection_is_copied_whole(qtbot):
    table = RecordTable("Steps", [Column("Step", str)])
    qtbot.addWidget(table)
    table.setSelectionMode(RecordTable.SelectionMode.NoSelection)
    table.show_records(["original", "fold-bn"])
    qtbot.keyClick(table, Qt.Key.Key_C, CONTROL)
    assert QApplication.clipboard().text() == "Step\noriginal\nfold-bn\n"


def test_a_tree_is_copied_from_top_to_bottom(qtbot):
    tree = QTreeWidget()
    qtbot.addWidget(tree)
    tree.setHeaderLabels(["Module", "Time"])
    RowCopier(tree)
    first = QTreeWidgetItem(tree, ["encoder", "3"])
    inner = QTreeWidgetItem(first, ["layer", "2"])
    last = QTreeWidgetItem(tree, ["head", "1"])
    for item in (last, inner, first):
        item.setSelected(True)
    qtbot.keyClick(tree, Qt.Key.Key_C, CONTROL)
    assert QApplication.clipboard().text() == "Module\tTime\nencoder\t3\nlayer\t2\nhead\t1\n"


def test_names_stay_text_in_both_formats(qapp):
    row = ["=1+1", "a\tb\nc", "-12.5%", "+3 ms", "-1+cmd()"]
    assert as_tsv(["x"], [row]) == "x\n'=1+1\ta b c\t-12.5%\t+3 ms\t'-1+cmd()\n"
    name = "<b>a|b</b> ![x](y) *c* `d`"
    document = QTextDocument()
    document.setMarkdown(as_markdown(["Name"], [[name]]))
    assert name in document.toPlainText()
