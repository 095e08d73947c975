"""Finds out why a watermark is where it is, by asking what a publish would do."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from airflow_watermark.cli import output
from airflow_watermark.cli.connect import Lake
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.results import PublishResult, failed_result
from airflow_watermark.model.status import State, Status, fault_status
from airflow_watermark.runtime.retry import with_retries
from airflow_watermark.status.diagnosis import Diagnosis, diagnose
from airflow_watermark.store.misspellings import setting_warnings
from airflow_watermark.store.settings import EVENT_TIME_COLUMN


def read(lake: Lake, table: str) -> Status:
    """A fault of the table's own is a status, so that it does not hide the other tables."""
    reader = lake.reader(table)
    try:
        return with_retries(reader.read)
    except WatermarkError as error:
        return fault_status(table.strip(), error)


def preview(lake: Lake, table: str) -> PublishResult:
    """What a publish would do now. A failure is a result."""
    from airflow_watermark.publish.pipeline import publish

    try:
        # Only publishers talk to Kafka, so this goes by their last sample.
        return lake.session.call(lake.ref(table), lambda it: publish(replace(it, brokers=None), dry_run=True))
    except WatermarkError as error:
        return failed_result(table, error, "a publish would fail")


def diagnosed(lake: Lake, status: Status, outcome: PublishResult | None = None) -> Diagnosis:
    """Without Airflow, a publish may have been made with no record, or with another ledger."""
    key = status.publisher_key if lake.has_airflow else None
    found = diagnose(status, lake.session.records.get(key, status.published_at) if key else None, outcome)
    return found._replace(status=_naming_absent_ledger(lake, found.status))


def completed(lake: Lake, status: Status) -> Status:
    """Without Airflow there is no publisher's record, and metadata alone would call a stall an advance."""
    if not lake.has_airflow and status.publisher_key is not None:
        return diagnosed(lake, status, preview(lake, status.table)).status
    return _naming_absent_ledger(lake, status)


def _naming_absent_ledger(lake: Lake, status: Status) -> Status:
    """With a mistyped ``--ledger``, a table whose settings are kept there looks as if it had none."""
    if status.watermark is None and f"{EVENT_TIME_COLUMN} is not set" in status.reason:
        with suppress(WatermarkError):
            if (ledger := lake.session.ledger()) and ledger.id() is None:
                reason = f"the ledger {ledger.database.name} does not exist, and {status.reason}"
                return replace(status, reason=reason)
    return status


def properties_of(lake: Lake, status: Status) -> dict[str, str]:
    """Empty when they cannot be read: the status says why."""
    if status.state not in (State.UNREACHABLE, State.MISSING):
        with suppress(WatermarkError):
            return dict(lake.properties(status.table))
    return {}


def warn_of_slips(table: str, properties: Mapping[str, str]) -> None:
    for warning in setting_warnings(properties):
        output.note(output.text("Warning: ", "bold yellow"), f"{table}: {warning}")


def exit_for(status: Status) -> Exit:
    if status.state is State.UNREACHABLE:
        return Exit.UNAVAILABLE
    return Exit.MISTAKE if status.state in (State.ERROR, State.MISSING) else Exit.OK
