"""What the hooks return, for type annotations."""

from airflow_watermark.model.outlook import Forecast
from airflow_watermark.model.results import (
    LatePartition,
    LateReport,
    Partition,
    PartitionState,
    PublishResult,
)
from airflow_watermark.model.status import State, Status, Watermark

__all__ = [
    "Forecast",
    "LatePartition",
    "LateReport",
    "Partition",
    "PartitionState",
    "PublishResult",
    "State",
    "Status",
    "Watermark",
]
