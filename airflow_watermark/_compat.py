"""Names that moved between Airflow releases."""

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSkipException,
    conf,
)

__all__ = ["AirflowFailException", "AirflowSkipException", "conf"]
