"""``partitions``: each partition's state, as a sensor sees it."""

import argparse

from airflow_watermark.cli import output
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.cli.values import add_range_arguments
from airflow_watermark.model.results import PartitionState
from airflow_watermark.model.times import show_time, to_millis

_FIGURES = ("Rows", "Late rows", "Revision")
_STYLES = {PartitionState.READY: "green", PartitionState.OPEN: ""}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 0 only if all are ready."
    parser.add_argument("table", metavar="TABLE", help="database.table")
    add_range_arguments(parser)
    add_catalog_arguments(parser, reading=True)


def run(args: argparse.Namespace) -> int:
    lake = Lake(args)
    partitions = lake.session.partitions(lake.ref(args.table), args.start, args.end)
    if args.json:
        output.print_json([each.to_dict() for each in partitions])
    else:
        rows = [
            (
                show_time(to_millis(each.start)),
                output.text(each.state.value, _STYLES.get(each.state, "yellow")),
                each.basis,
                *(None if n is None else f"{n:,}" for n in (each.rows, each.late_rows, each.revision)),
                each.reason,
            )
            for each in partitions
        ]
        output.print_table(("Partition", "State", "Basis", *_FIGURES, "Reason"), rows, right=_FIGURES)
    return Exit.OK if all(each.state is PartitionState.READY for each in partitions) else Exit.NO
