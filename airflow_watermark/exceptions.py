"""The package's errors.

None derives from ``AirflowException``: with ``soft_fail``, Airflow would turn it into a skipped hour.
"""

from typing import TypeVar

__all__ = [
    "ConfigurationError",
    "LagError",
    "LateDataError",
    "MalformedStateError",
    "TableNotFoundError",
    "UnavailableError",
    "WatermarkError",
]


class WatermarkError(Exception):
    """Base of every error that this package raises."""

    def __init__(self, *args: object, retry_after: float = 0.0, unread_connection: str | None = None) -> None:
        super().__init__(*args)
        #: Seconds that the server asked us to wait.
        self.retry_after = retry_after
        #: The id of the connection that Airflow did not hand over, if that was the fault.
        self.unread_connection = unread_connection
        #: The ledger failed for a table that has no settings of its own, and is known to have none there.
        self.unplaced = False


class ConfigurationError(WatermarkError, ValueError):
    """A setting, argument or connection is wrong. Trying again will not help."""


class WrongLedgerError(ConfigurationError):
    """The ledger is not the one that this Airflow has published to. Sensors wait for that one."""


class MalformedStateError(WatermarkError):
    """Something stored with the table cannot be trusted or understood."""


class VacuumedError(MalformedStateError):
    """A commit's data file was replaced and then deleted, so its rows can no longer be read."""


class TableNotFoundError(WatermarkError):
    """The table does not exist. Sensors wait for it instead."""


class UnavailableError(WatermarkError):
    """The catalog or storage did not answer. Trying again may help."""


class LateDataError(WatermarkError):
    """More rows arrived late than the tolerance allows."""


class LagError(WatermarkError):
    """A watermark is further behind than the limit allows."""


_E = TypeVar("_E", bound=WatermarkError)


def prefixed(prefix: str, error: _E) -> _E:
    """A copy of ``error`` that reads ``prefix: message``. Its type and attributes are kept."""
    copy = type(error)(f"{prefix}: {error}")
    vars(copy).update(vars(error))
    return copy
