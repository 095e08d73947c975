"""The entry point: chooses a command, and turns errors into exit codes.

A command is a module of this package with ``add_arguments(parser)`` and ``run(args) -> int``. It gets
``args.json`` for free, and reports a user's mistake by raising a ``WatermarkError``.
"""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from enum import IntEnum
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TextIO

from airflow_watermark import __version__
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError

DESCRIPTION = "Inspect, set up and repair the watermarks of Iceberg, Paimon and Delta Lake tables."
COMMANDS = {
    "status": "Show each table's watermark, lag and state.",
    "explain": "Say why a watermark is where it is, and what to do.",
    "onboard": "Propose settings for every table of a namespace, and set them.",
    "init": "Check settings against a table's schema, then set them.",
    "apply": "Make the tables' settings match a YAML file.",
    "export": "Write the tables' settings as such a file.",
    "publish": "Compute the watermark, and publish it if it is an advance.",
    "wait": "Wait until the watermark reaches a target.",
    "partitions": "Show each partition's state, basis and rows.",
    "late": "List the released partitions that have since received rows.",
    "report": "Show rows, lateness and waits over a range of dates, against the goal.",
    "backfill": "Hold a range of partitions while it is loaded, or release it.",
    "release": "Release a range of partitions by hand.",
    "reset": "Set a watermark by hand, up or down.",
    "history": "Show who released, reset, paused, backfilled, changed or repaired what, and why.",
    "move": "Move a table's settings and watermark between the table and the ledger.",
    "ledger": "Show which ledger this is, copy it to another database, or adopt it after a loss.",
    "offboard": "Remove all that is stored on and about tables.",
    "backtest": "Replay a table's history under auto, its own settings and a fixed delay.",
}


class Exit(IntEnum):
    OK = 0
    #: The command ran, and the answer is no: a timeout, a limit passed, a change declined.
    NO = 1
    MISTAKE = 2
    UNAVAILABLE = 3
    #: The record allows either answer.
    UNKNOWN = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="airflow-watermark", description=DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        pass_words_on(commands.add_parser(name, help=summary), name)
    chosen = parser.parse_args(argv)
    if not hasattr(chosen, "watermark_command"):
        parser.print_help(sys.stderr)
        return Exit.MISTAKE
    return dispatch(chosen)


def pass_words_on(parser: argparse.ArgumentParser, name: str) -> None:
    """Make ``parser`` only collect a command's words, so that no other command has to be imported."""
    parser.prefix_chars = "\0"  # No word can start with it, so none is an option here, not even --help.
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.set_defaults(watermark_command=name, prog=parser.prog)


def dispatch(chosen: argparse.Namespace) -> int:
    """Run the command whose words were collected."""
    from airflow_watermark.cli._parser import CommandParser

    command = import_module(f"{__package__}.{chosen.watermark_command}")
    parser = CommandParser(chosen.prog, COMMANDS[chosen.watermark_command])
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.read(chosen.words)
    # A script that wants only the exit code may have closed them.
    sys.stdout, sys.stderr = (stream or Path(os.devnull).open("w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    try:
        code = _run_or_report(command, args)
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


def _run_or_report(command: ModuleType, args: argparse.Namespace) -> int:
    from airflow_watermark.cli import output

    try:
        with output.logging_as_notes():
            return _run(command, args)
    except WatermarkError as error:
        output.error(error)
        if args.json:
            output.print_json({"error": type(error).__name__, "message": str(error)})
        return exit_code(error)


def _run(command: ModuleType, args: argparse.Namespace) -> int:
    try:
        return int(command.run(args))
    except WatermarkError:
        raise
    except Exception:
        # pyiceberg reads its configuration when it is imported, wherever that first happens.
        if "pyiceberg" in sys.modules:
            _check_pyiceberg_config()
        raise


def _check_pyiceberg_config() -> None:
    from pyiceberg.utils.config import Config

    try:
        config = Config()
        for name in config.get_known_catalogs():
            config.get_catalog_config(name)
    except Exception as error:
        # The parser's own message quotes the file, which may hold secrets.
        mark = getattr(error, "problem_mark", None)
        raise ConfigurationError(
            f"pyiceberg cannot read its configuration{f', near line {mark.line + 1}' if mark else ''} "
            f"({type(error).__name__}). Check .pyiceberg.yaml: it must be UTF-8, not empty, indented with "
            "spaces, and free of {} and []. Check any PYICEBERG_* variables too."
        ) from None


def exit_code(error: WatermarkError) -> Exit:
    return Exit.UNAVAILABLE if isinstance(error, UnavailableError) else Exit.MISTAKE
