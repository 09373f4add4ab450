"""The selection's details, its operator's documentation, and the WGSL that runs it."""

from collections.abc import Sequence

from PySide6.QtGui import QFontDatabase, QTextDocument
from PySide6.QtWidgets import QPlainTextEdit, QTabWidget, QTextBrowser

from onnxscope.views.panes.details import Details
from onnxscope.views.widgets.names import abridged

_MARKDOWN = QTextDocument.MarkdownFeature(
    QTextDocument.MarkdownFeature.MarkdownDialectGitHub.value | QTextDocument.MarkdownFeature.MarkdownNoHTML.value
)


class Inspector(QTabWidget):
    def __init__(self) -> None:
        super().__init__(documentMode=True)
        self.setAccessibleName("Inspector")
        self.details, self.documentation = Details(), QTextBrowser(openLinks=False)
        self.wgsl = QPlainTextEdit(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap)
        font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
        font.setPointSizeF(self.font().pointSizeF() * 0.9)
        self.wgsl.setFont(font)
        self.documentation.document().setIndentWidth(16)
        for title, page in (("Details", self.details), ("Operator", self.documentation), ("WGSL", self.wgsl)):
            page.setAccessibleName(title)
            self.addTab(page, title)

    def show_documentation(self, markdown: str | None, otherwise: str) -> None:
        self.documentation.setPlaceholderText(otherwise)
        self.documentation.document().setMarkdown(markdown or "", _MARKDOWN)

    def show_shaders(self, sources: Sequence[str], otherwise: str) -> None:
        self.wgsl.setPlaceholderText(abridged(otherwise))
        numbered = (
            f"// Shader {at} of {len(sources)}\n" * (len(sources) > 1) + text for at, text in enumerate(sources, 1)
        )
        if (text := "\n".join(numbered)) != self.wgsl.toPlainText():
            self.wgsl.setPlainText(text)
