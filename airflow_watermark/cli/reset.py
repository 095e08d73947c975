"""``reset``: sets a watermark by hand, after showing the change."""

import argparse
from collections.abc import Callable
from functools import partial

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import agreed
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, prefixed
from airflow_watermark.model.holds import Cause
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.status import State, Status
from airflow_watermark.store.homes import check_home_known


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    parser.add_argument(
        "--to",
        required=True,
        metavar="TIME",
        help="floored to a boundary, and in watermark.timezone unless it names a zone; none removes it",
    )
    answer = parser.add_mutually_exclusive_group()
    answer.add_argument("-y", "--yes", action="store_true", help="do not ask")
    answer.add_argument("--dry-run", action="store_true", help="show the change, and write nothing")
    values.add_reason_argument(parser)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.publish.reset import reset

    lake = Lake(args)
    to = None if args.to.strip().lower() == "none" else args.to
    call = partial(lake.session.call, lake.ref(args.table), reset, to, reason=args.reason)
    result = call(dry_run=True)
    if args.ledger or not lake.has_airflow:  # Airflow may not vouch for this ledger.
        try:
            check_home_known(lake.properties(result.table))
        except ConfigurationError as error:
            raise prefixed(result.table, error) from None
    status = diagnosis.read(lake, result.table)
    _show(lake, status, result, output.say if args.dry_run and not args.json else output.note)
    applied = not args.dry_run and (args.yes or agreed())
    if applied and not args.yes:
        # The question may have stood open while someone lowered the watermark, or changed its zone.
        again = call(dry_run=True)
        warned = _releases(status, result) or not _releases(diagnosis.read(lake, result.table), again)
        if not warned or values.iso_or_none(again.watermark) != values.iso_or_none(result.watermark):
            raise ConfigurationError(
                f"{result.table} has changed, and the reset would no longer do what was shown. "
                "Nothing was changed. Run the command again."
            )
    if applied:
        result = call()
    if args.json:
        output.print_json(
            {
                "table": result.table,
                "applied": applied,
                "previous": values.iso_or_none(result.previous),
                "watermark": values.iso_or_none(result.watermark),
            }
        )
    elif applied:
        output.say(f"The watermark of {result.table} is now {values.show_watermark(result.watermark)}.")
    else:
        output.say("Nothing was changed.")
    return Exit.OK if applied or args.dry_run else Exit.NO


def _releases(status: Status, change: PublishResult) -> bool:
    new, old = change.watermark, status.watermark
    return new is not None and (old is None or new.time > old.time)


def _show(lake: Lake, status: Status, change: PublishResult, say: Callable[..., None]) -> None:
    new = values.show_watermark(change.watermark)
    faulty = status.watermark is None and status.state in (State.ROLLED_BACK, State.ERROR)
    distrusted = f" (not trusted: {status.state.value})" if faulty else ""
    say(f"Reset {change.table}", style="bold")
    say(f"  from  {values.show_watermark(change.previous)}{distrusted}")
    say(f"  to    {new}")
    if _releases(status, change):
        say(f"This releases every task that waits for {new} or earlier, whether or not its rows are there.")
    else:
        say("Tasks that were already released are not run again.")
    for hold in status.holds:
        if hold.is_passing and hold.cause != Cause.UNDECLARED:
            say(f"The {hold.cause} of {hold.range} stays open, and its partitions are still held.")
    say("Per-source progress is forgotten, and so are tags that would claim too much.")
    say("A source with no retained commit then holds the table only if it is in watermark.expected-sources.")
    if change.state is not State.PAUSED:
        command = values.show_command("init", change.table, "--paused", "true", *lake.flags)
        say("A running publisher can advance it again at once. To prevent that, first run:")
        say("  ", command)
