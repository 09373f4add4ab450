"""Writing to the terminal. Names from a model are only ever text here: no markup, no control characters."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnxscope.app.interrupts import orderly_exit
from onnxscope.app.worker.context import LogLine, ProgressMessage
from onnxscope.app.worker.process import Worker
from onnxscope.engine.profile.reports.schema import json_text
from onnxscope.engine.records.generation import NewToken
from onnxscope.engine.text.generation import without_controls
from onnxscope.engine.text.wording import printable


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # Files and pipes have no width to fit.
    return console


def say(text: str = "", style: str = "") -> None:
    """Prints a line on standard output."""
    _console().print(Text(printable(text), style), soft_wrap=True)


def warn(text: str, label: str = "warning", style: str = "yellow") -> None:
    """Prints a labelled line on standard error."""
    _console(stderr=True).print(Text.assemble((f"{label}: ", style), printable(text)), soft_wrap=True)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int] = ()) -> None:
    """Prints a table. The columns listed in `numbers` are set flush right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, header in enumerate(headers):
        table.add_column(
            header, justify="right" if index in numbers else "left", no_wrap=index in numbers, overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    say()
    _console().print(table)


def show_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Prints names and values in two columns."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts:
        table.add_row(Text(name), Text(printable(value)))
    _console().print(table)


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
        elif isinstance(message, LogLine) and message.level >= logging.WARNING:
            warn_once(message.text)
        elif isinstance(message, LogLine):
            _console(stderr=True).print(Text(printable(message.text)), soft_wrap=True)
        elif on_early is not None:
            status.stop()  # It would draw over what is printed.
            on_early(message)
            status.start()

    with orderly_exit() as interrupt:
        worker = Worker(listen, max(logging.WARNING - 10 * verbosity, logging.DEBUG))
        interrupt.then(worker.stop)
        try:
            with status:
                yield worker
        finally:
            worker.stop()
