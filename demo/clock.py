"""
Puts the publisher on the data's clock, which is a file that the replay moves on.

`auto` learns a table's rhythm from when its commits come, so it must not see a day of 2013 pass in two
minutes of today. Importing this module is what does it, in the replay and in the publisher's Dag.
"""

import os
from pathlib import Path

from airflow_watermark._clock import now_millis
from airflow_watermark.store.table import Table


def set_time(millis: int) -> None:
    _file().with_suffix(".new").write_text(str(millis))
    _file().with_suffix(".new").replace(_file())


def _file() -> Path:
    return Path(os.environ["AIRFLOW_HOME"], "data-clock")


def _now() -> int:
    return int(_file().read_text())


# The default of `Table.clock`, so that it holds wherever a table is made. Airflow's records keep real time.
Table.__init__.__defaults__ = tuple(
    _now if default is now_millis else default for default in Table.__init__.__defaults__ or ()
)
