"""``ledger``: which ledger this is, whether Airflow is bound to it, and how to move to another."""

import argparse
from contextlib import suppress

import msgspec

from airflow_watermark.cli import output
from airflow_watermark.cli.connect import add_ledger_argument, find_ledger
from airflow_watermark.cli.dialog import agreed, progress
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.runtime import variables
from airflow_watermark.runtime.binding import BindingStore, hashed
from airflow_watermark.store.ledger.copy import copy_ledger, reopen
from airflow_watermark.store.ledger.database import Closed
from airflow_watermark.store.ledger.grants import GRANTS
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.sql import SqlLedger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=_ACTIONS,
        help="status: show it. copy: move it to another database, and close this one. "
        "adopt: accept this one, after the last was lost. grants: print the SQL for PostgreSQL's roles",
    )
    parser.add_argument("--to", metavar="URL", help="for copy: an empty PostgreSQL database, or a new file")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    add_ledger_argument(parser)


def run(args: argparse.Namespace) -> int:
    if (args.action == "copy") != bool((args.to or "").strip()):
        raise ConfigurationError("copy and --to URL go together. Give both, or neither.")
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
    with ledger.database.for_copying() as unchecked:
        contents, bound = SqlLedger(unchecked).contents(), None
    if closed := Closed.parse(contents.id):
        output.note(
            f"It was closed when it was copied to {closed.moved_to}, and lacks whatever has happened since."
            if closed.moved_to
            else "It is an unfinished copy, and lacks whatever has happened since it was made."
        )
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
        reopen(ledger.database)
        contents = ledger.contents()
        store.adopt(str(contents.id), ledger.database.name, contents.homes)
    if args.json:
        output.print_json({"ledger": ledger.database.name, "id": contents.id, "applied": applied})
    else:
        output.say(f"Airflow is now bound to {ledger.database.name}." if applied else "Nothing was changed.")
    return Exit.OK if applied else Exit.NO


def _copy(args: argparse.Namespace, ledger: SqlLedger, store: BindingStore) -> int:
    old, new, bound = ledger.database, open_ledger(args.to.strip()).database, store.get()
    with old.for_copying() as unchecked:
        found = SqlLedger(unchecked).id()
    ledger_id = closed.id if (closed := Closed.parse(found)) else found
    if bound and bound.id != ledger_id and args.ledger is None:
        raise ConfigurationError(
            f"{old.name} is not the ledger that Airflow is bound to, which was at {bound.name}. Run this "
            "where that one is, or name it with --ledger."
        )
    with progress("Copying and checking rows") as report:
        rows = copy_ledger(old, new, report)
    if (bound := store.get(fresh=True)) and bound.id == ledger_id:
        store.save(msgspec.structs.replace(bound, name=new.name))
    if args.json:
        output.print_json({"from": old.name, "to": new.name, "id": ledger_id, "rows": rows})
    else:
        output.say(f"Copied and checked {sum(rows.values()):,} rows. {old.name} is now closed.")
        output.say(f"Point the connection watermark_ledger at {new.name}. Until then, sensors wait.")
    return Exit.OK


def _grants(args: argparse.Namespace, ledger: SqlLedger, store: BindingStore) -> int:
    if args.json:
        output.print_json({"sql": GRANTS})
    else:
        print(GRANTS, end="")
    return Exit.OK


_ACTIONS = {"status": _status, "copy": _copy, "adopt": _adopt, "grants": _grants}
