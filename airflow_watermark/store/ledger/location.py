"""Where a ledger is, and one object for each that this process uses."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_watermark.store.contract import Bound

if TYPE_CHECKING:
    from airflow_watermark.store.ledger.sql import SqlLedger

CONNECTION = "watermark_ledger"
VARIABLE = f"AIRFLOW_CONN_{CONNECTION.upper()}"
#: A URL, one that lacks its scheme, or libpq's keywords. As a file's name, a password would be shown.
_NOT_A_PATH = re.compile(r":/|^[^/]*:.*@|(?:^|\s)(?:host|dbname|user|password)\s*=")


def airflow_home() -> Path:
    """As Airflow finds it, without importing Airflow."""
    return Path(os.path.expandvars(os.environ.get("AIRFLOW_HOME", "~/airflow"))).expanduser().absolute()


def default_file() -> Path:
    return airflow_home() / "watermarks.db"


def open_ledger(where: str | Path, bound: Bound | None = None) -> SqlLedger:
    """``where`` is a SQLAlchemy URL, or a file's path. Nothing is read or made yet."""
    if isinstance(where, Path) or not _NOT_A_PATH.search(where):
        where = Path(where).expanduser().absolute()
    return _open(where, bound, os.getpid())  # A forked child must not share its parent's connections.


@lru_cache(maxsize=16)
def _open(where: str | Path, bound: Bound | None, pid: int) -> SqlLedger:
    from airflow_watermark.store.ledger.database import Database
    from airflow_watermark.store.ledger.sql import SqlLedger

    return SqlLedger(Database(where, bound))
