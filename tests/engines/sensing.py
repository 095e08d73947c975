"""What publishers and sensors make of a table that an engine wrote."""

from airflow_watermark._clock import now_millis
from airflow_watermark.commits.columns import find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.policies.estimates import built_in_policy
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.store.state import read_columns
from airflow_watermark.store.table_state import load_table_state
from tests.support.engine import table_of
from tests.support.lake import at

HOURS = [f"{hour:02d}:00" for hour in range(24)]


def iceberg_released(table="lake.orders", **options):
    """The last hour of the day for which a sensor is released, or None."""
    return _last_released(IcebergWatermarkSensor, table=table, **options)


def paimon_released(table="lake.orders", **options):
    return _last_released(PaimonWatermarkSensor, table=table, **options)


def _last_released(sensor, **options):
    last = None
    for hour in HOURS:
        if not sensor(task_id="wait", target_time=at(hour), **options).poke({}):
            break
        last = hour
    return last


def findings_by_snapshot(table, policy=None):
    """What a publisher learns from each commit that added rows."""
    view = load_table_state(table_of(table.catalog, ".".join(table.name())))
    columns = find_columns(view.log, view.settings, read_columns(view.properties))
    need = SummaryRequest(digests=(policy or built_in_policy(view.settings)).needs_digest)
    history = CommitReader(view, columns, need, now_millis()).history()
    return {commit.snapshot_id: commit.findings for commit in history.commits}


def figures(evidence):
    return evidence and (evidence.low, evidence.high, evidence.count)
