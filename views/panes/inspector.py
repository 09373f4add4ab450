"""The Inspector: the selection's details, its operator's documentation, and the WGSL that runs it."""

from collections.abc import Sequence

from PySide6.QtGui import QFontDatabase, QTextDocument
from PySide6.QtWidgets import QPlainTextEdit, QTabWidget, QTextBrowser

from onnxscope.views.panes.details import Details
from onnxscope.views.widgets.names import abridged

_MARKDOWN = QTextDocument.MarkdownFeature(
    QTextDocument.MarkdownFeature.MarkdownDialectGitHub.value | QTextDocument.MarkdownFeature.MarkdownNoHTML.value
)


class Inspector(QTabWidget):
    """Three tabs about the selection."""

    def __init__(self) -> None:
        super().__init__(documentMode=True)
        self.setAccessibleName("Inspector")
        self.details = Details()
        self.documentation = QTextBrowser(openLinks=False)
        self.wgsl = QPlainTextEdit(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap)
        font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
        font.setPointSizeF(self.font().pointSizeF() * 0.9)
        self.wgsl.setFont(font)
        self.documentation.document().setIndentWidth(16)
        for title, page in (("Details", self.details), ("Operator", self.documentation), ("WGSL", self.wgsl)):
            page.setAccessibleName(title)
            self.addTab(page, title)

    def show_documentation(self, markdown: str | None, placeholder: str) -> None:
        """Shows an operator's documentation, or the placeholder if there is none."""
        self.documentation.setPlaceholderText(placeholder)
        self.documentation.document().setMarkdown(markdown or "", _MARKDOWN)

    def show_shaders(self, sources: Sequence[str], placeholder: str) -> None:
        """Shows a node's shaders, or the placeholder if there are none."""
        self.wgsl.setPlaceholderText(abridged(placeholder))
        if len(sources) > 1:
            sources = [f"// Shader {number} of {len(sources)}\n{source}" for number, source in enumerate(sources, 1)]
        text = "\n".join(sources)
        if text != self.wgsl.toPlainText():  # Setting it again would lose the scroll position.
            self.wgsl.setPlainText(text)
