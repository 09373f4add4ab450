"""Writing to the terminal. Names from a model are only ever text here: no markup, no control characters."""

import logging
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from onnxscope.app.commands.columns import GAP, Column, fitted_widths
from onnxscope.app.interrupts import orderly_exit
from onnxscope.app.worker.context import LogLine, ProgressMessage
from onnxscope.app.worker.process import Worker
from onnxscope.engine.profile.reports.schema import json_text
from onnxscope.engine.records.generation import NewToken
from onnxscope.engine.text.generation import without_controls
from onnxscope.engine.text.wording import printable

# Files and pipes have no width to fit. This one is so large that each row stays on one line, with its names whole.
_PIPE_WIDTH = 10_000


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def say(text: str = "", style: str = "") -> None:
    """Prints a line on standard output."""
    console = _console()
    console.print(Text(_wrapped(text, console), style), soft_wrap=True)


def say_unwrapped(text: str) -> None:
    """Prints a line that is meant to be copied, and so must not get line breaks."""
    _console().print(Text(printable(text)), soft_wrap=True)


def warn(text: str, label: str = "warning", style: str = "yellow") -> None:
    """Prints a labelled line on standard error."""
    console = _console(stderr=True)
    message = Text(_wrapped(f"{label}: {text}", console))
    message.stylize(style, 0, len(label) + 1)
    console.print(message, soft_wrap=True)


def _wrapped(text: str, console: Console) -> str:
    """Breaks long lines between words on a terminal. In a file or a pipe they stay whole, so that grep finds them."""
    lines = printable(text).split("\n")
    if console.is_terminal:
        lines = [_wrapped_line(line, console.width) for line in lines]
    return "\n".join(lines)


def _wrapped_line(line: str, width: int) -> str:
    """Keeps paths and flags whole, and indents the rest of an indented line further."""
    indent = "    " if line.startswith(" ") else ""
    return textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int] = (), optional: Sequence[int] = ()
) -> None:
    """Prints a table. The columns listed in `numbers` are set flush right.

    A terminal that is too narrow for all columns loses those in `optional`, in that order.
    """
    console = _console()
    cells = [[printable(cell) for cell in row] for row in (headers, *rows)]
    columns = [Column(texts, index in numbers) for index, texts in enumerate(zip(*cells, strict=True))]
    widths: Mapping[int, int | None] = dict.fromkeys(range(len(columns)))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    if console.is_terminal:
        widths = fitted_widths(columns, optional, console.width)
        table.padding = (0, GAP - 1, 0, 0)  # The box's own divider is the rest of the gap.
    for index, width in widths.items():
        is_number = columns[index].is_number
        justify: JustifyMethod = "right" if is_number else "left"
        table.add_column(Text(cells[0][index]), justify=justify, no_wrap=is_number, overflow="fold", width=width)
    for row in cells[1:]:
        table.add_row(*(Text(row[index]) for index in widths))
    say()
    _print_table(table, console)
    if left_out := [header for index, header in enumerate(headers) if index not in widths]:
        say(f"A wider terminal also shows: {', '.join(left_out)}.", "dim")


def show_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Prints names and values in two columns."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts:
        table.add_row(Text(name), Text(printable(value)))
    _print_table(table, _console())


def _print_table(table: Table, console: Console) -> None:
    """In a file or a pipe, a row ends with its last cell, so that one long row does not widen the others."""
    if console.is_terminal:
        console.print(table)
        return
    for segments in console.render_lines(table, pad=False):
        line = "".join(segment.text for segment in segments)
        console.print(Text(line.rstrip()), soft_wrap=True)


def show_json(result: Mapping[str, Any]) -> None:
    sys.stdout.write(json_text(result))


def show_text(text: str) -> None:
    """Prints a piece of generated text at once, with no line end."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(without_controls(text).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


@contextmanager
def working(
    verbosity: int = 0, on_early: Callable[[Any], None] | None = None, *, streams_tokens: bool = False
) -> Iterator[Worker]:
    """A worker whose progress and log go to standard error, and whose tokens may go to standard output.

    `on_early` gets what a job reports before it ends.
    """
    # A slow spinner, because drawing it takes time from a software adapter.
    status = _console(stderr=True).status("Starting", refresh_per_second=2)
    warn_once = cache(warn)  # Each of many samples may draw the same warning.
    is_mid_text = False

    def show_log_line(line: LogLine) -> None:
        if line.level >= logging.WARNING:
            warn_once(line.text)
        else:
            console = _console(stderr=True)
            console.print(Text(_wrapped(line.text, console)), soft_wrap=True)

    def without_spinner(show: Callable[[Any], None], message: object) -> None:
        status.stop()  # What is printed would otherwise continue the spinner's line.
        show(message)
        status.start()

    def listen(message: object) -> None:
        nonlocal is_mid_text
        if isinstance(message, NewToken):
            if streams_tokens and message.text:
                status.stop()  # It would draw over the text's last line.
                show_text(message.text)
                is_mid_text = True
        elif is_mid_text:
            show_text("\n")
            status.start()
            is_mid_text = False
        if isinstance(message, ProgressMessage):
            status.update(Text(printable(message.text)))
        elif isinstance(message, LogLine):
            without_spinner(show_log_line, message)
        elif on_early is not None:
            without_spinner(on_early, message)

    with orderly_exit() as interrupt:
        worker = Worker(listen, max(logging.WARNING - 10 * verbosity, logging.DEBUG))
        interrupt.then(worker.stop)
        try:
            with status:
                yield worker
        finally:
            worker.stop()
            if is_mid_text:
                show_text("\n")  # An error would otherwise continue the text's last line.
