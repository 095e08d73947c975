"""The package's errors.

None derives from ``AirflowException``: with ``soft_fail``, Airflow would turn it into a skipped hour.
"""


class WatermarkError(Exception):
    """Base of every error that this package raises."""


class ConfigurationError(WatermarkError, ValueError):
    """A setting, argument or connection is wrong. Trying again will not help."""


class MalformedStateError(WatermarkError):
    """Something stored with the table cannot be trusted or understood."""


class TableNotFoundError(WatermarkError):
    """The table does not exist. Sensors wait for it instead."""


class UnavailableError(WatermarkError):
    """The catalog or storage did not answer. Trying again may help."""


class LateDataError(WatermarkError):
    """More rows arrived late than the tolerance allows."""


class LagError(WatermarkError):
    """A watermark is further behind than the limit allows."""
