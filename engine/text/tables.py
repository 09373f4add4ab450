"""Rows of cells as text to paste: tab-separated values or a Markdown table."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from onnxscope.engine.text.wording import printable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$]")
_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED_QUANTITY = re.compile(r"[+-](inf|[\d.,]*(e[+-]?\d+)? ?[%\w/]*)")


def as_tsv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Tab-separated values, in which a spreadsheet takes no name for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([_tsv_cell(cell) for cell in row] for row in (header, *rows))
    return text.getvalue()


def as_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, in which no name is read as markup."""
    lines = [_markdown_row(header), _markdown_row(["---"] * len(header)), *map(_markdown_row, rows)]
    return "\n".join(lines) + "\n"


def _on_one_line(cell: str) -> str:
    return printable(" ".join(cell.replace("\t", " ").splitlines())).strip()


def _tsv_cell(cell: str) -> str:
    text = _on_one_line(cell)
    is_formula = text.startswith(_FORMULA_STARTS) and not _SIGNED_QUANTITY.fullmatch(text)
    return f"'{text}" if is_formula else text


def _markdown_row(cells: Sequence[str]) -> str:
    escaped = (_MARKDOWN_SYNTAX.sub(r"\\\g<0>", _on_one_line(cell)) for cell in cells)
    return f"| {' | '.join(escaped)} |"
