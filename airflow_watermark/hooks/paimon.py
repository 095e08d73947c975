"""A Paimon table's watermark, through an Airflow connection."""

from typing import Any

from airflow.sdk import BaseHook

from airflow_watermark.core.status import Reader, Status, Watermark
from airflow_watermark.core.tables import PaimonTable
from airflow_watermark.hooks._clients import ConnectionClient
from airflow_watermark.hooks._retry import with_retries
from airflow_watermark.paimon.catalog import open_catalog
from airflow_watermark.paimon.reader import PaimonReader


class PaimonWatermarkHook(BaseHook):
    conn_name_attr = "paimon_conn_id"
    default_conn_name = "paimon_default"
    conn_type = "paimon"
    hook_name = "Apache Paimon"

    def __init__(self, paimon_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.paimon_conn_id = paimon_conn_id
        self._client = ConnectionClient(paimon_conn_id, "paimon", lambda c: open_catalog(c.extra_dejson))

    def get_watermark(self, table: str, **options: Any) -> Watermark | None:
        return self.get_status(table, **options).watermark

    def get_status(self, table: str, **options: Any) -> Status:
        return with_retries(self._reader(PaimonTable(table, conn_id=self.paimon_conn_id, **options)).read)

    def _reader(self, ref: PaimonTable) -> Reader:
        return PaimonReader(self._client.get, ref)
