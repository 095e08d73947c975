"""Everything that a command prints. Names and reasons are text: never markup, never terminal escapes."""

import json
import logging
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, those that reorder text, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
#: In a pipe nothing is wrapped, so that each row is one line for grep.
_UNWRAPPED = 100_000


class Unbroken(str):
    """Something to copy. Its line is left for the terminal to wrap."""


def text(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    style = "bold" if isinstance(value, Unbroken) else style
    escaped = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))
    encoding = sys.stdout.encoding or "utf-8"
    return Text(escaped.encode(encoding, "backslashreplace").decode(encoding), style)


def say(*parts: object, style: str = "") -> None:
    """A line of the result."""
    _line(_console(), parts, style)


def note(*parts: object, style: str = "") -> None:
    """A line about the work, on standard error, so that it never mixes with ``--json``."""
    _line(_console(stderr=True), parts, style)


def error(problem: object) -> None:
    note(text("Error: ", "bold red"), problem)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    wrap: Collection[str] = (),
) -> None:
    """``right`` names the columns to align right. In a narrow terminal, the last column wraps first,
    and with it those that ``wrap`` names.
    """
    cells = [[text("-" if cell is None else cell) for cell in row] for row in rows]
    console = _console()
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    fixed = sum(
        12 if header in wrap else 2 + max([len(header), *(row[n].cell_len for row in cells)])
        for n, header in enumerate(headers[:-1])
    )
    for n, header in enumerate(headers, 1):
        whole = n < len(headers) and header not in wrap and fixed + 12 <= console.width
        justify = "right" if header in right else "left"
        table.add_column(text(header), justify=justify, no_wrap=whole, overflow="fold")  # type: ignore[arg-type]
    for row in cells:
        table.add_row(*row)
    with console.capture() as capture:
        console.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def logging_as_notes() -> Iterator[None]:
    """Show the package's warnings, such as a retry, the way that everything else is shown."""
    logger, handler = logging.getLogger("airflow_watermark"), _NoteHandler(logging.WARNING)
    propagate, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagate


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), style="dim")


def _line(console: Console, parts: Sequence[object], style: str) -> None:
    whole = any(isinstance(part, Unbroken) for part in parts)
    with console.capture() as capture:
        console.print(Text.assemble(*map(text, parts), style=style), soft_wrap=whole)
    for line in capture.get().splitlines():
        # Not the console's own file, which would write across a progress bar.
        print(line.rstrip(), file=sys.stderr if console.stderr else sys.stdout, flush=True)


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.file.isatty():
        console.width = _UNWRAPPED
    return console
