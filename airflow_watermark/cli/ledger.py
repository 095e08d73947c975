"""``ledger``: which ledger this is, and whether it is the one that Airflow is bound to."""

import argparse
from contextlib import suppress

from airflow_watermark.cli import output
from airflow_watermark.cli.connect import add_ledger_argument, find_ledger
from airflow_watermark.cli.dialog import agreed
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.runtime import variables
from airflow_watermark.runtime.binding import BindingStore, hashed
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.sql import SqlLedger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=_ACTIONS, help="status: show it. adopt: accept this one, after the last was lost"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    add_ledger_argument(parser)


def run(args: argparse.Namespace) -> int:
    return _ACTIONS[args.action](
        args, open_ledger(find_ledger(args.ledger, has_airflow=True)()), BindingStore()
    )


def _status(args: argparse.Namespace, ledger: SqlLedger, store: BindingStore) -> int:
    contents, bound = ledger.contents(), store.get()
    missing = len(bound.homes - set(map(hashed, contents.homes))) if bound else 0
    is_right = bound is None or (bound.id == contents.id and not missing)
    facts = {
        "ledger": ledger.database.name,
        "id": contents.id,
        "schema": contents.revision,
        "tables": contents.tables,
        "homes": len(contents.homes),
        "bound_id": bound.id if bound else None,
        "bound_at": bound.name if bound else None,
        "missing_homes": missing,
        "lost_homes": len(bound.lost) if bound else 0,
    }
    if args.json:
        output.print_json({**facts, "ok": is_right})
        return Exit.OK if is_right else Exit.NO
    output.print_table(
        ("", ""), [(key.replace("_", " ").capitalize(), value) for key, value in facts.items()]
    )
    if bound is None:
        output.say("Airflow is bound to no ledger yet. Its first publish binds it.")
    elif is_right:
        output.say("This is the ledger that Airflow is bound to.")
    else:
        problem = (
            "is not the ledger that Airflow is bound to" if bound.id != contents.id else "lacks tables' homes"
        )
        output.say(
            f"This {problem}. Point the connection watermark_ledger at the right one, or restore it from a "
            "backup. If it is lost for good, run: airflow-watermark ledger adopt"
        )
    return Exit.OK if is_right else Exit.NO


def _adopt(args: argparse.Namespace, ledger: SqlLedger, store: BindingStore) -> int:
    if not variables.is_available():
        raise ConfigurationError(
            "Airflow's database cannot be read from here. Run this where the scheduler runs."
        )
    contents, bound = ledger.contents(), None
    with suppress(MalformedStateError):
        bound = store.get()
    output.note(f"Bind this Airflow to {ledger.database.name}, which knows {contents.tables:,} tables.")
    if bound and (missing := len(bound.homes - set(map(hashed, contents.homes)))):
        output.note(
            f"It lacks the settings, watermarks, pauses and backfills of {missing:,} tables. Their sensors "
            "wait until each is set up again, by init or by a publisher's settings. Repeat any pause or "
            "backfill then."
        )
    if applied := args.yes or agreed():
        with ledger.database.writing():
            pass  # Makes it, if need be.
        contents = ledger.contents()
        store.adopt(str(contents.id), ledger.database.name, contents.homes)
    if args.json:
        output.print_json({"ledger": ledger.database.name, "id": contents.id, "applied": applied})
    else:
        output.say(f"Airflow is now bound to {ledger.database.name}." if applied else "Nothing was changed.")
    return Exit.OK if applied else Exit.NO


_ACTIONS = {"status": _status, "adopt": _adopt}
