"""``onboard``: proposes settings for every table of a namespace, and stores them once that is agreed."""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import agreed, for_each
from airflow_watermark.cli.main import Exit, exit_code
from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.store.settings import PREFIX, SETTINGS
from airflow_watermark.tools.onboarding.proposals import (
    OnboardOptions,
    Outcome,
    TableProposal,
    propose,
    set_up,
)
from airflow_watermark.tools.settings_file import settings_yaml

#: Most of the time goes in waiting for storage. Each thread holds one batch of rows.
_THREADS = 8
_ONLY_TOPIC = "For proof from Kafka, only the topic is missing."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="these tables, instead of a namespace")
    parser.add_argument("--namespace", metavar="NAME", help="every table in it")
    parser.add_argument(
        "--completeness",
        metavar="PERCENT",
        default="99.9%",
        help="the share of rows that must land before their partition's release (99.9%%)",
    )
    parser.add_argument(
        "--store", metavar="STORE", help="table or ledger; by default, the table if it allows"
    )
    parser.add_argument(
        "--event-time-timezone", metavar="ZONE", help="a zone to try for times that have none"
    )
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask before writing")
    parser.add_argument("--dry-run", action="store_true", help="show the proposals, and write nothing")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write to a new file for apply, and not to the tables",
    )
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = OnboardOptions(
        completeness=_checked(args, "completeness") or "",
        store=(_checked(args, "store") or "").lower() or None,
        zone=_checked(args, "event-time-timezone"),
    )
    if bool(args.tables) == (args.namespace is not None):
        raise ConfigurationError("Pass --namespace, or name one or more tables, but not both.")
    if args.output and (args.yes or args.dry_run):
        raise ConfigurationError("--output writes only the file, so leave out --yes and --dry-run.")
    # It would lose the tables that are set up already.
    if args.output and args.output.exists():
        raise ConfigurationError(f"{args.output} exists. Name a new file, and copy its tables into that one.")
    if args.output and not args.output.parent.is_dir():
        raise ConfigurationError(f"{args.output} cannot be written, as its directory does not exist.")
    lake = Lake(args)
    refs = list(dict.fromkeys(map(lake.ref, args.tables))) or lake.refs_in(args.namespace)
    session, by_name, faults = lake.session, {ref.table: ref for ref in refs}, list[WatermarkError]()

    def call(name: str, action: Callable[..., TableProposal], *more: object) -> TableProposal:
        try:
            return session.call(by_name[name], action, *more, options)
        except WatermarkError as error:
            faults.append(error)
            return TableProposal(name, Outcome.FAILED, str(error).removeprefix(f"{name}: "))

    found = for_each("Looking at tables", sorted(by_name), lambda name: call(name, propose), threads=_THREADS)
    proposed = [name for name, each in found.items() if each.outcome is Outcome.PROPOSED]
    asking = bool(proposed) and not (args.yes or args.dry_run or args.output)
    say = output.note if args.json else output.say
    for each in sorted(found.values(), key=lambda each: list(Outcome).index(each.outcome)):
        if asking or not args.json:
            _show(each, options, lake, say)
    if asking:
        output.note(f"{_counts(found)}. Only the proposed settings will be written.")
    declined = asking and not agreed()
    if proposed and args.output:
        _save(args.output, [found[name] for name in proposed], lake)
    elif args.output:
        output.note(f"{args.output} was not written, as no settings are proposed.")
    elif proposed and not (args.dry_run or declined):
        done = for_each(
            "Setting up", proposed, lambda name: call(name, set_up, found[name]), threads=_THREADS
        )
        for name, each in done.items():
            if each.outcome is Outcome.FAILED:
                output.note(f"{name} was not set up: {each.reason}")
            elif each.values != found[name].values:
                output.note(f"{name} is kept in the ledger, as {each.settings['store'].reason}.")
        found |= done

    if args.json:
        output.print_json([_as_json(each) for each in found.values()])
    written = any(each.outcome is Outcome.SET_UP for each in found.values())
    say(f"{_counts(found)}." + ("" if written else " Nothing was changed."))
    return max([Exit.NO if declined else Exit.OK, *map(exit_code, faults)])


def _checked(args: argparse.Namespace, name: str) -> str | None:
    if (text := vars(args)[name.replace("-", "_")]) is None:
        return None
    if not text.strip() or SETTINGS[PREFIX + name].read(f"--{name}", text) is None:
        raise ConfigurationError(f"--{name} has no value. Give it one, or leave it out.")
    return str(text).strip()


def _save(path: Path, proposals: Sequence[TableProposal], lake: Lake) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(settings_yaml({each.table: each.values for each in proposals}))
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be written ({error.strerror}).") from None
    output.note(
        f"Wrote the settings of {values.count_tables(proposals)} to {path}. To set them: ",
        values.show_command("apply", str(path), *lake.flags),
    )


def _show(proposal: TableProposal, options: OnboardOptions, lake: Lake, say: Callable[..., None]) -> None:
    why = "" if proposal.settings else f": {proposal.reason}"
    say(output.text(proposal.table, "bold"), f" ({proposal.outcome}){why}")
    for key, (value, reason) in proposal.settings.items():
        say(f"  {key} = {value}", output.text(f"  ({reason})", "dim"))
    for name, behaviour in proposal.candidates.items():
        say(f"  {name} {behaviour}")
    if proposal.lacks_topic:
        flag = ("--kafka-topic", ",".join(proposal.topics) or "TOPIC")
        say(f"  {_ONLY_TOPIC} ", values.show_command("init", proposal.table, *flag, *lake.flags))
    is_batch = proposal.outcome is Outcome.BATCH
    if is_batch or proposal.candidates:
        flags = {"--mode": "declared"} if is_batch else {"--event-time-column": "COLUMN"}
        given = {
            "--completeness": None if is_batch else options.completeness,
            "--store": options.store,
            "--event-time-timezone": options.zone,
        }
        words = [word for flag, value in (flags | given).items() if value for word in (flag, value)]
        say("  ", values.show_command("init", proposal.table, *words, *lake.flags))


def _counts(found: dict[str, TableProposal]) -> str:
    counts = Counter(each.outcome for each in found.values())
    parts = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
    return f"{len(found)} table{'s' * (len(found) != 1)}" + (f": {parts}" if parts else "")


def _as_json(proposal: TableProposal) -> dict[str, Any]:
    return {
        "table": proposal.table,
        "outcome": proposal.outcome.value,
        "reason": proposal.reason,
        "settings": {PREFIX + key: value for key, value in proposal.values.items()},
        "reasons": {PREFIX + key: each.reason for key, each in proposal.settings.items()},
        "candidates": dict(proposal.candidates),
        "notes": [f"{_ONLY_TOPIC} Set watermark.kafka-topic."] if proposal.lacks_topic else [],
    }
