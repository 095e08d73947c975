"""Prints measurements beside their limits."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_watermark.cli.output import print_table, say


class Target(NamedTuple):
    name: str
    measured: float
    most: float


def judge(targets: Sequence[Target]) -> int:
    """The exit code: 1 if a target is missed."""
    say()
    rows = [
        (name, f"{got:.3g}", f"{most:g}", "met" if got <= most else "MISSED") for name, got, most in targets
    ]
    print_table(["Target", "Measured", "At most", "Result"], rows, right=["Measured", "At most"])
    return int(any(row[-1] != "met" for row in rows))
