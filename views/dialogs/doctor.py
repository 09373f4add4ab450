"""The report of Check This Machine."""

from PySide6.QtGui import QFontDatabase, QGuiApplication
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QPlainTextEdit, QVBoxLayout, QWidget

from onnxscope.engine.records.doctor import DoctorReport
from onnxscope.engine.text.doctor import report_lines


class DoctorDialog(QDialog):
    def __init__(self, report: DoctorReport, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Check of This Machine: {report.verdict}")
        self.text = QPlainTextEdit("\n".join(report_lines(report)), readOnly=True)
        self.text.setAccessibleName("Report")
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        self.copy_button = buttons.addButton("&Copy Report", QDialogButtonBox.ButtonRole.ActionRole)
        self.copy_button.clicked.connect(self._copy)
        column = QVBoxLayout(self)
        column.addWidget(self.text)
        column.addWidget(buttons)
        self.resize(900, 600)

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.text.toPlainText())
