"""Whatever a model calls its parts, each front shows the names as text. The window is swept widget by widget."""

import csv
import json
import re
import sys
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser
from itertools import product
from operator import attrgetter
from xml.etree import ElementTree

import pyqtgraph as pg
import pytest
from onnx import TensorProto, helper, numpy_helper
from PySide6.QtCore import QEvent, QModelIndex, QPoint, QPointF, Qt
from PySide6.QtGui import QHelpEvent, QTextDocumentFragment, QTextLayout
from PySide6.QtGui import Qt as QtGui
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QApplication,
    QComboBox,
    QGraphicsTextItem,
    QGroupBox,
    QLabel,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QTabBar,
    QTextEdit,
    QToolTip,
    QWidget,
)

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.records.faults import Cause, Enclosure, Fault
from onnxscope.engine.records.generation import NewToken
from onnxscope.engine.records.placement import Copy, Partition, Refusal, RefusalCause
from onnxscope.engine.records.profile import Finding, PlacementReport
from onnxscope.engine.records.quantization import Candidate, Histogram, Precision, Quantization, SpeedUp
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.records.steps import Verification
from onnxscope.views.dialogs import edit_forms
from onnxscope.views.dialogs.edit_dialog import EditDialog
from onnxscope.views.panes.generate import GeneratePane
from onnxscope.views.panes.placement import PlacementPane
from onnxscope.views.panes.quantize import QuantizePane
from onnxscope.views.panes.wrong_node import WrongNodePane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.names import short_name
from support.models import noise, save_model
from support.window import CONTROL

# Whatever reads the part between the two marks as markup changes it.
MARKED = "Zq<b>&amp;&x%1{0}[red]Qz"
AWKWARD = MARKED + "\"'</script>]]>*/\\\x1b[2J\x00\x07\x9b\r\n\t\u202e\u2028\ufffe名前שמש🙂,"
FILE = f"{MARKED}\x1b\t\u202e.onnx"
INPUT = f"@in{AWKWARD}"
OUTPUT = f"=out{AWKWARD}"
WEIGHT = f"+w{AWKWARD}"
DIMENSION = f"\tsize{AWKWARD}"
MATMUL = f"=scope{AWKWARD}/matmul"
CALL = f"\t=call{AWKWARD}"
LONG = f"-{MARKED}{'W' * 5000}"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such file name")


def awkward_model(*, defined=True, scale=1):
    def node(op, inputs, name, output=None, **more):
        made = helper.make_node(op, inputs, [output or f"{name}:0"], name, doc_string=AWKWARD, **more)
        helper.set_metadata_props(made, {f"key{AWKWARD}": AWKWARD})
        return made

    domain, op, attribute = (f"{kind}{AWKWARD}" for kind in ("domain", "Op", "attribute"))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(domain, 1)]
    body = [node("Tanh", [INPUT], f"inner{AWKWARD}", OUTPUT)]
    function = helper.make_function(domain, op, [INPUT], [OUTPUT], body, opsets[:1], [attribute], doc_string=AWKWARD)
    nodes = [
        node("MatMul", [INPUT, WEIGHT], MATMUL),
        node("Identity", [f"{MATMUL}:0"], same := f"=scope{AWKWARD}/same"),
        node(op, [f"{same}:0"], CALL, domain=domain, **{attribute: AWKWARD}),
        node("Det", [f"{CALL}:0"], LONG, LONG),
        node("Neg", [f"{CALL}:0"], f"@last{AWKWARD}", OUTPUT),
    ]
    shapes = {INPUT: [DIMENSION, 4, 4], OUTPUT: [DIMENSION, 4, 4], LONG: [DIMENSION]}
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape, AWKWARD) for name, shape in shapes.items()]
    weight = numpy_helper.from_array(scale * noise(4, 4), WEIGHT)
    graph = helper.make_graph(nodes, AWKWARD, ends[:1], ends[1:], [weight], AWKWARD)
    functions = [function] if defined else []
    model = helper.make_model(
        graph, opset_imports=opsets, functions=functions, producer_name=AWKWARD, doc_string=AWKWARD
    )
    model.ir_version = 10
    helper.set_model_props(model, {f"key{AWKWARD}": AWKWARD, LONG: "many words " * 500})
    return model


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, awkward_model(), FILE)


@pytest.fixture
def other(tmp_path):
    return save_model(tmp_path, awkward_model(scale=2), f"other{FILE}")


def faults_in(text):
    """Of a text as it is seen."""
    changed = [found for found in re.findall(r"Zq[^…\n]{0,24}?Qz", text) if found != MARKED]
    return changed + sorted({each for each in text if not each.isprintable() and each not in "\n\u200e"})


def assert_text(text):
    assert MARKED in text
    assert faults_in(text) == []


def as_rich(text):
    return QTextDocumentFragment.fromHtml(text).toPlainText()


def as_guessed(text):
    return as_rich(text) if QtGui.mightBeRichText(text) else text


def without_mnemonics(text):
    return re.sub("&(.)", r"\1", text)


def cells(model, parent):
    for row, column in product(range(model.rowCount(parent)), range(12)):
        if model.hasIndex(row, column, parent):
            yield (index := model.index(row, column, parent))
            yield from cells(model, index) if model.inherits("QTreeModel") else ()


def texts_of(widget):
    """As they are seen."""
    yield as_guessed(widget.toolTip())
    for action in widget.actions():
        yield without_mnemonics(action.text())
        if not isinstance(widget, QMenu) or widget.toolTipsVisible():
            yield as_guessed(action.toolTip())
    if widget.isWindow():
        yield widget.windowTitle()
    if isinstance(widget, QLabel):
        reading = {Qt.TextFormat.PlainText: str, Qt.TextFormat.AutoText: as_guessed, Qt.TextFormat.RichText: as_rich}
        text = reading[widget.textFormat()](widget.text())
        yield without_mnemonics(text) if widget.buddy() else text
    elif isinstance(widget, QAbstractButton):
        yield without_mnemonics(widget.text())
    elif isinstance(widget, QGroupBox):
        yield without_mnemonics(widget.title())
    elif isinstance(widget, QTabBar):
        yield from (without_mnemonics(widget.tabText(at)) for at in range(widget.count()))
    elif isinstance(widget, QComboBox):
        yield from (widget.placeholderText(), *map(widget.itemText, range(widget.count())))
    elif isinstance(widget, QLineEdit):
        yield widget.placeholderText()
    elif isinstance(widget, QTextEdit | QPlainTextEdit):
        yield from (widget.placeholderText(), widget.toPlainText())
    elif isinstance(widget, QAbstractItemView) and widget.model() is not None:
        for index in cells(widget.model(), QModelIndex()):
            yield from (index.data() or "", as_guessed(index.data(Qt.ItemDataRole.ToolTipRole) or ""))
            yield str(widget.model().headerData(index.column(), Qt.Orientation.Horizontal))
    elif isinstance(widget, pg.PlotWidget):
        yield from (each.toPlainText() for each in widget.scene().items() if isinstance(each, QGraphicsTextItem))


class Sweeper:
    """Reads every widget of the window, and points all over a part of it."""

    def __init__(self, user, monkeypatch):
        self.user = user
        self.seen = defaultdict(set)
        self._tips = set()
        monkeypatch.setattr(QToolTip, "showText", lambda _, text, *__: self._tips.add(text))

    def sweep(self, pointed_at):
        window = self.user.window
        self.user.wait()
        assert window.size().toTuple() == (1366, 768)
        for widget in (window, *window.findChildren(QWidget)):
            kind = widget.accessibleName() or type(widget).__name__
            self.seen[kind].update(texts_of(widget))
            if widget.isVisible() and pointed_at.isAncestorOf(widget):
                self.seen[f"Tip of {kind}"].update(map(as_guessed, self._tips_of(widget)))

    def sweep_tabs(self, tabs):
        for number in range(tabs.count()):
            tabs.setCurrentIndex(number)
            self.sweep(tabs)

    def faults(self):
        return {kind: text[:200] for kind, texts in self.seen.items() for text in texts if not fits(text)}

    def reached(self):
        return {kind for kind, texts in self.seen.items() if any(MARKED in text for text in texts)}

    def _tips_of(self, widget):
        """Those that it makes up as the pointer moves."""
        self._tips.clear()
        for x, y in product(range(5, widget.width(), 70), range(5, widget.height(), 18)):
            event = QHelpEvent(QEvent.Type.ToolTip, QPoint(x, y), QPoint())
            if isinstance(widget, pg.PlotWidget):
                widget.scene().sigMouseMoved.emit(QPointF(x, y))
                self._tips.add(widget.toolTip())
            elif "viewportEvent" in vars(type(widget)) and type(widget).__module__.startswith("onnxscope"):
                widget.viewportEvent(event)
            elif "event" in vars(type(widget)) and type(widget).__module__.startswith("onnxscope"):
                widget.event(event)
        return self._tips


def fits(text):
    return not faults_in(text) and not re.search(r"\S{1000}", text)


def test_the_window(user, tmp_path, other, monkeypatch, adapter):
    panes = user.panes
    sweeper = Sweeper(user, monkeypatch)
    user.open(save_model(tmp_path, awkward_model(), FILE)).press(user.actions.profile)
    user.press(user.actions.run)
    user.show(panes.sweep).sizes.setText("1")
    user.click_widget(panes.sweep.start)
    assert user.message == ""
    assert panes.sweep.sweep.dimension == DIMENSION
    user.answer(tmp_path / f"{FILE}.oxs")
    user.actions.save_capture.trigger()
    user.actions.add_capture.trigger()
    report = user.answer(tmp_path / "report.html")
    user.actions.export_profile.trigger()
    user.window.controllers.accuracy.diagnose(other)
    user.window.controllers.inspection.show_tensor(LONG)
    user.wait()
    sweeper.sweep_tabs(user.window.panes.tabs.pages)
    # A kernel may be too short for the pointer to meet, unless the timeline is zoomed in on it.
    user.show(panes.timeline).run.setCurrentIndex(panes.timeline.run.findData("instrumented"))
    user.wait()
    longest = max((each for each in panes.timeline.events if each.kernel is not None), key=attrgetter("duration_ms"))
    panes.timeline.plot.setXRange(longest.start_ms, longest.start_ms + longest.duration_ms)
    sweeper.sweep(panes.timeline)
    sweeper.sweep_tabs(panes.outline.parent().parent())
    assert "Outline" in sweeper.reached()
    assert "Sweep over \\tsize" in text_of_report(report)

    for selection in (Selection(INPUT, role="input"), Selection(CALL), Selection(LONG), Selection(MATMUL)):
        user.state.select(selection)
        sweeper.sweep_tabs(panes.inspector)
    shader = panes.inspector.wgsl.toPlainText()
    assert "fn main" in shader
    assert "Zq" not in shader
    panes.inspector.details.setCurrentItem(panes.inspector.details.topLevelItem(0).child(0))
    user.qtbot.keyClick(panes.inspector.details, Qt.Key.Key_C, CONTROL)
    assert QApplication.clipboard().text() == MATMUL

    user.graph.search.setText("Zq")
    user.double_click(CALL)
    sweeper.sweep(user.graph)
    user.press(user.actions.step)
    sweeper.sweep(user.window.panes.tabs)
    user.answer(other)
    user.actions.show_differences.trigger()
    sweeper.sweep(user.graph)
    user.answer(tmp_path / f"missing{FILE}")
    user.actions.show_differences.trigger()
    sweeper.sweep(user.window.banner)
    assert_text(user.message)
    user.open(save_model(tmp_path, awkward_model(defined=False))).press(user.actions.run)
    sweeper.sweep(user.window.banner)
    assert_text(user.message)
    user.press(user.actions.inputs)
    sweeper.sweep(user.window.banner)

    assert sweeper.faults() == {}
    assert sweeper.reached() >= {
        *(
            "Details",
            "Changes",
            "Kernels",
            "Sensitivity",
            "Search results",
            "Baseline",
            "Dimension",
            "Latency by size",
        ),
        *("Tip of Graph", "Tip of Details", "Tip of Timeline", "MainWindow", "QMenu", "QCommandLinkButton"),
    }


@pytest.mark.parametrize("text", ["שמש 1×4×8", "x: שמש×1×8"])
def test_a_shape_reads_forwards_beside_a_name_that_runs_backwards(qapp, text):
    layout = QTextLayout(shown := plain_label(short_name(text)).text())
    layout.beginLayout()
    line = layout.createLine()
    layout.endLayout()
    assert line.cursorToX(shown.index("1"))[0] < line.cursorToX(shown.index("8"))[0]


@pytest.fixture
def onnxscope(quick):
    """Returns all that a command prints."""
    return lambda *arguments: "".join(vars(quick(*arguments, status=None)).values())


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.text += "".join(f"{value}\n" for _, value in attributes)

    def handle_data(self, data):
        self.text += data


def text_of_report(path):
    page = Page(source := path.read_text("utf-8"))
    assert_text(page.text)
    assert "script" not in page.tags
    for chart in re.findall("<svg.*?</svg>", source, re.DOTALL):
        assert faults_in("".join(ElementTree.fromstring(chart).itertext())) == []
    return page.text


def test_a_profile_and_its_exports(onnxscope, model, tmp_path):
    html, table, trace = (tmp_path / name for name in ("report.html", "kernels.csv", "trace.json"))
    exports = "--html", html, "--csv", table, "--trace", trace
    assert_text(onnxscope("profile", model, "--backend=numpy", "--runs=1", "-v", *exports))

    assert f"{MARKED}\\x1b" in text_of_report(html)

    rows = list(csv.reader(table.read_text("utf-8").splitlines()))
    assert [len(row) for row in rows] == [len(rows[0])] * 6
    assert_text("\n".join(cell for row in rows for cell in row))
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []
    assert {MATMUL, LONG} <= {event["name"] for event in json.loads(trace.read_text("ascii"))["traceEvents"]}


def test_a_visualization(onnxscope, model, tmp_path):
    assert_text(onnxscope("render", model, "-o", visualization := tmp_path / f"{FILE}.svg"))
    texts = [each.text for each in ElementTree.parse(visualization).iter() if each.tag.endswith(("}text", "}title"))]
    assert_text("\n".join(texts))


@pytest.mark.parametrize(
    "command",
    [
        "info UNSUPPORTED",
        "run MODEL --backend=numpy",
        "run UNSUPPORTED --backend=numpy",
        "optimize MODEL -o NEW -vv --passes=inline-functions,clean-up",
        "verify MODEL --against OTHER",
        "edit MODEL -o NEW -v --dynamic-batch --set-metadata a=b",
        "info MODEL --provider=cpu -v",
        "diff MODEL OTHER",
        "compare MODEL OTHER --backend=numpy --runs=1 --tolerance=0",
    ],
)
def test_the_terminal(onnxscope, command, model, other, tmp_path):
    unsupported = save_model(tmp_path, awkward_model(defined=False), f"unsupported{FILE}")
    paths = {"MODEL": model, "OTHER": other, "UNSUPPORTED": unsupported, "NEW": tmp_path / f"new{FILE}"}
    assert_text(onnxscope(*(paths.get(word, word) for word in command.split())))


def swept(qtbot, widget):
    """All texts of a widget and its parts, as they are seen."""
    qtbot.addWidget(widget)
    return [text for part in (widget, *widget.findChildren(QWidget)) for text in texts_of(part)]


def assert_names_stay_text(texts):
    assert any(MARKED in text for text in texts)
    assert [text[:200] for text in texts if not fits(text)] == []


@pytest.mark.parametrize("cause", [Cause.KERNEL, Cause.ERROR])
def test_the_wrong_node_pane(qtbot, cause):
    inside = (Enclosure(CALL, "Loop", AWKWARD, 1),)
    fault = Fault(MATMUL, AWKWARD, (MATMUL, CALL), cause, OUTPUT, 1.0, 0.1, problem=AWKWARD, inside=inside)
    pane = WrongNodePane()
    pane.show_state(Verification("failed", True, note=AWKWARD, faults=(fault,)), idle=True)
    assert_names_stay_text(swept(qtbot, pane))


def test_the_placement_pane(qtbot):
    refusal = Refusal(AWKWARD, RefusalCause.REJECTED, AWKWARD, (CALL,))
    island = Partition("cpu", (CALL, LONG), (CALL, LONG), refusals=(refusal,), copies=(Copy(INPUT, "readback"),))
    finding = Finding("placement", AWKWARD, None, AWKWARD, (CALL,))
    pane = PlacementPane()
    pane.show_state(PlacementReport(AWKWARD, (island,), (finding,)), can_run=True, idle=True)
    assert_names_stay_text(swept(qtbot, pane))


def test_the_quantize_pane(qtbot):
    requirement = Requirement("kl", 0.1)
    accuracy = (Accuracy(requirement, 0.01, OUTPUT, 2, FILE, 0.02, (OUTPUT,)),)
    ranges = {INPUT: (0, 1), LONG: (0, 1)}
    candidate = Candidate((), {Precision.STATIC_INT8: 1}, 1.0, SpeedUp(None, 1, 3), 100, accuracy, ranges=ranges)
    result = Quantization(
        goal="size",
        requirements=(requirement,),
        device=AWKWARD,
        original_latency_ms=2.0,
        original_size_bytes=400,
        candidates=(candidate,),
        chosen=0,
        is_faster=True,
        calibration_samples=2,
        search_samples=2,
        held_out_samples=0,
        generated_inputs=False,
        seconds=1.0,
        warnings=(AWKWARD,),
        notes=(AWKWARD,),
        histograms=dict.fromkeys(candidate.ranges, Histogram(0, 1, (1, 2))),
    )
    pane = QuantizePane()
    pane.show_state(result, idle=True)
    assert_names_stay_text(swept(qtbot, pane))


def test_the_generate_pane(qtbot, language_folders):
    generation = Document(language_folders["genai"]).generate(RunOptions(backend="numpy"), context=2, tokens=2, runs=1)
    # Tabs and the marks of other scripts are part of a text, unlike control characters.
    text = f"{MARKED}\x1b[2J\x00\x9b\r</p>\n"
    pane = GeneratePane()
    pane.show_stream([NewToken(1, text)], is_running=True)
    assert_text(pane.text.toPlainText())
    generation = replace(generation, prompt=text, token_texts=(text, text), notes=(AWKWARD,))
    pane.show_generation(generation)
    pane.form.show_captured(generation)
    assert_text(pane.text.toPlainText())
    assert_names_stay_text(swept(qtbot, pane))


def test_the_dialogs_of_edits(qtbot, model):
    graph = Document(model).graph()
    node = next(each for each in graph.nodes if each.name == CALL)
    forms = [
        edit_forms.rename(CALL, "node"),
        edit_forms.set_attribute(node),
        edit_forms.rewire(graph, node),
        edit_forms.insert(graph, INPUT),
        edit_forms.set_weight(graph, [WEIGHT]),
        edit_forms.set_shape(graph),
        edit_forms.set_dimension(graph),
        edit_forms.set_type(graph),
        edit_forms.fold_preprocessing(graph, InputOptions()),
    ]
    for form in forms:
        dialog = EditDialog(form, None)
        assert_names_stay_text(swept(qtbot, dialog))
