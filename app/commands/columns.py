"""Fits a table's columns to the width of a terminal, without breaking words where that can be avoided."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

GAP = 2  # between two columns

# A longer word, such as a node's path, is folded rather than given the room of other columns.
_MAX_UNBROKEN_WORD = 24


@dataclass(frozen=True)
class Column:
    """A column's texts, of which the first is its header."""

    texts: Sequence[str]
    is_number: bool  # whether its cells must stay on one line

    @property
    def full_width(self) -> int:
        return max(1, *map(cell_len, self.texts))

    @property
    def min_width(self) -> int:
        """The width at which only its spaces become line breaks."""
        if self.is_number:
            return self.full_width
        longest_word = max((cell_len(word) for text in self.texts for word in text.split()), default=1)
        return min(longest_word, _MAX_UNBROKEN_WORD)


def fitted_widths(columns: Sequence[Column], optional: Sequence[int], max_width: int) -> dict[int, int]:
    """Returns the width of each column that is shown, by its index. The `optional` ones are left out first to last."""
    min_widths = {index: column.min_width for index, column in enumerate(columns)}
    min_widths |= {index: columns[index].full_width for index in optional}  # None of them is worth longer rows.
    for index in optional:
        if _total(min_widths) > max_width:
            del min_widths[index]
    widths = {index: min(columns[index].full_width, max_width) for index in min_widths}
    while _total(widths) > max_width:
        wrappable = [index for index in widths if widths[index] > min_widths[index]]
        foldable = [index for index in widths if widths[index] > 1 and not columns[index].is_number]
        candidates = wrappable or foldable or list(widths)
        widest = max(candidates, key=widths.__getitem__)
        if widths[widest] == 1:
            break
        widths[widest] -= 1
    return widths


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + GAP * (len(widths) - 1)
