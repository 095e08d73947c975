"""``publish``: what ``PublishWatermarkOperator`` does, once."""

import argparse
from functools import partial
from typing import Any

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import progress
from airflow_watermark.cli.main import Exit, exit_code
from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.model.results import PublishResult, failed_result, result_entry
from airflow_watermark.model.status import State
from airflow_watermark.runtime.publishing import Publisher, publish_all
from airflow_watermark.store.settings import EVENT_TIME_COLUMN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="database.table")
    parser.add_argument("--namespace", metavar="NAME", help=f"every table in it that has {EVENT_TIME_COLUMN}")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and write nothing")
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    discovered = args.namespace is not None
    if bool(args.tables) == discovered:
        raise ConfigurationError("Name one or more tables, or pass --namespace, but not both.")
    from airflow_watermark.publish.pipeline import publish

    lake = Lake(args)
    refs = lake.refs_in(args.namespace) if discovered else list(dict.fromkeys(map(lake.ref, args.tables)))
    lake.session.catalog()
    action = partial(publish, discovered=discovered, dry_run=args.dry_run)
    place = lake.namespace(args.namespace) if discovered else None
    code, results, publisher = Exit.OK, [], None if args.dry_run else Publisher()
    numbers = {ref: n for n, ref in enumerate(refs, 1)}
    with progress("Publishing") as report:
        for ref, outcome in publish_all(lake.session, refs, action, publisher, namespace=place, arguments=""):
            report(numbers[ref], len(refs))
            if isinstance(outcome, WatermarkError):
                output.error(outcome)
                code = max(code, exit_code(outcome))
                results.append(failed_result(ref.table, outcome, "the publish failed"))
            else:
                results.append(outcome)
                if not args.json:
                    output.say(ref.table, " ", describe(outcome, dry_run=args.dry_run), ".")
    if args.json:
        output.print_json([result_json(result) for result in results])
    if all(result.state is State.NOT_SET_UP for result in results):
        command = values.show_command("onboard", "--namespace", args.namespace, *lake.flags)
        output.note(f"No table in {args.namespace!r} is to be published. Set them up with: ", command)
    return code


def describe(result: PublishResult, *, dry_run: bool) -> str:
    """A clause that follows the table's name."""
    at, reason = values.show_watermark(result.watermark), result.reason.rstrip(".")
    if result.advanced:
        start = f" from {values.show_watermark(result.previous)}" if result.previous else ""
        return f"{'would advance' if dry_run else 'advanced'}{start} to {at}: {reason}"
    if result.watermark is None:
        return f"{'would publish nothing' if dry_run else 'has no watermark'}: {reason}"
    return f"{'would stay' if dry_run else 'stays'} at {at}: {reason}"


def result_json(result: PublishResult) -> dict[str, Any]:
    return {**result_entry(result), "previous": values.iso_or_none(result.previous)}
