"""``wait``: what a sensor does, for a script."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from datetime import UTC, tzinfo
from functools import partial

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.model.status import Reader, State, Status, fault_status
from airflow_watermark.model.times import SECOND, iso, parse_datetime, parse_instant, parse_zone, show_time
from airflow_watermark.runtime.threads import READ_TIMEOUT, DaemonThreads
from airflow_watermark.status.readiness import WaitTarget, sensor_result, waiting_line, why_not_ready
from airflow_watermark.store.settings import PREFIX

#: Seconds that a read may take past the timeout, so that ``--timeout 0`` still looks once.
_LAST_READ = 30.0
_SHORTEST_PAUSE = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 ready, 1 timed out, 2 a mistake, 3 unreachable at the timeout."
    parser.add_argument("tables", nargs="+", metavar="TABLE", help="database.table; the slowest decides")
    parser.add_argument(
        "--target",
        "--target-time",
        required=True,
        metavar="TIME",
        help="the end of the partition, such as 2026-03-01T11:00Z",
    )
    parser.add_argument(
        "--start", metavar="TIME", help="where the rows that are needed begin (the last partition's start)"
    )
    parser.add_argument("--timeout", metavar="DURATION", help="give up after this long; 0 looks once (never)")
    parser.add_argument("--poll-interval", default="30s", metavar="DURATION", help="between looks (30s)")
    parser.add_argument(
        "--first-snapshot", action="store_true", help="Paimon: give the first snapshot past it"
    )
    parser.add_argument("--wait-for-tag", action="store_true", help="Paimon: also wait for the period's tag")
    add_catalog_arguments(parser, reading=True)


def run(args: argparse.Namespace) -> int:
    goal = _goal(args)
    pause = max(values.parse_wait(args.poll_interval, "--poll-interval") / SECOND, _SHORTEST_PAUSE)
    timeout = math.inf if args.timeout is None else values.parse_wait(args.timeout, "--timeout") / SECOND
    deadline, lake, logged = time.monotonic() + timeout, Lake(args), None
    readers = {name: lake.reader(name) for name in map(str.strip, args.tables)}
    while True:
        statuses = [_look(name, partial(_read, args, lake, r), deadline) for name, r in readers.items()]
        if (why := why_not_ready(statuses, goal)) is None:
            statuses = [_pinned(readers[status.table], status, goal, deadline) for status in statuses]
            why = why_not_ready(statuses, goal)
        if why is None:
            return _ready(statuses, goal, as_json=args.json)
        if (left := deadline - time.monotonic()) <= 0:
            return _timed_out(lake, statuses, goal, deadline, as_json=args.json)
        if why != logged:
            output.note(waiting_line(statuses, goal, why))
            logged = why
        # A read that was given up may still be using its reader.
        readers |= {s.table: lake.reader(s.table) for s in statuses if s.state is State.UNREACHABLE}
        time.sleep(min(pause, left))


def _goal(args: argparse.Namespace) -> WaitTarget:
    target = parse_instant(args.target, what="--target")
    start = None if args.start is None else parse_instant(args.start, what="--start")
    if start is not None and start >= target:
        raise ConfigurationError(f"--start {args.start!r} is not before --target {args.target!r}. Swap them.")
    return WaitTarget(target, start)


def _look(table: str, read: Callable[[], Status], deadline: float) -> Status:
    """Rides out a passing fault. In a thread, or a hung catalog would outlast the timeout."""
    answer = DaemonThreads().submit(read)
    try:
        return answer.result(min(max(deadline - time.monotonic(), _LAST_READ), READ_TIMEOUT))
    except TimeoutError:
        return fault_status(table, UnavailableError("the catalog or storage did not answer."))
    except UnavailableError as error:
        return fault_status(table, error)


def _pinned(reader: Reader, status: Status, goal: WaitTarget, deadline: float) -> Status:
    return _look(status.table, partial(reader.pin, status, goal.target), deadline)


def _diagnosed(lake: Lake, status: Status, deadline: float) -> Status:
    """A better reason may take a scan of data files, which must not outlast the timeout either."""
    found = _look(status.table, partial(diagnosis.completed, lake, status), deadline)
    return status if found.state is State.UNREACHABLE else found


def _read(args: argparse.Namespace, lake: Lake, reader: Reader) -> Status:
    """A target with no zone is in UTC, unless a table gives reason to think that local time was meant."""
    status = reader.read()
    for flag, text in (("--target", args.target), ("--start", args.start)):
        moment = None if text is None else parse_datetime(text, what=flag)
        if moment and moment.tzinfo is None and (zone := _local_zone(args, lake, status)):
            raise ConfigurationError(
                f"{status.table}: {flag} {text!r} could be in UTC or in the table's zone, {zone}. "
                f"Add the offset, as in {moment.replace(tzinfo=zone).isoformat()}."
            )
    return status


def _local_zone(args: argparse.Namespace, lake: Lake, status: Status) -> tzinfo | None:
    keys = (PREFIX + "timezone", PREFIX + "event-time-timezone")
    exists = status.state is not State.MISSING
    properties = lake.properties(status.table) if exists else {}
    names = filter(None, (args.timezone, *map(properties.get, keys)))
    return next((zone for zone in map(parse_zone, names) if zone is not UTC), None)


def _ready(statuses: Sequence[Status], goal: WaitTarget, *, as_json: bool) -> Exit:
    result = sensor_result(statuses, goal, several=len(statuses) > 1)
    if as_json:
        output.print_json({"ready": True, **result})
        return Exit.OK
    for status, entry in zip(statuses, result.get("tables", [result]), strict=True):
        tag = f", tag {entry['tag']}" if "tag" in entry else ""
        output.say(
            f"Ready for {show_time(goal.target)}: {status.table} is at "
            f"{values.show_watermark(status.watermark)}, snapshot {entry['snapshot_id']} "
            f"(latest {entry['latest_snapshot_id']}){tag}."
        )
    return Exit.OK


def _timed_out(
    lake: Lake, statuses: Sequence[Status], goal: WaitTarget, deadline: float, *, as_json: bool
) -> Exit:
    unreachable = any(status.state is State.UNREACHABLE for status in statuses)
    why = why_not_ready(statuses if unreachable else [_diagnosed(lake, s, deadline) for s in statuses], goal)
    output.note(f"Not ready for {show_time(goal.target)}. {why}")
    if as_json:
        output.print_json({"ready": False, "target_time": iso(goal.target), "reason": why})
    return Exit.UNAVAILABLE if unreachable else Exit.NO
