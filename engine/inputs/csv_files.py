"""Reads a table from CSV: one input's rows, or with a header that names inputs, a column for each."""

import csv
import io
import logging
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.layouts import arranged, fits, wanted_shape
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.text.wording import counted, listed

_MISSING = ("", "na", "n/a", "#n/a", "null")
_BOOLEANS = {"true": 1, "false": 0}
# What pandas calls a column that has no name, which is its index.
_INDEX_NAMES = ("", "Unnamed: 0")

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class _Row:
    line: int
    cells: Sequence[str]


class Table:
    """A CSV file's cells. Blank rows and columns are left out, and all rows have the same length."""

    def __init__(self, path: Path, split_at_spaces: bool) -> None:
        self._path = path
        self._rows = _read_rows(path, split_at_spaces)

    def columns_for(self, inputs: Iterable[DeclaredValue]) -> dict[DeclaredValue, int]:
        """The inputs that the first row names, each with its column."""
        header = self._rows[0].cells
        columns = {}
        for wanted in inputs:
            exact = [at for at, cell in enumerate(header) if cell == wanted.name]
            similar = [at for at, cell in enumerate(header) if _key(cell) == _key(wanted.name) and _is_label(cell)]
            matches = exact or similar
            if len(matches) > 1:
                raise UsageError(f"{self._path} has {len(matches)} columns named '{wanted.name}'.")
            if matches:
                columns[wanted] = matches[0]
        return columns

    def warn_of_unused(self, used: Iterable[int]) -> None:
        taken = set(used)
        header = self._rows[0].cells
        unused = [cell for at, cell in enumerate(header) if at not in taken and cell not in _INDEX_NAMES]
        if unused:
            _log.warning("%s: these columns name no input, and are ignored: %s.", self._path, listed(unused))

    def column(self, at: int, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
        """A column under the header as the input's tensor, and where it came from."""
        values = self._values(self._rows[1:], [at], wanted)
        return arranged(values[:, 0], wanted_shape(wanted, options)), f"{self._path}, column {at + 1}"

    def value_for(self, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
        """The column that is named after the input, or else the whole table."""
        at = self.columns_for([wanted]).get(wanted)
        shape = wanted_shape(wanted, options) or ()
        # An input "x" of three features may well have the columns x, y and z.
        takes_all_columns = len(shape) > 1 and shape[-1] == len(self._rows[0].cells) and shape[-1] != 1
        if at is None or takes_all_columns:
            return self._whole(wanted, options)
        self.warn_of_unused([at])
        return self.column(at, wanted, options)

    def _whole(self, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
        """All columns as the input's tensor, and where it came from."""
        first = self._rows[0].cells
        columns = list(range(len(first)))
        has_header = self._has_header(wanted)
        if has_header and first[0] in _INDEX_NAMES:
            columns = columns[1:]
        values = self._values(self._rows[1:] if has_header else self._rows, columns, wanted)
        shape = wanted_shape(wanted, options)
        if shape is not None and 1 in values.shape and not fits(values.shape, shape):
            values = values.reshape(-1)
        if shape == () and values.size == 1:
            values = values.reshape(())
        return arranged(values, shape), f"{self._path}, {'below its header' if has_header else 'with no header'}"

    def _has_header(self, wanted: DeclaredValue) -> bool:
        first = self._rows[0].cells
        if wanted.is_string:
            return False
        counting = [str(number) for number in range(len(first))]
        if list(first) == ["", *counting[:-1]]:
            return True
        if list(first) == counting and len(self._rows) > 1:
            _log.warning("%s starts with a row that counts from 0. It is fed; delete it if it is a header.", self._path)
        # One label among numbers is a mistyped number, which must be reported and not skipped.
        labels = sum(map(_is_label, first))
        return labels > 0 and labels == sum(map(bool, first))

    def _values(self, rows: Sequence[_Row], columns: Sequence[int], wanted: DeclaredValue) -> Array:
        if not rows:
            raise UsageError(f"{self._path} has a header and no values: {listed(self._rows[0].cells)[:200]}.")
        if wanted.is_string:
            return np.array([[row.cells[at] for at in columns] for row in rows], object)
        numbers = [[self._number(row, at, wanted) for at in columns] for row in rows]
        if missing := sum(row.cells[at].lower() in _MISSING for row in rows for at in columns):
            _log.warning("%s has %s for '%s', fed as NaN.", self._path, counted(missing, "missing value"), wanted.name)
        return np.array(numbers)

    def _number(self, row: _Row, column: int, wanted: DeclaredValue) -> int | float:
        cell = row.cells[column]
        number = _parse(cell)
        if number is not None and wanted.holds_floats:
            return number
        with suppress(ValueError):
            return int(cell)  # Exact, where a float would not be.
        if number is not None and number.is_integer() and abs(number) < 2**53:
            return int(number)
        kind = "a number" if wanted.holds_floats else "a whole number"
        raise UsageError(
            f"{self._path}, line {row.line}, column {column + 1}: '{cell[:60]}' is not {kind}, which '{wanted.name}' "
            "takes. Write numbers as in -1234.5, with a decimal point and no unit, below at most one row of names."
        )


def _parse(cell: str) -> float | None:
    """A cell's number, which is NaN if it is missing. None if it holds something else."""
    text = cell.lower().replace("−", "-")
    if text in _MISSING:
        return math.nan
    try:
        return float(_BOOLEANS.get(text, text))
    except ValueError:
        return None


def _is_label(cell: str) -> bool:
    return _parse(cell) is None and re.match(r"\W*[^\W\d]", cell) is not None


def _key(name: str) -> str:
    """What a column's name has in common with its input's. Exporters replace spaces and signs with underscores."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _read_rows(path: Path, split_at_spaces: bool) -> list[_Row]:
    text = read_text(path)
    delimiter = _delimiter(text, split_at_spaces)
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        for cells in reader:
            # pandas writes a missing value in a lone column as "".
            if any(cell.strip() for cell in cells) or lines[reader.line_num - 1].strip() == '""':
                rows.append(_Row(reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}, is not CSV: {error}.") from error
    used = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})
    if not used:
        raise UsageError(f"{path} holds no values.")
    widest = next(row for row in rows if len(row.cells) > used[-1])
    for row in rows:
        if len(row.cells) <= used[-1]:
            raise UsageError(
                f"{path}: line {row.line} has {counted(len(row.cells), 'cell')}, and line {widest.line} has "
                f"{len(widest.cells)}. Give all rows the same length, with no title, comment or decimal comma."
            )
    # A blank column between others stays, since it holds missing values.
    return [_Row(row.line, row.cells[used[0] : used[-1] + 1]) for row in rows]


def _delimiter(text: str, split_at_spaces: bool) -> str:
    """The delimiter that the first and the last row share. A comma may be a decimal's, so a semicolon goes first."""
    rows = re.split(r"[\r\n]+", re.sub(r'"[^"]*"', "x", text).strip("\r\n "))
    last_row = rows[-1]
    for delimiter in "\t;,|":
        if delimiter in last_row and delimiter in rows[0]:
            return delimiter
    return " " if split_at_spaces and re.fullmatch(r"[-+.\deE ]+ [-+.\deE]+", last_row.strip()) else ","
