"""The entry point: chooses a command, and turns errors into exit codes.

A command is a module of this package with ``add_arguments(parser)`` and ``run(args) -> int``. It gets
``args.json`` for free, and reports a user's mistake by raising a ``WatermarkError``.
"""

import argparse
import errno
import os
import re
import sys
import traceback
from collections.abc import Sequence
from difflib import get_close_matches
from enum import IntEnum
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, TextIO

from airflow_watermark import __version__
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError

DESCRIPTION = "Inspect, set up and repair the watermarks of Iceberg and Paimon tables."
COMMANDS = {
    "status": "Show each table's watermark, lag and state.",
    "explain": "Say why a watermark is where it is, and what to do.",
    "init": "Check settings against a table's schema, then set them.",
    "publish": "Compute the watermark, and publish it if it is an advance.",
    "wait": "Wait until the watermark reaches a target.",
    "late": "List the released partitions that have since received rows.",
    "reset": "Set a watermark by hand, up or down.",
    "backtest": "Replay a table's history to compare settings.",
}


class Exit(IntEnum):
    OK = 0
    #: The command ran, and the answer is no: a timeout, a limit passed, a change declined.
    NO = 1
    MISTAKE = 2
    UNAVAILABLE = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="airflow-watermark", description=DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        attach(commands.add_parser(name, help=summary, description=summary), name)
    args = parser.parse_args(argv)
    if not hasattr(args, "watermark_command"):
        parser.print_help(sys.stderr)
        return Exit.MISTAKE
    return dispatch(args)


def attach(parser: argparse.ArgumentParser, name: str) -> None:
    """Give ``parser`` a command's arguments when it comes to be used, so that no other is imported."""

    def parse_known_args(*args: Any, **kwargs: Any) -> Any:
        del parser.parse_known_args
        parser.error = partial(_refuse, parser)  # type: ignore[method-assign]
        command = import_module(f"{__package__}.{name}")
        command.add_arguments(parser)
        if "--json" not in parser._option_string_actions:
            parser.add_argument("--json", action="store_true", help="print the result as JSON")
        parser.set_defaults(watermark_command=command)
        # An abbreviation that works today would break when an option is added.
        parser.allow_abbrev = False
        # Or the zone in --timezone -05:00 would be taken for an option.
        parser._negative_number_matcher = re.compile(r"-\d")
        parsed, unknown = parser.parse_known_args(*args, **kwargs)
        if unknown:
            near = get_close_matches(unknown[0].partition("=")[0], parser._option_string_actions, n=1)
            hint = f" Did you mean {near[0]}?" if near else ""
            parser.error(f"{unknown[0].partition('=')[0]!r} is not understood here.{hint}")
        return parsed, unknown

    parser.parse_known_args = parse_known_args  # type: ignore[method-assign]


def _refuse(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    """In place of a screenful of usage."""
    from airflow_watermark.cli import output

    output.error(f"{message}{'' if message.endswith(('.', '?')) else '.'} See {parser.prog} --help.")
    raise SystemExit(Exit.MISTAKE)


def dispatch(args: argparse.Namespace) -> int:
    # A script that wants only the exit code may have closed them.
    sys.stdout, sys.stderr = (stream or Path(os.devnull).open("w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    try:
        code = _run_or_report(args)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        _drop(sys.stdout)
        return Exit.PIPE_CLOSED
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _drop(sys.stdout)
        try:
            print(f"Error: output was lost ({error.strerror}). Free some space.", file=sys.stderr, flush=True)
        except OSError:
            _drop(sys.stderr)
        return Exit.MISTAKE


def _drop(stream: TextIO) -> None:
    """Or Python would complain again when it flushes on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run_or_report(args: argparse.Namespace) -> int:
    from airflow_watermark.cli import output

    try:
        with output.logging_as_notes():
            return _run(args)
    except WatermarkError as error:
        output.error(error)
        if args.json:
            output.print_json({"error": type(error).__name__, "message": str(error)})
        return exit_code(error)


def _run(args: argparse.Namespace) -> int:
    try:
        return int(args.watermark_command.run(args))
    except Exception as error:
        # pyiceberg reads that file when it is imported, and the parser's own message quotes it.
        if not _in_pyiceberg_config(error):
            raise
        mark = getattr(error, "problem_mark", None)
        raise ConfigurationError(
            f"pyiceberg cannot read its configuration{f', near line {mark.line + 1}' if mark else ''} "
            f"({type(error).__name__}). Check .pyiceberg.yaml: it must be UTF-8, not empty, indented with "
            "spaces, and free of {} and []. Check any PYICEBERG_* variables too."
        ) from None


def _in_pyiceberg_config(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") == "pyiceberg.utils.config" for frame, _ in frames)


def exit_code(error: WatermarkError) -> Exit:
    return Exit.UNAVAILABLE if isinstance(error, UnavailableError) else Exit.MISTAKE
